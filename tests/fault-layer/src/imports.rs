//! Which host memory the imitated driver imports.

use std::ops::Range;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Import {
    #[default]
    Works,
    Absent,
    Refused,
    /// Only private, writable, anonymous memory, as on amdgpu.
    PrivateOnly,
    /// Any writable memory, as on Intel's kernel drivers.
    WritableOnly,
}

impl Import {
    /// `maps` gives the text of `/proc/self/maps`.
    pub fn accepts(self, pages: Range<u64>, maps: impl FnOnce() -> String) -> bool {
        match self {
            Self::Works => true,
            Self::Absent | Self::Refused => false,
            Self::PrivateOnly => {
                is_covered(&maps(), pages, |mode, inode| mode == "rw-p" && inode == "0")
            }
            Self::WritableOnly => is_covered(&maps(), pages, |mode, _| mode.starts_with("rw")),
        }
    }
}

/// Whether each page is in a mapping whose mode and inode `suits` accepts.
fn is_covered(maps: &str, mut pages: Range<u64>, suits: fn(&str, &str) -> bool) -> bool {
    for line in maps.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (low, high) = fields[0].split_once('-').expect("a range of addresses");
        let [low, high] = [low, high].map(|hex| u64::from_str_radix(hex, 16).expect("an address"));
        if (low..high).contains(&pages.start) && suits(fields[1], fields[4]) {
            pages.start = high;
        }
    }
    pages.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_unsuitable_or_missing_page_refuses_a_range() {
        let maps = "1000-3000 rw-p 0 00:00 0 [heap]\n3000-4000 rw-s 0 00:19 7 /dev/shm/a b\n\
                    4000-5000 r--p 0 00:00 0\n6000-7000 rw-p 0 00:00 0\n";
        let accepted = |pages: Range<u64>| {
            [Import::PrivateOnly, Import::WritableOnly]
                .map(|rule| rule.accepts(pages.clone(), || maps.into()))
        };
        assert_eq!(accepted(0x1000..0x3000), [true, true]);
        assert_eq!(accepted(0x2000..0x4000), [false, true]);
        assert_eq!(accepted(0x3000..0x5000), [false, false]);
        assert_eq!(accepted(0x5000..0x7000), [false, false]);
        assert_eq!(accepted(0x6000..0x8000), [false, false]);
    }
}
