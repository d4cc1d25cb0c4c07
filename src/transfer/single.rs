//! A copy or set that does not share a dispatch with others.

use std::ops::Range;

use super::copy_op::{CopyOp, CopySource, Endpoint};
use super::lease::LeaseReservation;
use super::resources::ContextResources;
use super::route::Route;
use super::submitter::Submitter;
use super::{cpu, engine, host, shader, staged};
use crate::error::Result;
use crate::trace::Span;

/// An enqueued op with its route, and with all that running it needs.
pub struct SingleCopy {
    op: CopyOp,
    route: Route,
    captured: Vec<u8>,
    /// Of a bounce buffer, for the device on each side.
    _reservations: [Option<LeaseReservation>; 2],
}

impl SingleCopy {
    /// Captures and reserves what the op needs, so that `run` cannot fail for memory.
    pub fn new(resources: &ContextResources, op: &CopyOp, route: Route) -> Result<Self> {
        let is_staged = matches!(route, Route::Staged | Route::Peer);
        let reserve = |side: &Endpoint| {
            let device = side.place.owner.filter(|_| is_staged);
            device
                .map(|device| resources.devices[usize::from(device)].reserve_staging())
                .transpose()
        };
        let mut reservations = [reserve(op.dst())?, None];
        if let CopySource::Memory(src) = op.src() {
            reservations[1] = reserve(src)?;
        }
        let mut captured = Vec::new();
        cpu::capture(op, &mut captured)?;
        Ok(Self {
            op: *op,
            route,
            captured,
            _reservations: reservations,
        })
    }

    pub fn run(&self, submitter: &mut Submitter) -> Result<()> {
        let op = match self.op.src() {
            CopySource::Capture(_) => {
                let volume = self.op.volume();
                let src = CopySource::Capture(Endpoint::of_bytes(&self.captured, volume));
                // SAFETY: the destination is the op's. The routes read a source to capture before
                // they return, and `new` put the whole volume into `captured`.
                unsafe { CopyOp::new(*self.op.dst(), src, volume) }
            }
            _ => self.op,
        };
        match (self.route, op.device()) {
            (Route::Engine, Some(device)) => engine::run(submitter, device, &op),
            (Route::Shader, Some(device)) => shader::run(submitter, device, &op),
            (Route::Staged | Route::Peer, _) => staged::run(submitter, &op),
            (Route::Host, _) => host::run(submitter, &op),
            (Route::Mapped | Route::Gather, _) | (Route::Engine | Route::Shader, None) => {
                unreachable!("`route::choose` gives no such single copy")
            }
        }
    }

    /// The keys, as in `Place`, from the first byte to the last of each side.
    pub fn keys(&self) -> impl Iterator<Item = Range<u64>> {
        let src = match self.op.src() {
            CopySource::Memory(src) => Some(src),
            _ => None,
        };
        let keys_of =
            |side: &Endpoint| side.place.key..side.place.key + self.op.volume().extent(side.pitch);
        src.into_iter().chain([self.op.dst()]).map(keys_of)
    }

    pub fn span(&self) -> Span<'static> {
        self.op.span(self.route)
    }
}
