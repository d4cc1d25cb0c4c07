//! Enqueueing copies and sets.

use std::sync::Arc;

use smallvec::smallvec;
use vkferry_abi::{VKF_MAX_BATCH, VkfCopy};

use super::command::{EnqueueOptions, Resolved, ResolvedSide};
use super::eviction::Need;
use super::migration::RangeUse;
use super::queue::WaitUntil;
use super::table::ManagedTable;
use super::{Command, Context, StreamHandle};
use crate::error::{Error, Result, invalid};
use crate::managed::{Access, Location};
use crate::stream::{EnqueueGuard, Stream, StreamKind, forbid_in_callback};
use crate::transfer::CopyOp;
use crate::transfer::shape::Volume;

/// That of a command with a call to itself, unlike a row of a batch.
const ALONE: EnqueueOptions = EnqueueOptions {
    captures: true,
    runs_at_once: true,
};

/// Why a batch did not go in as one.
enum Setback {
    Refused(Error),
    HasManaged,
}

fn command_of(row: &VkfCopy) -> Command {
    Command::copy(row.dst as u64, row.src as u64, row.size as u64)
}

fn in_row(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("row {index}"))
}

impl Context {
    /// Adds a small copy to the table that its stream is filling, if nothing more is needed. It never
    /// waits. A burst's calls nearly all end here, so this passes only words around.
    #[inline]
    pub fn try_gather(&self, queue: &StreamHandle, dst: u64, src: u64, size: u64) -> bool {
        !self.is_synchronous
            && queue
                .stream
                .try_enter()
                .is_some_and(|mut guard| guard.try_gather(&self.heap.map, dst, src, size))
    }

    pub fn copy(&self, queue: &StreamHandle, dst: u64, src: u64, size: u64) -> Result<()> {
        let mut guard = queue.stream.enter()?;
        let Some(op) = self.cached_order(&mut guard, dst, src, size) else {
            drop(guard);
            return self.enqueue(queue, &Command::copy(dst, src, size));
        };
        match guard.run_or_push(&op) {
            Ok(()) => self.leave(guard, WaitUntil::No),
            Err(error) => {
                drop(guard);
                self.unless_lost(|| Err(error))
            }
        }
    }

    /// The order for an ordinary copy within the reach of the stream's device. Everything else,
    /// errors included, is left to `Command::resolve`.
    fn cached_order(
        &self,
        guard: &mut EnqueueGuard,
        dst: u64,
        src: u64,
        size: u64,
    ) -> Option<CopyOp> {
        if size == 0 || dst.abs_diff(src) < size {
            return None;
        }
        let (map, device) = (&self.heap.map, guard.device());
        let mut place = |pointer, write| {
            let (place, offset) = guard.cache().locate(map, device, pointer, size, write)?;
            Some(place.advanced(offset))
        };
        Some(CopyOp::copy(place(dst, true)?, place(src, false)?, size))
    }

    pub fn enqueue(&self, queue: &StreamHandle, command: &Command) -> Result<()> {
        self.unless_lost(|| {
            let (guard, wait_until) = self.append(&queue.stream, command)?;
            self.leave(guard, wait_until)
        })
    }

    /// Runs a command after the work of all blocking streams, and waits for it.
    pub fn run(&self, command: &Command) -> Result<()> {
        forbid_in_callback("a copy or set without a stream")?;
        self.unless_lost(|| {
            // Bad pointers are refused before the wait. They are looked up again after it.
            let resolved = command.resolve(&self.heap.map)?;
            let Some(device) = resolved.map(|resolved| home_of(&resolved)) else {
                return Ok(());
            };
            self.streams
                .work_to_await(|stream| stream.kind == StreamKind::Blocking)
                .wait()?;
            let internal = self.streams.internal(device)?;
            drop(self.append(&internal, command)?);
            internal.finish()
        })
    }

    /// Enqueues a command, and tells how long the call must wait for it.
    fn append<'a>(
        &self,
        stream: &'a Arc<Stream>,
        command: &Command,
    ) -> Result<(EnqueueGuard<'a>, WaitUntil)> {
        let mut guard = stream.enter()?;
        let Some(resolved) = command.resolve(&self.heap.map)? else {
            return Ok((guard, WaitUntil::No));
        };
        let wait_until = resolved.wait_until(ALONE)?;
        if resolved.has_managed() {
            drop(guard);
            return self.append_managed(stream, command, resolved);
        }
        resolved.push(&mut guard, ALONE)?;
        Ok((guard, wait_until))
    }

    fn append_managed<'a>(
        &self,
        stream: &'a Arc<Stream>,
        command: &Command,
        first: Resolved,
    ) -> Result<(EnqueueGuard<'a>, WaitUntil)> {
        check_rows(&first)?;
        let mut allocations: Vec<_> = first
            .sides()
            .filter_map(|side| Some(side.managed()?.base))
            .collect();
        if source_in_place(&self.managed.lock(), &first).is_some() {
            allocations.clear();
        }
        drop(first);
        let mut table = self.admit(stream.device, &mut allocations, Need::Optional)?;

        let mut guard = stream.lock()?;
        let Some(mut resolved) = command.resolve(&self.heap.map)? else {
            return Ok((guard, WaitUntil::No));
        };
        let (wait_until, volume) = (resolved.wait_until(ALONE)?, resolved.volume);
        let (in_place, mut uses) = (source_in_place(&table, &resolved), Vec::new());
        if let Some(src) = &mut resolved.src {
            direct(
                &table,
                src,
                volume,
                Access::Read,
                stream.device,
                in_place,
                &mut uses,
            );
        }
        direct(
            &table,
            &mut resolved.dst,
            volume,
            Access::Overwrite,
            stream.device,
            None,
            &mut uses,
        );
        table.prepare(&mut guard, &uses, "copy")?;
        resolved.push(
            &mut guard,
            EnqueueOptions {
                runs_at_once: false,
                ..ALONE
            },
        )?;
        table.commit(&uses, &guard.point());
        Ok((guard, wait_until))
    }

    pub fn copy_batch(&self, queue: &StreamHandle, rows: &[VkfCopy]) -> Result<()> {
        self.unless_lost(|| {
            let mut guard = queue.stream.enter()?;
            match guard.all_or_none(|guard| self.push_rows(guard, rows)) {
                Ok(wait_until) => self.leave(guard, wait_until),
                Err(Setback::Refused(error)) => Err(error),
                Err(Setback::HasManaged) => {
                    drop(guard);
                    self.copy_singly(queue, rows)
                }
            }
        })
    }

    fn push_rows(
        &self,
        guard: &mut EnqueueGuard,
        rows: &[VkfCopy],
    ) -> std::result::Result<WaitUntil, Setback> {
        let mut wait_until = WaitUntil::No;
        for (index, row) in rows.iter().enumerate() {
            let refused = |error| Setback::Refused(in_row(index)(error));
            let (dst, src, size) = (row.dst as u64, row.src as u64, row.size as u64);
            if guard.try_gather(&self.heap.map, dst, src, size) {
                continue;
            }
            if let Some(op) = self.cached_order(guard, dst, src, size) {
                guard.push(&op).map_err(refused)?;
            } else if let Some(resolved) =
                command_of(row).resolve(&self.heap.map).map_err(refused)?
            {
                if resolved.has_managed() {
                    return Err(Setback::HasManaged);
                }
                // A row that waits may write what a later one would have captured too early.
                let options = EnqueueOptions {
                    captures: wait_until == WaitUntil::No,
                    runs_at_once: false,
                };
                wait_until = wait_until.max(resolved.wait_until(options).map_err(refused)?);
                resolved.push(guard, options).map_err(refused)?;
            }
        }
        Ok(wait_until)
    }

    /// A use of managed memory cannot be taken back, so every row is checked and secured first.
    fn copy_singly(&self, queue: &StreamHandle, rows: &[VkfCopy]) -> Result<()> {
        let mut reservations = vec![None; self.device_count()];
        for (index, row) in rows.iter().enumerate() {
            let Some(resolved) = command_of(row)
                .resolve(&self.heap.map)
                .map_err(in_row(index))?
            else {
                continue;
            };
            resolved.wait_until(ALONE).map_err(in_row(index))?;
            let owners = resolved
                .sides()
                .filter_map(|side| side.segments[0].owner().map(usize::from));
            for device in owners.chain([queue.device()]) {
                if reservations[device].is_none() {
                    reservations[device] = Some(self.resources.devices[device].reserve_staging()?);
                }
            }
        }
        rows.iter().enumerate().try_for_each(|(index, row)| {
            self.enqueue(queue, &command_of(row)).map_err(in_row(index))
        })
    }
}

/// The device at which a command without a stream acts: that of its managed memory, else of its
/// device memory.
fn home_of(resolved: &Resolved) -> usize {
    let managed = resolved
        .sides()
        .find_map(|side| Some(side.managed()?.chunk.class.device));
    managed
        .or(resolved
            .sides()
            .find_map(|side| side.segments[0].owner().map(usize::from)))
        .unwrap_or(0)
}

fn check_rows(resolved: &Resolved) -> Result<()> {
    match resolved.volume.height * resolved.volume.depth {
        rows if rows > VKF_MAX_BATCH.into() => Err(invalid!(
            "an extent of managed memory has {rows} rows, but at most {VKF_MAX_BATCH} (VKF_MAX_BATCH) are allowed"
        )),
        _ => Ok(()),
    }
}

/// For a copy out of managed memory to other host memory, a location that holds the whole source.
fn source_in_place(table: &ManagedTable, resolved: &Resolved) -> Option<Location> {
    let is_download =
        resolved.dst.managed().is_none() && resolved.dst.segments[0].owner().is_none();
    let src = resolved.src.as_ref().filter(|_| is_download)?;
    let base = src.managed()?.base;
    let (managed, offset) = (table.find(base)?, src.at.pointer - base);
    let hull = offset..offset + resolved.volume.extent(src.at.pitch);
    let mut holders = managed.validity.holders(&hull).iter();
    holders
        .clone()
        .find(|&at| managed.hazards.has_arrived(&hull, at))
        .or(holders.next())
}

/// Points a side that is managed at the copy to use, and lists its rows.
fn direct(
    table: &ManagedTable,
    side: &mut ResolvedSide,
    volume: Volume,
    access: Access,
    device: usize,
    chosen: Option<Location>,
    uses: &mut Vec<RangeUse>,
) {
    let Some(allocation) = side.managed() else {
        return;
    };
    let managed = table.get(allocation.base);
    let location = chosen.unwrap_or(managed.location_for(device));
    let use_of =
        |offset, size| RangeUse::new(allocation, side.at.pointer + offset, size, access, location);
    uses.extend(
        volume
            .rows(side.at.pitch)
            .map(|row| use_of(row, volume.width)),
    );
    side.segments =
        smallvec![managed.segment(location, &use_of(0, volume.extent(side.at.pitch)).range)];
}
