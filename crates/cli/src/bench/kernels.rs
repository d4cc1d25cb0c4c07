//! The kernels of the pipeline rows, and what they do on the CPU.

use std::ffi::CStr;

/// A kernel for both APIs. Its arguments are the address of some words, and a count.
pub struct Source {
    pub spirv: &'static [u8],
    /// It ends in a zero byte.
    pub ptx: &'static str,
    pub name: &'static CStr,
    pub group_size: u32,
}

const ADD: Source = Source {
    spirv: include_bytes!("../shaders/add.spv"),
    ptx: concat!(include_str!("../shaders/add.ptx"), "\0"),
    name: c"add_one",
    group_size: 256,
};

const CHAIN: Source = Source {
    spirv: include_bytes!("../shaders/chain.spv"),
    ptx: concat!(include_str!("../shaders/chain.ptx"), "\0"),
    name: c"chain",
    group_size: 32,
};

/// By [`Kernel::index`].
pub const SOURCES: [Source; 2] = [ADD, CHAIN];

/// The bytes that [`Kernel::Chain`] works on: a word for each thread of one workgroup.
pub const CHAIN_SIZE: usize = 4 * CHAIN.group_size as usize;
const STEPS_PER_ITERATION: u32 = 8;
/// About 55 µs on an H100 or H200, where an iteration takes some 115 cycles at 1.98 GHz.
pub const NARROW_ITERATIONS: usize = 930;
/// About 20 ms there.
pub const LONG_ITERATIONS: usize = 340_000;

/// What a launch does to each word of its range.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    /// Adds 1.
    Add,
    /// Runs a loop of dependent arithmetic.
    Chain { iterations: u32 },
}

impl Kernel {
    pub fn index(self) -> usize {
        match self {
            Self::Add => 0,
            Self::Chain { .. } => 1,
        }
    }

    /// The workgroups for a range of `size` bytes.
    pub fn groups(self, size: usize) -> u32 {
        (size as u32 / 4).div_ceil(SOURCES[self.index()].group_size)
    }

    /// The second argument, for a range of `size` bytes.
    pub fn count(self, size: usize) -> u32 {
        match self {
            Self::Add => size as u32 / 4,
            Self::Chain { iterations } => iterations,
        }
    }

    pub fn run_on_cpu(self, words: &mut [u32]) {
        match self {
            Self::Add => words.iter_mut().for_each(|w| *w = w.wrapping_add(1)),
            Self::Chain { iterations } => {
                let scramble = |w: u32| (w ^ (w >> 15)).wrapping_mul(2_654_435_761).wrapping_add(1);
                for _ in 0..iterations * STEPS_PER_ITERATION {
                    words.iter_mut().for_each(|w| *w = scramble(*w));
                }
            }
        }
    }
}
