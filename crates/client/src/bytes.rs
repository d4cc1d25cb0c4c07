//! Seeded test data, the same on every machine.

/// SplitMix64. Its sequence is fixed here so that a reported seed always replays.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number in `0..bound`.
    #[inline]
    pub fn below(&mut self, bound: usize) -> usize {
        (self.next_u64() % bound as u64) as usize
    }

    /// A number in `low..=high`.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + self.below(high - low + 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Fills with bytes that never repeat at a short period, so that a misplaced chunk shows.
pub fn fill_seeded(bytes: &mut [u8], seed: u64) {
    let mut rng = Rng::new(seed);
    let (words, tail) = bytes.as_chunks_mut::<8>();
    for word in words {
        *word = rng.next_u64().to_le_bytes();
    }
    tail.copy_from_slice(&rng.next_u64().to_le_bytes()[..tail.len()]);
}

pub fn seeded_bytes(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fill_seeded(&mut bytes, seed);
    bytes
}

/// The first offset at which the two differ, or at which one of them ends.
pub fn first_difference(left: &[u8], right: &[u8]) -> Option<usize> {
    (left != right).then(|| left.iter().zip(right).take_while(|(a, b)| a == b).count())
}

/// Words as the bytes of kernel arguments or of a copy.
#[inline]
pub fn bytes_of(words: &[u32]) -> &[u8] {
    // SAFETY: every byte of a u32 is initialised, and u8 needs no alignment.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
