//! A copy or set whose pointers are resolved.

use super::demand::{Direction, MemoryUse};
use super::route::{self, Route, SideKind};
use super::shape::{Pattern, Piece, Pitch, Volume};
use crate::memory::Place;
use crate::trace::Span;
use crate::vulkan::DeviceView;

/// The memory on one side of a copy or set. Its place has the view of the device that will touch
/// it: its owner, or else the other side's.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub place: Place,
    pub pitch: Pitch,
}

/// Where the bytes of a copy or set come from.
#[derive(Clone, Copy, Debug)]
pub enum CopySource {
    Memory(Endpoint),
    /// Pageable memory that is read into a buffer of the library's when the copy is enqueued.
    Capture(Endpoint),
    Pattern(Pattern),
}

/// A copy or set, ready to run. Having one proves that its memory may be touched: it can only be
/// made by `unsafe` code, so the functions that take one are safe.
#[derive(Clone, Copy, Debug)]
pub struct CopyOp {
    dst: Endpoint,
    src: CopySource,
    volume: Volume,
    /// Why the library moves these bytes, for the trace, if the caller did not ask for it.
    pub cause: Option<&'static str>,
}

impl Endpoint {
    #[inline]
    pub fn linear(place: Place) -> Self {
        let pitch = Pitch::default();
        Self { place, pitch }
    }

    pub fn dense(place: Place, volume: Volume) -> Self {
        let pitch = volume.dense();
        Self { place, pitch }
    }

    /// A volume that is packed into `bytes`.
    pub(super) fn of_bytes(bytes: &[u8], volume: Volume) -> Self {
        Self::dense(Place::unpinned(bytes.as_ptr() as u64), volume)
    }

    pub(super) fn at(self, piece: &Piece) -> Self {
        let place = self.place.advanced(piece.offset(self.pitch));
        Self { place, ..self }
    }

    #[inline]
    pub(super) fn view(&self) -> DeviceView {
        self.place
            .view
            .expect("the route's device reaches this side")
    }

    #[inline]
    fn kind(&self) -> SideKind {
        match (self.place.owner, self.place.view) {
            (Some(device), _) => SideKind::Device(device),
            (None, Some(_)) => SideKind::Pinned,
            (None, None) => SideKind::Unpinned,
        }
    }
}

impl CopySource {
    #[inline]
    fn kind(&self) -> SideKind {
        match self {
            Self::Memory(src) => src.kind(),
            Self::Capture(_) => SideKind::Captured,
            Self::Pattern(_) => SideKind::Pattern,
        }
    }
}

impl CopyOp {
    /// # Safety
    /// Both sides hold the volume, and `dst` is writable. They stay so until the work that is made
    /// from the op is done; a source to capture, only until that work is made. `crate::invariants`
    /// tells how an enqueued op meets this.
    #[inline]
    pub unsafe fn new(dst: Endpoint, src: CopySource, volume: Volume) -> Self {
        Self {
            dst,
            src,
            volume,
            cause: None,
        }
    }

    /// A copy of `size` consecutive bytes.
    ///
    /// # Safety
    /// As for `new`.
    #[inline]
    pub unsafe fn linear(dst: Place, src: Place, size: u64) -> Self {
        let src = CopySource::Memory(Endpoint::linear(src));
        // SAFETY: by this function's contract.
        unsafe { Self::new(Endpoint::linear(dst), src, Volume::linear(size)) }
    }

    #[inline]
    pub(super) fn dst(&self) -> &Endpoint {
        &self.dst
    }

    #[inline]
    pub(super) fn src(&self) -> &CopySource {
        &self.src
    }

    #[inline]
    pub fn volume(&self) -> Volume {
        self.volume
    }

    /// The same op, for a part of its volume. A set's piece starts at a multiple of its pattern.
    pub(super) fn piece(&self, piece: &Piece) -> Self {
        assert!(piece.is_within(self.volume), "a piece leaves its volume");
        let src = match self.src {
            CopySource::Memory(src) => CopySource::Memory(src.at(piece)),
            CopySource::Capture(src) => CopySource::Capture(src.at(piece)),
            pattern => pattern,
        };
        Self {
            dst: self.dst.at(piece),
            src,
            volume: piece.volume,
            cause: self.cause,
        }
    }

    /// The device that does the work; of two, the destination's. `None` if the CPU does it.
    #[inline]
    pub fn device(&self) -> Option<usize> {
        match (self.dst.kind(), self.src.kind()) {
            (SideKind::Device(device), _) | (_, SideKind::Device(device)) => Some(device.into()),
            _ => None,
        }
    }

    pub fn reads_a_device(&self) -> bool {
        matches!(self.src.kind(), SideKind::Device(_))
    }

    /// Whether only the CPU reaches one of its sides.
    pub fn has_unpinned_side(&self) -> bool {
        [self.dst.kind(), self.src.kind()]
            .iter()
            .any(|kind| matches!(kind, SideKind::Unpinned | SideKind::Captured))
    }

    /// Whether the CPU has an address for each side.
    pub(super) fn is_mapped(&self) -> bool {
        self.dst.place.cpu != 0
            && !matches!(&self.src, CopySource::Memory(src) if src.place.cpu == 0)
    }

    /// The way that it crosses the link of its one device, if it does.
    #[inline]
    pub(super) fn direction(&self) -> Option<Direction> {
        match (self.dst.kind(), self.src.kind()) {
            (SideKind::Device(_), SideKind::Device(_) | SideKind::Pattern) => None,
            (SideKind::Device(_), _) => Some(Direction::Upload),
            (_, SideKind::Device(_)) => Some(Direction::Download),
            _ => None,
        }
    }

    /// Each side that is in memory, from its first byte to its last.
    pub(super) fn uses(&self) -> impl Iterator<Item = MemoryUse> + use<> {
        let use_of = |side: &Endpoint, writes| MemoryUse {
            keys: side.place.key..side.place.key + self.volume.extent(side.pitch),
            writes,
        };
        let read = match &self.src {
            CopySource::Memory(src) => Some(use_of(src, false)),
            _ => None,
        };
        read.into_iter().chain([use_of(&self.dst, true)])
    }

    /// The route of queued work.
    #[inline]
    pub fn route(&self, has_shaders: bool) -> Route {
        let (bytes, is_linear) = (self.volume.bytes(), self.volume.is_linear());
        match route::choose(
            self.dst.kind(),
            self.src.kind(),
            bytes,
            is_linear,
            has_shaders,
        ) {
            Route::Staged
                if self.direction() == Some(Direction::Upload)
                    && self.is_mapped()
                    && is_linear
                    && route::is_written_in_place(bytes) =>
            {
                Route::Mapped
            }
            route => route,
        }
    }

    /// As `route::choose_immediate`.
    pub(super) fn immediate_route(&self, max_read: u64) -> Option<Route> {
        let route = route::choose_immediate(
            self.dst.kind(),
            self.src.kind(),
            self.is_mapped(),
            self.volume.bytes(),
            max_read,
        );
        route.filter(|_| self.volume.is_linear())
    }

    /// Whether the bytes pass through memory of the library's on this route.
    #[inline]
    pub fn is_staged_on(&self, route: Route) -> bool {
        match route {
            Route::Staged | Route::Peer => true,
            Route::Host | Route::Mapped => false,
            Route::Gather | Route::Engine | Route::Shader => {
                matches!(self.src, CopySource::Capture(_))
            }
        }
    }

    pub fn span(&self, route: Route) -> Span<'static> {
        let is_set = matches!(self.src, CopySource::Pattern(_));
        span(is_set, self.volume.bytes(), route, self.cause)
    }
}

/// How a copy, set or migration shows in the trace.
pub(super) fn span(
    is_set: bool,
    bytes: u64,
    route: Route,
    cause: Option<&'static str>,
) -> Span<'static> {
    let name = match cause {
        Some(_) => "migrate",
        None if is_set => "set",
        None => "copy",
    };
    let traffic = Some((bytes, route.text()));
    Span {
        name,
        traffic,
        cause,
    }
}
