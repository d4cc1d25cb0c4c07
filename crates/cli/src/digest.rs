//! The kernel that the self-test and the replayed time frame launch, and its answer on the CPU.

use vkferry_client::{
    Kernel, Ptr, Result, Stream, VKF_ACCESS_OVERWRITE, VKF_ACCESS_READ, bytes_of, range,
};

pub const SPIRV: &[u8] = include_bytes!("shaders/digest.spv");
pub const PTX: &str = concat!(include_str!("shaders/digest.ptx"), "\0");
pub const GROUP_SIZE: u32 = 256;

/// Mixes every `stride`th word of `source` into one of the `count` words of `result`.
#[derive(Clone, Copy)]
pub struct Digest {
    pub source: Ptr,
    pub result: Ptr,
    pub count: u32,
    pub stride: u32,
}

impl Digest {
    pub fn groups(&self) -> u32 {
        self.count.div_ceil(GROUP_SIZE)
    }

    pub fn result_size(&self) -> usize {
        self.count as usize * 4
    }

    pub fn source_size(&self) -> usize {
        self.result_size() * self.stride as usize
    }

    pub fn launch(&self, stream: &Stream, kernel: &Kernel) -> Result {
        let arguments = [0, 0, 0, 0, self.count, self.stride];
        let ranges = [
            range(self.source, self.source_size(), VKF_ACCESS_READ, 0),
            range(self.result, self.result_size(), VKF_ACCESS_OVERWRITE, 8),
        ];
        stream.launch(kernel, [self.groups(), 1, 1], bytes_of(&arguments), &ranges)
    }

    /// What the kernel makes of these source bytes.
    pub fn expected(&self, source: &[u8]) -> Vec<u8> {
        let words = source.as_chunks::<4>().0.iter();
        let sampled = words.step_by(self.stride as usize).zip(0..self.count);
        let mixed = sampled.map(|(word, index)| {
            u32::from_ne_bytes(*word)
                .wrapping_mul(2_654_435_761)
                .wrapping_add(index)
        });
        mixed.flat_map(u32::to_ne_bytes).collect()
    }
}
