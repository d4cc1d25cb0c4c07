//! Checking the caller's own memory before the CPU or a driver touches it.
//!
//! Since Linux 6.11 one query tells how a range is mapped, and only pages of files must be probed.
//! Before that, only the list of all mappings tells, which can take milliseconds to read. There all
//! pages are probed, and the list is read to name the cause of a refusal, or a registered file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use vkferry_abi::VKF_DEVICE_HOST_IMPORT;

use super::StorageFactory;
use crate::error::{Error, Result, invalid};
use crate::os::areas::{Area, MapQueries};
use crate::os::mapping::HUGE_PAGE;
use crate::os::probe::PageMap;
use crate::os::{self, probe};
use crate::vulkan::{Device, ImportNeed};

/// What one worker probes at a time.
const PIECE: u64 = HUGE_PAGE;
/// A larger registration that will be staged is not given pages that it lacks.
const MAX_COMMITTED: u64 = 64 << 20;

/// Finds out whether touching the caller's memory would raise a signal.
pub struct AccessChecker {
    queries: MapQueries,
    pages: PageMap,
    /// For its workers.
    factory: Arc<StorageFactory>,
}

fn missing_pages(address: u64) -> Error {
    invalid!(
        "the page at {address:#x} cannot be had: it lies past the end of its file, the file system (such as /dev/shm) is full, or no huge pages are left"
    )
}

impl AccessChecker {
    pub fn new(factory: Arc<StorageFactory>) -> Self {
        Self {
            queries: MapQueries::default(),
            pages: PageMap::default(),
            factory,
        }
    }

    /// Checks an access to these ascending parts of a `user_range`.
    pub fn check(
        &self,
        range: &Range<u64>,
        parts: impl Iterator<Item = Range<u64>>,
        write: bool,
    ) -> Result<()> {
        if !self.queries.needs_probe(range, write)? {
            return Ok(());
        }
        // A wild size must not fault in all that lies before the first hole.
        let fault = match range.end - range.start <= PIECE || probe::is_mapped(range) {
            true => joined(parts).find_map(|run| self.first_fault(&run, write)),
            false => Some(range.start),
        };
        fault.map_or(Ok(()), |address| {
            self.queries.check_protection(range, write)?;
            // The kernel may be unable to fault in private pages that the program can, as with
            // `userfaultfd`.
            match self.queries.areas(range)?.iter().any(|area| area.has_file) {
                true => Err(missing_pages(address)),
                false => Ok(()),
            }
        })
    }

    /// The areas of a `user_range` that is to be registered, or an error if it cannot be read.
    pub fn areas_to_register(&self, range: &Range<u64>, need: ImportNeed) -> Result<Vec<Area>> {
        let size = range.end - range.start;
        let pins = |device: &Arc<Device>| {
            device.has(VKF_DEVICE_HOST_IMPORT)
                && device.adapter.check_import_cost(size, need).is_ok()
        };
        // Probing for writes gives private memory pages of its own, as pinning will anyway.
        let may_commit = size <= MAX_COMMITTED || self.factory.devices.iter().any(pins);
        if may_commit && !self.queries.are_answered() && self.is_private_and_writable(range) {
            return Ok(vec![Area {
                range: os::pages_of(range),
                writable: true,
                has_file: false,
                shared: None,
            }]);
        }
        let areas = self.queries.areas(range)?;
        for area in areas.iter().filter(|area| area.has_file) {
            let end = area.range.end.min(range.end);
            // Other pages are checked at each copy, and need not all be read from disk or copied
            // now.
            let is_whole = area.why_unfit().is_none() && (may_commit || area.shared.is_some());
            let start = if is_whole {
                area.range.start.max(range.start)
            } else {
                end - 1
            };
            // A read maps shared memory writable too, and takes fewer faults.
            if let Some(address) =
                self.first_fault(&(start..end), is_whole && area.shared.is_none())
            {
                return Err(missing_pages(address));
            }
        }
        Ok(areas)
    }

    /// The first page is looked at first, since probing for writes would make a file's pages dirty.
    fn is_private_and_writable(&self, range: &Range<u64>) -> bool {
        let first = range.start..range.start + 1;
        probe::is_mapped(range)
            && probe::first_fault(&first, false).is_none()
            && self.pages.is_private(&first)
            && self.first_fault(range, true).is_none()
            && self.pages.is_private(range)
    }

    /// As `probe::first_fault`, on several threads if the range is large.
    fn first_fault(&self, range: &Range<u64>, write: bool) -> Option<u64> {
        let (Range { start, end }, workers) = (range.clone(), &self.factory.workers);
        if end - start <= PIECE {
            return probe::first_fault(range, write);
        }
        let (lowest, skipped) = (Arc::new(AtomicU64::new(u64::MAX)), start / PIECE);
        let found = lowest.clone();
        let probe_piece = move |index| {
            let piece =
                start.max((skipped + index) * PIECE)..end.min((skipped + index + 1) * PIECE);
            if piece.start < found.load(Relaxed)
                && let Some(address) = probe::first_fault(&piece, write)
            {
                found.fetch_min(address, Relaxed);
            }
            Ok(())
        };
        let count = end.div_ceil(PIECE) - skipped;
        match workers.for_each(workers.threads_for(end - start), count, probe_piece) {
            Ok(()) => Some(lowest.load(Relaxed)).filter(|&address| address < end),
            Err(_) => Some(start),
        }
    }
}

/// Joins ascending ranges that have no whole page between them.
fn joined(parts: impl Iterator<Item = Range<u64>>) -> impl Iterator<Item = Range<u64>> {
    let (mut parts, page) = (parts.peekable(), os::page_size());
    std::iter::from_fn(move || {
        let mut run = parts.next()?;
        while let Some(next) =
            parts.next_if(|next| next.start < run.end.next_multiple_of(page) + page)
        {
            run.end = next.end;
        }
        Some(run)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_probed_together_unless_a_page_lies_between_them() {
        let page = os::page_size();
        let rows = [
            1..2,
            page - 1..page,
            2 * page - 1..2 * page,
            3 * page..3 * page + 1,
        ];
        let runs: Vec<_> = joined(rows.into_iter()).collect();
        assert_eq!(runs, [1..2 * page, 3 * page..3 * page + 1]);
    }
}
