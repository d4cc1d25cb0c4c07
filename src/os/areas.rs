//! What the kernel knows about the caller's memory.

use std::ffi::CString;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::OnceLock;

use super::map_query::{READABLE, SHARED, WRITABLE, query};
use super::{pages_of, probe};
use crate::error::{Result, invalid};

/// /proc/self is empty once the main thread has ended.
const MAPS: &str = "/proc/thread-self/maps";
/// No process maps anything above this.
const ADDRESS_LIMIT: u64 = 1 << 62;

/// Whole pages of one readable mapping.
#[derive(Clone, Debug, PartialEq)]
pub struct Area {
    pub range: Range<u64>,
    pub writable: bool,
    /// Whether a file, shared memory or huge pages are behind it, which may lack pages to give.
    pub has_file: bool,
    pub shared: Option<SharedFile>,
}

/// The file behind a shared mapping.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedFile {
    /// The same in every mapping of the file.
    pub identity: u64,
    /// Where in the file the area starts.
    pub offset: u64,
    path: String,
}

impl Area {
    /// Why drivers would refuse to pin it, if they would.
    pub fn why_unfit(&self) -> Option<&'static str> {
        match &self.shared {
            _ if !self.writable => Some("it is mapped read-only"),
            Some(file) if !file.is_in_memory() => {
                Some("it is a shared mapping of a device or of a file on disk")
            }
            _ => None,
        }
    }
}

impl SharedFile {
    fn new(device: [u32; 2], inode: u64, offset: u64, path: &str) -> Self {
        let mut identity = DefaultHasher::new();
        (device, inode).hash(&mut identity);
        Self {
            identity: identity.finish(),
            offset,
            path: path.to_owned(),
        }
    }

    /// Whether it has no disk or device behind it.
    fn is_in_memory(&self) -> bool {
        const NAMELESS: [&str; 6] = [
            "/dev/shm/",
            "/memfd:",
            "/SYSV",
            "/dev/zero",
            "/anon_hugepage",
            "[",
        ];
        if self.path.is_empty() || NAMELESS.iter().any(|start| self.path.starts_with(start)) {
            return true;
        }
        let folder = self.path.rsplit_once('/').map(|(folder, _)| folder);
        let Some(Ok(name)) = folder.map(CString::new) else {
            return false;
        };
        // /dev is a tmpfs too, but its files are devices, such as the GPU itself.
        let is_device = self.path.starts_with("/dev/");
        // SAFETY: the path is a C string, and the result is plain data.
        unsafe {
            let mut system: libc::statfs = std::mem::zeroed();
            libc::statfs(name.as_ptr(), &mut system) == 0
                && (system.f_type == libc::HUGETLBFS_MAGIC
                    || (system.f_type == libc::TMPFS_MAGIC && !is_device))
        }
    }
}

/// Whether an address is in the half that the kernel keeps for itself, and so is no host pointer.
pub fn is_in_upper_half(address: u64) -> bool {
    address >= 1 << 63
}

/// The range of `size` bytes at `start`, if a process could map it.
pub fn user_range(start: u64, size: u64) -> Result<Range<u64>> {
    match start.checked_add(size) {
        _ if start == 0 => Err(invalid!("the pointer is NULL, but the size is {size}")),
        Some(end) if end <= ADDRESS_LIMIT => Ok(start..end),
        _ => Err(invalid!("the {size} bytes at {start:#x} are not mapped")),
    }
}

/// The process's list of mappings, where the kernel answers questions about single ones. It is kept
/// open, since opening it takes far longer than a query.
#[derive(Default)]
pub struct MapQueries(OnceLock<Option<File>>);

impl MapQueries {
    fn file(&self) -> Option<&File> {
        if self.0.get().is_none() {
            // Without a descriptor to spare, a later call tries again.
            let maps = File::open(MAPS).ok()?;
            let answers = query(&maps, MAPS.as_ptr() as u64, 0, &mut []).is_ok();
            self.0.get_or_init(|| answers.then_some(maps));
        }
        self.0.get()?.as_ref()
    }

    pub fn are_answered(&self) -> bool {
        self.file().is_some()
    }

    /// Whether only probing can tell that a `user_range` is safe to touch. It may refuse the range.
    pub fn needs_probe(&self, range: &Range<u64>, write: bool) -> Result<bool> {
        let Some(maps) = self.file() else {
            return Ok(true);
        };
        let access = if write { READABLE | WRITABLE } else { READABLE };
        let (mut next, mut has_file) = (range.start, false);
        while next < range.end {
            let Ok(found) = query(maps, next, access, &mut []) else {
                return self.check_protection(range, write).map(|()| true);
            };
            (next, has_file) = (found.end, has_file || found.has_file());
        }
        Ok(has_file)
    }

    /// Checks that a `user_range` is mapped for an access, and if not names the cause. It is as
    /// slow as `areas`.
    pub fn check_protection(&self, range: &Range<u64>, write: bool) -> Result<()> {
        match self
            .areas(range)?
            .iter()
            .find(|area| write && !area.writable)
        {
            Some(area) => Err(invalid!(
                "the memory at {:#x} is mapped read-only",
                area.range.start.max(range.start)
            )),
            None => Ok(()),
        }
    }

    /// The areas that hold a `user_range`, in order, or an error if a part of it cannot be read.
    /// Where queries are not answered, it reads the list of mappings up to that range.
    pub fn areas(&self, range: &Range<u64>) -> Result<Vec<Area>> {
        let pages = pages_of(range);
        let queried = self.file().and_then(|maps| query_all(maps, &pages));
        let found = queried.unwrap_or_else(|| match File::open(MAPS) {
            Ok(file) => cover(
                &pages,
                BufReader::new(file)
                    .split(b'\n')
                    .map_while(|line| line.ok()),
            ),
            Err(_) => guess(&pages),
        });
        match found.last().map_or(pages.start, |area| area.range.end) {
            end if end == pages.end => Ok(found),
            end => Err(invalid!(
                "the {} bytes at {:#x} are not all mapped and readable: {:#x} is not",
                range.end - range.start,
                range.start,
                end.max(range.start)
            )),
        }
    }
}

/// As `cover`, but asks for each area, where the kernel has that call.
fn query_all(maps: &File, pages: &Range<u64>) -> Option<Vec<Area>> {
    let (mut found, mut next, mut name) = (Vec::new(), pages.start, [0_u8; 4096]);
    while next < pages.end {
        let query = match query(maps, next, READABLE, &mut name) {
            Ok(query) => query,
            Err(error) => return (error.kind() == std::io::ErrorKind::NotFound).then_some(found),
        };
        let shared = (query.flags & SHARED != 0).then(|| {
            let path = String::from_utf8_lossy(&name[..query.name_size.saturating_sub(1) as usize]);
            SharedFile::new(
                query.device,
                query.inode,
                query.offset.wrapping_add(next - query.start),
                &path,
            )
        });
        let range = next..query.end.min(pages.end);
        next = range.end;
        found.push(Area {
            range,
            writable: query.flags & WRITABLE != 0,
            has_file: query.has_file(),
            shared,
        });
    }
    Some(found)
}

/// Stands in for the list of mappings where /proc is missing or no descriptor is left.
fn guess(pages: &Range<u64>) -> Vec<Area> {
    let allows = |write| probe::first_fault(pages, write).is_none();
    let area = (probe::is_mapped(pages) && allows(false)).then(|| Area {
        range: pages.clone(),
        writable: allows(true),
        has_file: true,
        shared: None,
    });
    area.into_iter().collect()
}

/// The areas from the start of `pages` up to their end or the first hole.
fn cover(pages: &Range<u64>, lines: impl Iterator<Item = Vec<u8>>) -> Vec<Area> {
    let (mut found, mut next) = (Vec::new(), pages.start);
    for line in lines {
        let line = String::from_utf8_lossy(&line);
        let Some((range, rest)) = parse_range(&line).filter(|(range, _)| range.end > next) else {
            continue;
        };
        let wanted = next..range.end.min(pages.end);
        match next
            .checked_sub(range.start)
            .and_then(|skipped| parse_area(wanted, skipped, rest))
        {
            Some(area) => {
                next = area.range.end;
                found.push(area);
            }
            None => break,
        }
        if next == pages.end {
            break;
        }
    }
    found
}

fn parse_range(line: &str) -> Option<(Range<u64>, &str)> {
    let (range, rest) = line.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    Some((hex(start)?..hex(end)?, rest))
}

/// `None` if the area cannot be read.
fn parse_area(range: Range<u64>, skipped: u64, fields: &str) -> Option<Area> {
    let mut fields = fields.splitn(5, ' ');
    let permissions = fields.next().filter(|text| text.starts_with('r'))?;
    let offset = u64::from_str_radix(fields.next()?, 16).ok()?;
    let (major, minor) = fields.next()?.split_once(':')?;
    let device = [
        u32::from_str_radix(major, 16).ok()?,
        u32::from_str_radix(minor, 16).ok()?,
    ];
    let (inode, path) = (
        fields.next()?.parse().ok()?,
        fields.next().unwrap_or("").trim(),
    );
    let shared = permissions
        .ends_with('s')
        .then(|| SharedFile::new(device, inode, offset.wrapping_add(skipped), path));
    Some(Area {
        range,
        writable: permissions.contains('w'),
        has_file: inode != 0 || shared.is_some(),
        shared,
    })
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::*;
    use crate::os::mapping::{Contents, Mapping, SharedMemory};
    use crate::os::page_size;

    const LIST: &str = "\
1000-3000 rw-p 00000000 00:00 0 
3000-6000 r--s 00002000 00:1a 77                 /dev/shm/a b (deleted)
6000-7000 ---p 00000000 00:00 0 
9000-a000 rw-s 00003000 00:1a 77                 /dev/shm/a b (deleted)";

    fn covered(pages: Range<u64>) -> Vec<Area> {
        cover(&pages, LIST.lines().map(|line| line.into()))
    }

    #[test]
    fn areas_stop_at_unreadable_pages_and_holes() {
        let found = covered(0x2000..0xa000);
        let found: Vec<_> = found
            .iter()
            .map(|a| (a.range.clone(), a.writable))
            .collect();
        assert_eq!(found, [(0x2000..0x3000, true), (0x3000..0x6000, false)]);
        assert_eq!(covered(0x8000..0xa000), []);
    }

    /// Checks a way to list areas against real mappings: private pages that end at a hole, and the
    /// second page of a shared file.
    fn check_real_mappings(list: fn(&File, &Range<u64>) -> Vec<Area>) {
        let (maps, page) = (File::open(MAPS).unwrap(), page_size());
        let private = Mapping::anywhere(3 * page, 0, Contents::Private).unwrap();
        let (start, hole) = (private.start(), private.start() + 2 * page);
        // SAFETY: the page is this test's, and nothing touches it.
        assert_eq!(0, unsafe {
            libc::mprotect(hole as _, page as usize, libc::PROT_NONE)
        });
        let expected = Area {
            range: start..hole,
            writable: true,
            has_file: false,
            shared: None,
        };
        assert_eq!(list(&maps, &(start..hole + page)), [expected]);

        let memory = SharedMemory::new(2 * page).unwrap();
        let shared = Mapping::anywhere(2 * page, 0, Contents::Shared(&memory)).unwrap();
        let second = shared.start() + page..shared.start() + 2 * page;
        let [
            Area {
                range,
                writable: true,
                has_file: true,
                shared: Some(file),
            },
        ] = &list(&maps, &second)[..]
        else {
            panic!("the page is not listed as one shared, writable area");
        };
        assert_eq!(
            (range, file.offset, file.is_in_memory()),
            (&second, page, true)
        );
    }

    fn parse_list(maps: &File, pages: &Range<u64>) -> Vec<Area> {
        let mut reader = BufReader::new(maps);
        reader.rewind().unwrap();
        cover(pages, reader.split(b'\n').map(|line| line.unwrap()))
    }

    #[test]
    fn the_list_describes_real_mappings() {
        check_real_mappings(parse_list);
    }

    #[test]
    #[ignore = "it needs Linux 6.11, for PROCMAP_QUERY; scripts/test runs it there"]
    fn the_query_agrees_with_the_list() {
        check_real_mappings(|maps, pages| {
            let queried = query_all(maps, pages).expect("the kernel has PROCMAP_QUERY");
            assert_eq!(queried, parse_list(maps, pages));
            queried
        });
    }

    #[test]
    fn a_file_in_any_folder_of_devices_is_not_memory() {
        // "/dev/." stands for a folder such as /dev/dri, which a machine may lack.
        for path in ["/dev/nvidia0", "/dev/./renderD128"] {
            assert!(
                !SharedFile::new([0, 5], 1, 0, path).is_in_memory(),
                "{path}"
            );
        }
    }

    #[test]
    fn two_mappings_of_one_page_are_recognised() {
        let (first, second) = (covered(0x4000..0x5000), covered(0x9000..0xa000));
        assert_eq!(first[0].shared, second[0].shared);
        assert!(first[0].shared.as_ref().unwrap().is_in_memory());
    }
}
