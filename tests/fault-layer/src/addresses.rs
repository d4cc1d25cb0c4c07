//! Device addresses that are not host pointers. Lavapipe's are, which forgives a program that mixes
//! the two up. The layer reports them with some bits flipped, and shaders flip those back.

use crate::profile::MIB;

const PAGE: u64 = 4096;
const HUGE_PAGE: u64 = 2 * MIB;

/// What the imitated driver's addresses look like.
#[derive(Clone, Copy)]
pub struct Addresses {
    /// The bits to flip in an address's upper word.
    pub mask: u32,
    /// The alignment of an allocation below 2 MiB, and of any other.
    pub alignments: [u64; 2],
}

impl Addresses {
    /// A process maps little below 2⁴⁶, so these are nearly always free in it.
    pub const LOW: Self = Self {
        mask: 1 << (46 - 32),
        alignments: [PAGE, HUGE_PAGE],
    };
    pub const RADV: Self = Self {
        mask: 0xffff_8000,
        alignments: [64 << 10, HUGE_PAGE],
    };
    pub const ANV: Self = Self {
        alignments: [64 << 10, HUGE_PAGE],
        ..Self::LOW
    };
    pub const NVK: Self = Self {
        alignments: [PAGE, PAGE],
        ..Self::LOW
    };

    /// Turns a host pointer into its device address, and back.
    pub fn flip(self, address: u64) -> u64 {
        address ^ (u64::from(self.mask) << 32)
    }

    pub fn alignment(self, size: u64) -> u64 {
        self.alignments[usize::from(size >= HUGE_PAGE)]
    }
}

/// The first odd multiple of `alignment` from `start` on, so that no more alignment comes by luck.
pub fn barely_aligned(start: u64, alignment: u64) -> u64 {
    start.next_multiple_of(alignment) | alignment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_pointer_becomes_a_low_or_an_upper_half_address() {
        assert_eq!(Addresses::LOW.flip(0x7f12_3456_7000), 0x3f12_3456_7000);
        assert_eq!(
            Addresses::RADV.flip(0x7f12_3456_7000),
            0xffff_ff12_3456_7000
        );
    }

    #[test]
    fn memory_has_its_alignment_and_no_more() {
        let starts = [0x4000, 0x4001, 0x5000, 0x5001];
        let expected = [0x5000, 0x5000, 0x5000, 0x7000];
        assert_eq!(starts.map(|start| barely_aligned(start, PAGE)), expected);
    }
}
