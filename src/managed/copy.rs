//! Copies and sets that have a managed side.

use std::sync::Arc;

use vkferry_abi::VKF_MAX_BATCH;

use super::ManagedMemory;
use super::access::Access;
use super::allocation::freed_during_call;
use super::placement::ReplicaNeed;
use super::spans::{ManagedSpan, SpanTarget};
use super::strided::Region;
use crate::error::{Result, invalid};
use crate::stream::{
    Command, EnqueueGuard, EnqueueOptions, ResolvedCommand, ResolvedSide, Stream, WaitUntil,
};
use crate::transfer::shape::Volume;

impl ManagedMemory {
    /// Gives the refusal that `VKFERRY_CHECK` has for a command, if any.
    pub fn verify_command(&self, device: usize, resolved: &ResolvedCommand) -> Result<()> {
        if !self.is_checked {
            return Ok(());
        }
        let spans = self.find_spans(device, spans_of(resolved))?;
        let _states = spans.lock_states()?;
        let sides = resolved.src.iter().chain([&resolved.dst]);
        for (side, (_, index)) in sides
            .filter(|side| side.managed().is_some())
            .zip(&spans.spans)
        {
            if let Some(check) = &spans.allocations[*index].check {
                // SAFETY: the side lies in the allocation, which is locked and not freed.
                unsafe { check.verify(&Region::pitched(side.at, resolved.volume)) }?;
            }
        }
        Ok(())
    }

    /// Enqueues a command, and tells how long its call must wait. `preview` is the command as it
    /// was resolved before, which tells its spans. It may wait, as `ManagedSpans::begin` may.
    pub fn push_command<'a>(
        &self,
        stream: &'a Arc<Stream>,
        command: &Command,
        preview: ResolvedCommand,
    ) -> Result<(EnqueueGuard<'a>, WaitUntil)> {
        let (volume, bases) = (preview.volume, managed_bases(&preview));
        check_rows(volume)?;
        let spans = self.find_spans(stream.device, spans_of(&preview))?;
        // Its references would keep chunks from being released to make room.
        drop(preview);

        let mut guard = spans.begin(stream, ReplicaNeed::Optional)?;
        let resolved = command.resolve(&self.heap.map)?;
        let mut resolved = resolved.expect("the command had work to do before");
        resolved.check_access(&self.heap.access)?;
        if managed_bases(&resolved) != bases {
            return Err(freed_during_call(resolved.dst.at.pointer));
        }
        // Uses are recorded at a point of the stream, which an op that ran in the call would lack.
        let options = EnqueueOptions {
            may_run_now: false,
            ..EnqueueOptions::OWN_CALL
        };
        let wait_until = resolved.wait_until(options)?;
        let src = resolved.src.as_mut().map(|src| (src, Access::Read));
        let sides = src
            .into_iter()
            .chain([(&mut resolved.dst, Access::Overwrite)]);
        for (span, (side, access)) in sides
            .filter(|(side, _)| side.managed().is_some())
            .enumerate()
        {
            guard.add_use(span, Region::pitched(side.at, volume), access);
            side.segments = ResolvedSide::joined_if_pitched(guard.segments(span), volume);
        }
        // SAFETY: it was resolved under this guard, and `commit` records its managed sides' uses.
        // The caller waits as long as `wait_until` says.
        let guard = guard.commit("copy", |guard| unsafe { resolved.push(guard, options) })?;
        Ok((guard, wait_until))
    }
}

/// Rows whose pitch fits no earlier use's are tracked one by one, so their number is bounded.
fn check_rows(volume: Volume) -> Result<()> {
    match volume.height * volume.depth {
        rows if rows > VKF_MAX_BATCH.into() => Err(invalid!(
            "an extent of managed memory has {rows} rows, but at most {VKF_MAX_BATCH} (VKF_MAX_BATCH) are allowed"
        )),
        _ => Ok(()),
    }
}

fn managed_bases(resolved: &ResolvedCommand) -> [Option<u64>; 2] {
    [resolved.src.as_ref(), Some(&resolved.dst)].map(|side| Some(side?.managed()?.base))
}

/// The source's span first. A copy to other host memory reads it where it is, rather than migrate
/// it to the stream's device first.
fn spans_of(resolved: &ResolvedCommand) -> impl Iterator<Item = ManagedSpan> {
    let (dst, volume) = (&resolved.dst, resolved.volume);
    let is_download = dst.managed().is_none() && dst.owner().is_none();
    resolved.src.iter().chain([dst]).filter_map(move |side| {
        Some(ManagedSpan {
            base: side.managed()?.base,
            pointers: side.at.pointer..side.at.pointer + volume.extent(side.at.pitch),
            target: match is_download {
                true => SpanTarget::AnyHolder(Region::pitched(side.at, volume)),
                false => SpanTarget::Device,
            },
        })
    })
}
