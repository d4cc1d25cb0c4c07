//! Copies and sets that have a managed side.

use std::sync::Arc;

use smallvec::smallvec;
use vkferry_abi::VKF_MAX_BATCH;

use super::ManagedMemory;
use super::access::Access;
use super::guard::{ManagedGuard, ReplicaNeed};
use super::table::ManagedTable;
use super::validity::Location;
use crate::error::{Result, invalid};
use crate::stream::{
    Command, EnqueueGuard, EnqueueOptions, ResolvedCommand, ResolvedSide, Stream, WaitUntil,
};
use crate::transfer::shape::Volume;

impl ManagedMemory {
    /// Enqueues a command, and tells how long its call must wait. `preview` is the command as it
    /// was resolved before, which tells the replicas that it needs. It may wait, as `begin` may.
    pub fn push_command<'a>(
        &'a self,
        stream: &'a Arc<Stream>,
        command: &Command,
        preview: ResolvedCommand,
    ) -> Result<(EnqueueGuard<'a>, WaitUntil)> {
        check_rows(preview.volume)?;
        let needs_replicas = download_source(&self.table.lock(), &preview).is_none();
        let sides = preview.sides().filter(|_| needs_replicas);
        let allocations = sides.filter_map(|side| Some(side.managed()?.base));
        let allocations = allocations.collect();
        // Its references would keep chunks from being released to make room.
        drop(preview);

        let mut guard = self.begin(stream, stream.device, allocations, ReplicaNeed::Optional)?;
        let resolved = command.resolve(&self.heap.map)?;
        let mut resolved = resolved.expect("the command had work to do before");
        // Uses are recorded at a point of the stream, which an op that ran in the call would lack.
        let options = EnqueueOptions {
            may_run_now: false,
            ..EnqueueOptions::OWN_CALL
        };
        let (wait_until, volume) = (resolved.wait_until(options)?, resolved.volume);
        let source = download_source(&guard.table, &resolved);
        if let Some(src) = &mut resolved.src {
            use_side(&mut guard, src, volume, Access::Read, source);
        }
        use_side(
            &mut guard,
            &mut resolved.dst,
            volume,
            Access::Overwrite,
            None,
        );
        // SAFETY: it was resolved under this guard, and `commit` records its managed sides' uses.
        // The caller waits as long as `wait_until` says.
        let guard = guard.commit("copy", |guard| unsafe { resolved.push(guard, options) })?;
        Ok((guard, wait_until))
    }
}

/// Each row is a use of its own, so their number is bounded.
fn check_rows(volume: Volume) -> Result<()> {
    match volume.height * volume.depth {
        rows if rows > VKF_MAX_BATCH.into() => Err(invalid!(
            "an extent of managed memory has {rows} rows, but at most {VKF_MAX_BATCH} (VKF_MAX_BATCH) are allowed"
        )),
        _ => Ok(()),
    }
}

/// For a copy from managed memory to other host memory, a location that holds the whole source.
/// The copy reads it there, rather than migrate it to the stream's device first.
fn download_source(table: &ManagedTable, resolved: &ResolvedCommand) -> Option<Location> {
    let is_download = resolved.dst.managed().is_none() && resolved.dst.owner().is_none();
    let src = resolved.src.as_ref().filter(|_| is_download)?;
    let base = src.managed()?.base;
    let (allocation, offset) = (table.find(base)?, src.at.pointer - base);
    let extent = offset..offset + resolved.volume.extent(src.at.pitch);
    let mut holders = allocation.validity.holders(&extent).iter();
    holders
        .clone()
        .find(|&at| allocation.hazards.has_arrived(&extent, at))
        .or(holders.next())
}

/// If a side is managed, lists its rows and points it at the copy to use: `location`, or else the
/// one of the guard's device.
fn use_side(
    guard: &mut ManagedGuard,
    side: &mut ResolvedSide,
    volume: Volume,
    access: Access,
    location: Option<Location>,
) {
    let Some(base) = side.managed().map(|allocation| allocation.base) else {
        return;
    };
    let (pointer, pitch) = (side.at.pointer, side.at.pitch);
    let (location, segment) = guard.locate(base, pointer, volume.extent(pitch), location);
    for row in volume.rows(pitch) {
        guard.add_use(base, pointer + row, volume.width, access, location);
    }
    side.segments = smallvec![segment];
}
