//! The upper-half device addresses that are pointers in this process.
//!
//! No mapping can lie there, so the system cannot keep such pointers unique, and two GPUs hand out
//! the same ones.

use std::ops::Range;

use rangemap::RangeSet;

use crate::invariants::Rank;
use crate::sync::Mutex;

static CLAIMED: Mutex<RangeSet<u64>> = Mutex::new(Rank::UpperHalf, RangeSet::new());

/// Addresses that nothing else in the process has as pointers. They are given up on drop.
pub struct UpperHalfClaim(Range<u64>);

impl UpperHalfClaim {
    /// `None` if some are claimed, or if no pointer could point past the last.
    pub fn new(start: u64, size: u64) -> Option<Self> {
        let (range, mut claimed) = (start..start.checked_add(size)?, CLAIMED.lock());
        (!claimed.overlaps(&range)).then(|| {
            claimed.insert(range.clone());
            Self(range)
        })
    }
}

impl Drop for UpperHalfClaim {
    fn drop(&mut self) {
        CLAIMED.lock().remove(self.0.clone());
    }
}

#[cfg(all(test, not(feature = "shuttle")))]
mod tests {
    use super::UpperHalfClaim;

    #[test]
    fn an_address_has_one_owner_at_a_time() {
        let claim = |offset: u64, size| UpperHalfClaim::new(0xffff_8001_0000_0000 + offset, size);
        let (first, second) = (claim(100, 100), claim(200, 100));
        assert!(first.is_some() && second.is_some());
        assert!(claim(0, 101).is_none() && claim(299, 5).is_none() && claim(0, 999).is_none());
        drop(first);
        assert!(claim(0, 200).is_some() && claim(199, 2).is_none());
        assert!(UpperHalfClaim::new(u64::MAX - 4095, 4096).is_none());
    }
}
