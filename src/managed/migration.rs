//! Moving stale bytes from one copy of an allocation to another.

use std::sync::atomic::Ordering::Relaxed;

use super::ManagedMemory;
use super::allocation::AllocationState;
use super::location::Location;
use super::validity::Migration;
use crate::error::Result;
use crate::stream::{EnqueueGuard, WaitSet};
use crate::transfer::{CopyOp, CopySource, Endpoint};

impl ManagedMemory {
    /// Enqueues all of the migrations or none, records them, and tells how many bytes move. `cause`
    /// is for the trace.
    pub(super) fn migrate(
        &self,
        guard: &mut EnqueueGuard,
        state: &mut AllocationState,
        migrations: &[Migration],
        to: Location,
        cause: &'static str,
    ) -> Result<u64> {
        // All waits come first, so that small migrations can share a gather table.
        let mut awaited = WaitSet::default();
        for Migration { region, from } in migrations {
            state.hazards.before_read(region, *from, &mut awaited);
        }
        guard.wait_for_all(&awaited);
        let sizes: Vec<u64> = guard.all_or_none(|guard| {
            // SAFETY: `note_user` below keeps both copies until the ops are done.
            let push = |migration| unsafe { push_ops(guard, state, migration, to, cause) };
            migrations.iter().map(push).collect::<Result<_>>()
        })?;

        let point = guard.point();
        state.note_user(to, &point);
        for (Migration { region, from }, &bytes) in migrations.iter().zip(&sizes) {
            state.note_user(*from, &point);
            state.validity.copied(region, to);
            state.hazards.migrated(region, to, &point);
            self.count_migration(from.device(), to.device(), bytes);
        }
        Ok(sizes.iter().sum())
    }

    /// What goes from one window of a device to another is valid on that device already.
    fn count_migration(&self, from: Option<usize>, to: Option<usize>, bytes: u64) {
        if from != to {
            self.bytes_migrated.fetch_add(bytes, Relaxed);
            from.map(|from| self.devices[from].migrated_out.fetch_add(bytes, Relaxed));
            to.map(|to| self.devices[to].migrated_in.fetch_add(bytes, Relaxed));
        }
    }
}

/// Tells how many bytes the ops move.
///
/// # Safety
/// Both copies are kept until the ops are done.
unsafe fn push_ops(
    guard: &mut EnqueueGuard,
    state: &AllocationState,
    Migration { region, from }: &Migration,
    to: Location,
    cause: &'static str,
) -> Result<u64> {
    let (bounds, mut bytes) = (region.bounds(), 0);
    let mut start = bounds.start;
    while start < bounds.end {
        let [dst, src] =
            [to, *from].map(|copy| state.segments(copy, &(start..bounds.end)).swap_remove(0));
        let (end, (dst, src)) = (start + dst.size.min(src.size), dst.copy_places(&src));
        for (at, volume) in region.volumes(&(start..end)) {
            let [dst, src] = [dst, src].map(|place| Endpoint {
                place: place.advanced(at.pointer - start),
                pitch: at.pitch,
            });
            // SAFETY: the volume lies in a segment of each copy, which the caller keeps.
            let mut op = unsafe { CopyOp::new(dst, CopySource::Memory(src), volume) };
            op.cause = Some(cause);
            guard.push(&op)?;
            bytes += volume.bytes();
        }
        start = end;
    }
    Ok(bytes)
}
