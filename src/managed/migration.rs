//! Ordering an operation's uses of managed memory, and moving the bytes that they find stale.

use std::ops::Range;

use super::access::Access;
use super::table::ManagedTable;
use super::validity::{Location, Migration};
use crate::error::Result;
use crate::stream::{EnqueueGuard, StreamPoint, WaitSet};
use crate::transfer::CopyOp;

/// One range of a managed allocation, as an operation uses it.
pub struct RangeUse {
    /// The allocation's pointer.
    pub base: u64,
    /// Offsets from `base`. It is not empty.
    pub range: Range<u64>,
    pub access: Access,
    /// The copy that the operation touches.
    pub location: Location,
}

impl ManagedTable {
    /// Enqueues the migrations and waits that must come before an operation. If the operation is
    /// then refused, these have changed no contents. `cause` is for the trace.
    pub fn enqueue_prerequisites(
        &mut self,
        guard: &mut EnqueueGuard,
        uses: &[RangeUse],
        cause: &'static str,
    ) -> Result<()> {
        for used in uses.iter().filter(|used| used.access.reads()) {
            self.enqueue_migrations(guard, used, cause)?;
        }
        let mut awaited = WaitSet::default();
        for used in uses {
            let hazards = &self.get(used.base).hazards;
            match used.access.writes() {
                true => hazards.before_write(&used.range, &mut awaited),
                false => hazards.before_read(&used.range, used.location, &mut awaited),
            }
        }
        guard.wait_for_all(&awaited);
        Ok(())
    }

    /// Makes a use's range valid at its location.
    fn enqueue_migrations(
        &mut self,
        guard: &mut EnqueueGuard,
        used: &RangeUse,
        cause: &'static str,
    ) -> Result<()> {
        let (allocation, to) = (self.get_mut(used.base), used.location);
        let migrations = allocation.validity.plan(&used.range, to, |range, from| {
            allocation.hazards.has_arrived(range, from)
        });
        if migrations.is_empty() {
            return Ok(());
        }
        // All waits come first, so that small migrations can share a gather table.
        let mut awaited = WaitSet::default();
        for Migration { range, from } in &migrations {
            allocation.hazards.before_read(range, *from, &mut awaited);
        }
        guard.wait_for_all(&awaited);
        guard.all_or_none(|guard| {
            migrations.iter().try_for_each(|Migration { range, from }| {
                let (dst, src) = (
                    allocation.segment(to, range),
                    allocation.segment(*from, range),
                );
                let (dst, src) = dst.copy_places(&src);
                // SAFETY: the range lies in both copies, which `note_user` below keeps until the
                // op is done.
                let mut op = unsafe { CopyOp::linear(dst, src, range.end - range.start) };
                op.cause = Some(cause);
                guard.push(&op)
            })
        })?;

        let point = guard.point();
        allocation.note_user(to, &point);
        for Migration { range, from } in &migrations {
            allocation.note_user(*from, &point);
            allocation.validity.copied(range, to);
            allocation.hazards.migrated(range, to, &point);
        }
        for Migration { range, from } in migrations {
            self.count_migration(from, to, range.end - range.start);
        }
        Ok(())
    }

    /// Records that the operation which ends at `point` has these uses.
    pub fn record_uses(&mut self, uses: &[RangeUse], point: &StreamPoint) {
        for used in uses {
            let allocation = self.get_mut(used.base);
            allocation.note_user(used.location, point);
            if used.access.writes() {
                allocation.validity.written(&used.range, used.location);
                allocation.hazards.written(&used.range, point);
            } else {
                allocation.hazards.read(&used.range, point);
            }
        }
    }
}
