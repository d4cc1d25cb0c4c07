//! Ordering an operation's uses of managed memory, and moving what they find stale.

use std::ops::Range;

use super::table::ManagedTable;
use crate::error::Result;
use crate::managed::{Access, Location, Migration};
use crate::memory::Allocation;
use crate::stream::{EnqueueGuard, StreamPoint, WaitSet};
use crate::transfer::CopyOp;

/// One range of a managed allocation, as an operation uses it.
pub struct RangeUse {
    /// The allocation's.
    pub pointer: u64,
    pub range: Range<u64>,
    pub access: Access,
    pub location: Location,
}

impl RangeUse {
    pub fn new(
        allocation: &Allocation,
        pointer: u64,
        size: u64,
        access: Access,
        location: Location,
    ) -> Self {
        let offset = pointer - allocation.base;
        Self {
            pointer: allocation.base,
            range: offset..offset + size,
            access,
            location,
        }
    }
}

impl ManagedTable {
    /// Enqueues the migrations and waits that must come before an operation. If the operation is
    /// then refused, these have changed no contents.
    pub fn prepare(
        &mut self,
        guard: &mut EnqueueGuard,
        uses: &[RangeUse],
        cause: &'static str,
    ) -> Result<()> {
        for used in uses.iter().filter(|used| used.access.reads()) {
            self.fetch(guard, used, cause)?;
        }
        let mut awaited = WaitSet::default();
        for used in uses {
            let hazards = &self.get(used.pointer).hazards;
            match used.access.writes() {
                true => hazards.before_write(&used.range, &mut awaited),
                false => hazards.before_read(&used.range, used.location, &mut awaited),
            }
        }
        guard.wait_for_all(&awaited);
        Ok(())
    }

    fn fetch(
        &mut self,
        guard: &mut EnqueueGuard,
        used: &RangeUse,
        cause: &'static str,
    ) -> Result<()> {
        let (managed, to) = (self.get_mut(used.pointer), used.location);
        let migrations = managed.validity.plan(&used.range, to, |range, from| {
            managed.hazards.has_arrived(range, from)
        });
        if migrations.is_empty() {
            return Ok(());
        }
        // All waits come first, so that the moves can share a table.
        let mut awaited = WaitSet::default();
        for Migration { range, from } in &migrations {
            managed.hazards.before_read(range, *from, &mut awaited);
        }
        guard.wait_for_all(&awaited);
        guard.all_or_none(|guard| {
            migrations.iter().try_for_each(|Migration { range, from }| {
                let (dst, src) = managed
                    .segment(to, range)
                    .copy_places(&managed.segment(*from, range));
                guard.push(&CopyOp {
                    cause: Some(cause),
                    ..CopyOp::copy(dst, src, range.end - range.start)
                })
            })
        })?;

        let point = guard.point();
        managed.note_user(to, &point);
        for Migration { range, from } in &migrations {
            managed.note_user(*from, &point);
            managed.validity.copied(range, to);
            managed.hazards.migrated(range, to, &point);
        }
        for Migration { range, from } in migrations {
            self.count_migration(from, to, range.end - range.start);
        }
        Ok(())
    }

    /// Records that the operation which ends at `point` has these uses.
    pub fn commit(&mut self, uses: &[RangeUse], point: &StreamPoint) {
        for used in uses {
            let managed = self.get_mut(used.pointer);
            managed.note_user(used.location, point);
            if used.access.writes() {
                managed.validity.written(&used.range, used.location);
                managed.hazards.written(&used.range, point);
            } else {
                managed.hazards.read(&used.range, point);
            }
        }
    }
}
