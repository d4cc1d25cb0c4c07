//! A copy or set whose pointers are resolved.

use vkferry_abi::VKF_DEVICE_GATHER;

use super::route::{self, Route, SideKind};
use super::shape::{Pattern, Piece, Pitch, Volume};
use super::{ContextResources, cpu};
use crate::memory::Place;
use crate::trace::Span;
use crate::vulkan::DeviceView;

/// Where a volume lies. The view is its owner's, or else that of the other end's owner.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub place: Place,
    pub pitch: Pitch,
}

#[derive(Clone, Copy, Debug)]
pub enum CopySource {
    Memory(Endpoint),
    /// Pageable memory that is read when the order is enqueued.
    Capture(Endpoint),
    Pattern(Pattern),
}

#[derive(Clone, Copy, Debug)]
pub struct CopyOp {
    pub dst: Endpoint,
    pub src: CopySource,
    pub volume: Volume,
    /// Why the library moves these bytes, if the caller did not ask for it.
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

    pub fn at(self, piece: &Piece) -> Self {
        let place = self.place.advanced(piece.offset(self.pitch));
        Self { place, ..self }
    }

    #[inline]
    pub(super) fn view(&self) -> DeviceView {
        self.place
            .view
            .expect("the route's device reaches this end")
    }

    #[inline]
    fn side(&self) -> SideKind {
        match (self.place.owner, self.place.view) {
            (Some(device), _) => SideKind::Device(device),
            (None, Some(_)) => SideKind::Pinned,
            (None, None) => SideKind::Unpinned,
        }
    }
}

impl CopySource {
    #[inline]
    fn side(&self) -> SideKind {
        match self {
            Self::Memory(end) => end.side(),
            Self::Capture(_) => SideKind::Captured,
            Self::Pattern(_) => SideKind::Pattern,
        }
    }
}

impl CopyOp {
    #[inline]
    pub fn copy(dst: Place, src: Place, size: u64) -> Self {
        Self {
            dst: Endpoint::linear(dst),
            src: CopySource::Memory(Endpoint::linear(src)),
            volume: Volume::linear(size),
            cause: None,
        }
    }

    /// The device that does the work; of two, the destination's.
    #[inline]
    pub fn device(&self) -> Option<usize> {
        match (self.dst.side(), self.src.side()) {
            (SideKind::Device(device), _) | (_, SideKind::Device(device)) => Some(device.into()),
            _ => None,
        }
    }

    #[inline]
    pub fn route(&self, resources: &ContextResources) -> Route {
        let shaders = self
            .device()
            .is_some_and(|device| resources.devices[device].device.has(VKF_DEVICE_GATHER));
        route::choose(
            self.dst.side(),
            self.src.side(),
            self.volume.bytes(),
            self.volume.is_linear(),
            shaders,
        )
    }

    pub fn immediate_route(&self, resources: &ContextResources) -> Option<Route> {
        let are_mapped = self.dst.place.cpu != 0
            && !matches!(&self.src, CopySource::Memory(src) if src.place.cpu == 0);
        let max_read = self.device().map_or(0, |device| {
            resources.devices[device].mapped_reader.max_read()
        });
        let route = route::choose_immediate(
            self.dst.side(),
            self.src.side(),
            are_mapped,
            self.volume.bytes(),
            max_read,
        );
        route.filter(|_| self.volume.is_linear())
    }

    /// Does the work on this thread, by the `immediate_route`.
    pub fn run_now(&self, resources: &ContextResources) {
        match (&self.src, self.src.side()) {
            (CopySource::Memory(src), SideKind::Device(device)) => {
                resources.devices[usize::from(device)].mapped_reader.read(
                    self.dst.place,
                    src.place,
                    self.volume.width,
                );
            }
            _ => cpu::run(self.dst, self.src, self.volume),
        }
    }

    pub fn reads_a_device(&self) -> bool {
        matches!(self.src.side(), SideKind::Device(_))
    }

    /// Whether the bytes pass through memory of the library's on this route.
    #[inline]
    pub fn bounces(&self, route: Route) -> bool {
        match route {
            Route::Staged | Route::Peer => true,
            Route::Host | Route::Mapped => false,
            _ => matches!(self.src, CopySource::Capture(_)),
        }
    }

    pub fn span(&self, route: Route) -> Span<'static> {
        span(
            matches!(self.src, CopySource::Pattern(_)),
            self.volume.bytes(),
            route,
            self.cause,
        )
    }
}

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
