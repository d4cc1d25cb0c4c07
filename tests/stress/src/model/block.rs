//! A piece of memory, and what it should hold.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use vkferry_client::*;

use super::DEVICES;

/// The kinds whose copies never wait.
pub const STREAM_ORDERED_KINDS: [u32; 5] = [
    VKF_MEMORY_DEVICE,
    VKF_MEMORY_HOST,
    VKF_MEMORY_UPLOAD,
    VKF_MEMORY_MANAGED,
    VKF_MEMORY_REGISTERED,
];
const REMEMBERED_WRITES: usize = 6;

/// What a report says of a block.
#[derive(Clone, Default)]
pub struct History {
    kind: u32,
    /// Each is an operation, its worker's stream, and the bytes.
    writes: VecDeque<(&'static str, usize, Range<usize>)>,
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kind {}, last written by {:?}", self.kind, self.writes)
    }
}

#[derive(Default)]
pub struct Block {
    pub ptr: Ptr,
    pub kind: u32,
    /// The contents once all work enqueued so far is done.
    pub expected: Vec<u8>,
    /// The worker's stream that comes after every use so far.
    pub last_stream: Option<usize>,
    /// Whether uses on different streams are the worker's to order.
    pub needs_events: bool,
    pub is_reached_by: [bool; DEVICES],
    pub history: History,
    /// Registered and pageable memory is on the heap, where it shares pages with its neighbours.
    _storage: Vec<u8>,
}

impl Block {
    /// A block of random bytes on the stream's device. Its next use must come after `stream`.
    pub fn new(
        context: &Context,
        stream: &Stream,
        kind: u32,
        size: usize,
        rng: &mut Rng,
    ) -> Result<Self> {
        let expected = seeded_bytes(rng.next_u64(), size);
        let is_own = matches!(kind, VKF_MEMORY_REGISTERED | VKF_MEMORY_PAGEABLE);
        let mut storage = vec![0; if is_own { size } else { 0 }];
        let alignment = rng.pick(&[0, 0, 4, 64, 4096]);
        let ptr = match rng.below(2) {
            _ if is_own => Ptr::of_mut(&mut storage),
            0 => context.alloc_raw(stream.device()?, kind, size, alignment, 0)?,
            _ => stream.alloc_with(kind, size, alignment, 0)?,
        };
        match kind {
            VKF_MEMORY_DEVICE => stream
                .write(ptr, &expected)
                .inspect_err(|_| _ = stream.free(ptr))?,
            _ => ptr.write(&expected),
        }
        if kind == VKF_MEMORY_REGISTERED {
            context.register_raw(ptr, size, 0)?;
        }
        // Asking for a managed address would keep its replica from ever being evicted.
        let is_managed = kind == VKF_MEMORY_MANAGED;
        let reaches =
            |device| is_managed || context.device_address(device as i32, ptr, size).is_ok();
        Ok(Self {
            ptr,
            kind,
            expected,
            last_stream: None,
            needs_events: !is_managed,
            is_reached_by: std::array::from_fn(reaches),
            history: History {
                kind,
                writes: VecDeque::new(),
            },
            _storage: storage,
        })
    }

    pub fn size(&self) -> usize {
        self.expected.len()
    }

    /// Notes a write that was enqueued, and gives the model's bytes to change.
    pub fn written(&mut self, by: &'static str, stream: usize, bytes: Range<usize>) -> &mut [u8] {
        if self.history.writes.len() == REMEMBERED_WRITES {
            self.history.writes.pop_front();
        }
        self.history.writes.push_back((by, stream, bytes.clone()));
        &mut self.expected[bytes]
    }
}
