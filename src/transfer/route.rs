//! The choice of a route. Pure.

use std::ffi::CStr;

use vkferry_abi::*;

/// From this size on, a copy gets a command of its own.
pub(crate) const BULK: u64 = 1 << 20;
/// The most bytes that the CPU copies within a call, or into a batch's scratch buffer.
pub(crate) const SMALL: u64 = 64 << 10;
/// Up to this size, a copy between host and device stays on its kernels' queue. A copy engine is no
/// faster, and changing queues takes time.
pub(crate) const MAX_SHADED: u64 = 4 << 20;
/// Up to this size, the CPU writes unpinned bytes into mapped device memory. Beyond it, a copy
/// engine is as fast.
const MAX_MAPPED_UPLOAD: u64 = 32 << 20;
/// The largest set that is written out and gathered.
const TINY_SET: u64 = 1 << 10;

/// A way to move bytes. docs/architecture.md has what each is for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum Route {
    Host = VKF_ROUTE_HOST,
    Mapped = VKF_ROUTE_MAPPED,
    Gather = VKF_ROUTE_GATHER,
    Engine = VKF_ROUTE_ENGINE,
    Shader = VKF_ROUTE_SHADER,
    Staged = VKF_ROUTE_STAGED,
    Peer = VKF_ROUTE_PEER,
}

impl Route {
    pub(crate) const ALL: [Self; 7] = [
        Self::Host,
        Self::Mapped,
        Self::Gather,
        Self::Engine,
        Self::Shader,
        Self::Staged,
        Self::Peer,
    ];

    pub fn from_abi(route: u32) -> Option<Self> {
        Self::ALL.get(route as usize).copied()
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Host => c"host",
            Self::Mapped => c"mapped",
            Self::Gather => c"gather",
            Self::Engine => c"engine",
            Self::Shader => c"shader",
            Self::Staged => c"staged",
            Self::Peer => c"peer",
        }
    }

    pub fn text(self) -> &'static str {
        self.name().to_str().unwrap_or_default()
    }
}

/// What the choice of a route needs to know of one side of a copy or set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SideKind {
    /// In this device's own memory.
    Device(u8),
    /// Host memory that is reached by the other side's device.
    Pinned,
    /// Host memory that only the CPU reaches.
    Unpinned,
    /// Pageable bytes that were read when the copy was enqueued.
    Captured,
    Pattern,
}

/// The route of queued work. `has_shaders` tells whether the library's shaders run on the device.
#[inline]
pub fn choose(dst: SideKind, src: SideKind, bytes: u64, linear: bool, has_shaders: bool) -> Route {
    use SideKind::*;
    match (dst, src) {
        (Device(to), Device(from)) if to != from => Route::Peer,
        (Device(_), Unpinned) | (Unpinned, Device(_)) => Route::Staged,
        (Device(_), _) | (_, Device(_)) => match (dst, src) {
            _ if !has_shaders => Route::Engine,
            _ if !linear => Route::Shader,
            (_, Pattern) if bytes > TINY_SET => Route::Shader,
            _ if bytes < BULK => Route::Gather,
            (Device(_), Device(_)) => Route::Shader,
            _ if bytes <= MAX_SHADED => Route::Shader,
            _ => Route::Engine,
        },
        _ => Route::Host,
    }
}

/// Whether the CPU should write a linear upload of unpinned bytes straight into device memory that
/// is mapped, instead of staging it. Smaller ones are quicker gathered.
#[inline]
pub fn is_written_in_place(bytes: u64) -> bool {
    bytes > SMALL && bytes <= MAX_MAPPED_UPLOAD
}

/// The route by which the calling thread can do the work at once, if its stream is idle.
/// `max_read` is the most that the CPU reads from the device quicker than the device would send it.
#[inline]
pub fn choose_immediate(
    dst: SideKind,
    src: SideKind,
    are_mapped: bool,
    bytes: u64,
    max_read: u64,
) -> Option<Route> {
    match (dst, src) {
        _ if bytes > SMALL || !are_mapped => None,
        (SideKind::Device(_), SideKind::Device(_) | SideKind::Pattern) => None,
        (SideKind::Device(_), _) => Some(Route::Mapped),
        (_, SideKind::Device(_)) => (bytes <= max_read).then_some(Route::Mapped),
        _ => Some(Route::Host),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::SideKind::*;
    use super::*;
    use crate::testing::seeded;

    const MEMORY: &[SideKind] = &[Device(0), Device(1), Pinned, Unpinned];
    const SOURCES: &[SideKind] = &[Device(0), Device(1), Pinned, Unpinned, Captured, Pattern];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]
        #[test]
        fn a_route_can_reach_both_sides(
            dst in select(MEMORY), src in select(SOURCES), bits in 0..33, linear: bool, shaders: bool
        ) {
            let mut devices: Vec<_> = [dst, src].into_iter().filter(|side| matches!(side, Device(_))).collect();
            devices.dedup();
            let pinned = dst != Unpinned && src != Unpinned;
            let bytes = 1_u64 << bits;
            prop_assert!(match choose(dst, src, bytes, linear, shaders) {
                Route::Host => devices.is_empty(),
                Route::Peer => devices.len() == 2,
                Route::Staged => devices.len() == 1 && !pinned,
                Route::Engine => devices.len() == 1 && pinned,
                Route::Shader => devices.len() == 1 && pinned && shaders,
                Route::Gather => devices.len() == 1 && pinned && shaders && linear && bytes < BULK,
                Route::Mapped => false,
            }, "the route cannot do this work");
        }
    }

    #[test]
    fn routes_change_at_their_thresholds() {
        let route = |src, bytes| choose(Device(0), src, bytes, true, true);
        assert_eq!(
            [BULK - 1, BULK, MAX_SHADED, MAX_SHADED + 1].map(|bytes| route(Pinned, bytes)),
            [Route::Gather, Route::Shader, Route::Shader, Route::Engine]
        );
        assert_eq!(
            [route(Device(0), BULK - 1), route(Device(0), BULK)],
            [Route::Gather, Route::Shader]
        );
        assert_eq!(
            [route(Pattern, TINY_SET), route(Pattern, TINY_SET + 1)],
            [Route::Gather, Route::Shader]
        );
        let immediate = |bytes| choose_immediate(Device(0), Pinned, true, bytes, 0);
        assert_eq!(
            [immediate(SMALL), immediate(SMALL + 1)],
            [Some(Route::Mapped), None]
        );
    }
}
