//! Ordering an operation's uses of managed memory, and moving what they find stale.

use std::ops::Range;

use super::table::Table;
use crate::error::Result;
use crate::managed::{Access, Location, Move};
use crate::memory::Allocation;
use crate::stream::{Entrance, Frontier, Point};
use crate::transfer::Order;

/// One range of a managed allocation, as an operation uses it.
pub struct Use {
    /// The allocation's.
    pub pointer: u64,
    pub range: Range<u64>,
    pub access: Access,
    pub location: Location,
}

impl Use {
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

impl Table {
    /// Enqueues the migrations and waits that must come before an operation. If the operation is
    /// then refused, these have changed no contents.
    pub fn prepare(
        &mut self,
        entrance: &mut Entrance,
        uses: &[Use],
        cause: &'static str,
    ) -> Result<()> {
        for used in uses.iter().filter(|used| used.access.reads()) {
            self.fetch(entrance, used, cause)?;
        }
        let mut awaited = Frontier::default();
        for used in uses {
            let hazards = &self.get(used.pointer).hazards;
            match used.access.writes() {
                true => hazards.before_write(&used.range, &mut awaited),
                false => hazards.before_read(&used.range, used.location, &mut awaited),
            }
        }
        entrance.wait_for_all(&awaited);
        Ok(())
    }

    fn fetch(&mut self, entrance: &mut Entrance, used: &Use, cause: &'static str) -> Result<()> {
        let (managed, to) = (self.get_mut(used.pointer), used.location);
        let moves = managed.validity.plan(&used.range, to, |range, from| {
            managed.hazards.has_arrived(range, from)
        });
        if moves.is_empty() {
            return Ok(());
        }
        // All waits come first, so that the moves can share a table.
        let mut awaited = Frontier::default();
        for Move { range, from } in &moves {
            managed.hazards.before_read(range, *from, &mut awaited);
        }
        entrance.wait_for_all(&awaited);
        entrance.all_or_none(|entrance| {
            moves.iter().try_for_each(|Move { range, from }| {
                let (dst, src) = managed
                    .stretch(to, range)
                    .facing(&managed.stretch(*from, range));
                entrance.push(&Order {
                    cause: Some(cause),
                    ..Order::copy(dst, src, range.end - range.start)
                })
            })
        })?;

        let point = entrance.point();
        managed.note_user(to, &point);
        for Move { range, from } in &moves {
            managed.note_user(*from, &point);
            managed.validity.copied(range, to);
            managed.hazards.migrated(range, to, &point);
        }
        for Move { range, from } in moves {
            self.count_migration(from, to, range.end - range.start);
        }
        Ok(())
    }

    /// Records that the operation which ends at `point` has these uses.
    pub fn commit(&mut self, uses: &[Use], point: &Point) {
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
