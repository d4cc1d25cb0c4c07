//! The kinds of work that the pipeline rows do.

use super::builder::Builder;
use crate::bench::kernels::Kernel::{Add, Chain};
use crate::bench::kernels::{CHAIN_SIZE, LONG_ITERATIONS, NARROW_ITERATIONS};
use crate::bench::program::Op::{self, Launch, Record, Synchronize, WaitEvent};
use crate::bench::program::{Call, Program};
use crate::bench::scale::Scale;
use crate::bench::side::Memory::{self, Pageable, Pinned};
use crate::units::{self, KIB, MIB};

/// The range of a small launch.
const SMALL: usize = 4 * KIB;

/// A program, and the words for it.
pub struct Workload {
    pub work: String,
    pub program: Program,
}

/// Makes workloads. Its methods take the full counts and sizes, and shrink them to the machine.
#[derive(Clone, Copy)]
pub struct Workloads(pub Scale);

fn on_streams(count: usize) -> String {
    match count {
        1 => "on one stream".into(),
        _ => format!("on {count} streams"),
    }
}

impl Workloads {
    /// The count, as a number and as text.
    fn count(self, full: usize) -> (usize, String) {
        let count = self.0.kernel_work(full).max(2);
        (count, units::count(count))
    }

    /// The size, as a number and as text.
    fn size(self, full: usize) -> (usize, String) {
        let size = full.min(self.0.large / 32);
        (size, units::size(size))
    }

    fn build(self, work: String, write: impl FnOnce(&mut Builder)) -> Workload {
        let mut builder = Builder::new(self.0.large / 8);
        write(&mut builder);
        let program = builder.program;
        Workload { work, program }
    }

    pub fn launches_on_one_range(self, count: usize) -> Workload {
        let (count, many) = self.count(count);
        self.build(format!("{many} small launches on one range"), |b| {
            let range = b.device_range(SMALL);
            (0..count).for_each(|_| b.call(0, Launch(Add, range)));
            b.synchronize_all();
        })
    }

    pub fn launches_on_separate_ranges(self, count: usize, only_ranges: bool) -> Workload {
        let (count, many) = self.count(count);
        let with = if only_ranges { "with" } else { "without" };
        let work =
            format!("{many} small launches on separate ranges, {with} VKF_KERNEL_ONLY_RANGES");
        self.build(work, |b| {
            b.program.only_ranges = only_ranges;
            for _ in 0..count {
                let range = b.device_range(SMALL);
                b.call(0, Launch(Add, range));
            }
            b.synchronize_all();
        })
    }

    /// A launch on each stream, perhaps with a read of its result, and then a wait for each.
    pub fn round_trips(self, count: usize, streams: usize, read: Option<Memory>) -> Workload {
        let (count, many) = self.count(count);
        let reading = match read {
            None => "",
            Some(Pageable) => "read 4 B into pageable memory, ",
            Some(_) => "read 4 B, ",
        };
        let place = match streams {
            1 => String::new(),
            _ => format!(" on each of {streams} streams"),
        };
        self.build(
            format!("{many} × (small launch, {reading}wait){place}"),
            |b| {
                let ranges = Vec::from_iter((0..streams).map(|_| b.device_range(SMALL)));
                for _ in 0..count {
                    for (stream, &range) in ranges.iter().enumerate() {
                        b.call(stream, Launch(Add, range));
                        if let Some(memory) = read {
                            b.enqueue_download(stream, memory, range.part(0, 4));
                        }
                    }
                    b.synchronize_all();
                }
            },
        )
    }

    /// The steps of an iterative solver, whose host reads a residual after each.
    pub fn set_kernels_read(self, count: usize) -> Workload {
        let ((count, many), (size, bytes)) = (self.count(count), self.size(4 * MIB));
        let work = format!("{many} × (set, 5 kernels on {bytes}, read 4 B, wait)");
        self.build(work, |b| {
            let range = b.device_range(size);
            for step in 0..count {
                b.call(0, Op::Set(range, step as u8));
                (0..5).for_each(|_| b.call(0, Launch(Add, range)));
                b.enqueue_download(0, Pinned, range.part(size - 4, 4));
                b.call(0, Synchronize);
            }
        })
    }

    pub fn uploads_between_launches(self, count: usize) -> Workload {
        const UPLOAD: usize = 256;
        let (count, many) = self.count(count);
        self.build(format!("{many} × ({UPLOAD} B up, small launch)"), |b| {
            let range = b.device_range(SMALL);
            for step in 0..count {
                b.enqueue_upload(0, range.part(step * UPLOAD % SMALL, UPLOAD));
                b.call(0, Launch(Add, range));
            }
            b.synchronize_all();
        })
    }

    /// The streams take the `count` buffers in turn.
    pub fn up_kernel_down(self, count: usize, size: usize, streams: usize) -> Workload {
        let ((count, many), (size, bytes)) = (self.count(count), self.size(size));
        let place = on_streams(streams);
        self.build(
            format!("{many} × (up, kernel, down) of {bytes}, {place}"),
            |b| {
                let ranges = Vec::from_iter((0..streams).map(|_| b.device_range(size)));
                for (stream, &range) in ranges.iter().enumerate().cycle().take(count) {
                    b.enqueue_upload(stream, range);
                    b.call(stream, Launch(Add, range));
                    b.enqueue_download(stream, Pinned, range);
                }
                b.synchronize_all();
            },
        )
    }

    /// One stream uploads, one launches and one downloads, through a few device buffers.
    pub fn linked_streams(self, count: usize, size: usize) -> Workload {
        const BUFFERS: usize = 4;
        let ((count, many), (size, bytes)) = (self.count(count), self.size(size));
        let work = format!("{many} × {bytes} through three streams linked by events");
        self.build(work, |b| {
            let [up, compute, down] = [0, 1, 2];
            let buffers =
                [(); BUFFERS].map(|()| (b.device_range(size), [(); 3].map(|()| b.event())));
            for step in 0..count {
                let (range, [uploaded, computed, downloaded]) = buffers[step % BUFFERS];
                if step >= BUFFERS {
                    b.call(up, WaitEvent(downloaded));
                }
                b.enqueue_upload(up, range);
                b.call(up, Record(uploaded));
                b.call(compute, WaitEvent(uploaded));
                b.call(compute, Launch(Add, range));
                b.call(compute, Record(computed));
                b.call(down, WaitEvent(computed));
                b.enqueue_download(down, Pinned, range);
                b.call(down, Record(downloaded));
            }
            b.synchronize_all();
        })
    }

    pub fn alternating_launches(self, count: usize) -> Workload {
        let (count, many) = self.count(count);
        let work = format!("{many} small launches that alternate between two streams, by events");
        self.build(work, |b| {
            let (range, done) = (b.device_range(SMALL), [b.event(), b.event()]);
            for step in 0..count {
                let stream = step % 2;
                if step > 0 {
                    b.call(stream, WaitEvent(done[1 - stream]));
                }
                b.call(stream, Launch(Add, range));
                b.call(stream, Record(done[stream]));
            }
            b.synchronize_all();
        })
    }

    /// Each stream goes through `lengths`, multiples of a narrow kernel, from a start of its own.
    pub fn narrow_kernels(self, count: usize, streams: usize, lengths: &[f64]) -> Workload {
        let (count, many) = self.count(count);
        let narrow = self.0.kernel_work(NARROW_ITERATIONS) as f64;
        let mixed = if lengths.len() > 1 {
            " of mixed lengths"
        } else {
            ""
        };
        let work = format!("{many} narrow kernels{mixed} on each of {streams} streams");
        self.build(work, |b| {
            let ranges = Vec::from_iter((0..streams).map(|_| b.device_range(CHAIN_SIZE)));
            for step in 0..count {
                for (stream, &range) in ranges.iter().enumerate() {
                    let iterations = (narrow * lengths[(stream + step) % lengths.len()]) as u32;
                    b.call(stream, Launch(Chain { iterations }, range));
                }
            }
            b.synchronize_all();
        })
    }

    /// Each thread has a stream, on which it processes one collision event after another.
    pub fn threads(self, threads: usize, count: usize, with_callback: bool) -> Workload {
        let (count, many) = self.count(count);
        let callback = if with_callback { "callback, " } else { "" };
        let work = format!(
            "{threads} threads × {many} × (200 KiB up, 20 kernels, 40 KiB down, {callback}wait)"
        );
        self.build(work, |b| {
            for stream in 0..threads {
                b.start_thread();
                let range = b.device_range(200 * KIB);
                for _ in 0..count {
                    b.enqueue_upload(stream, range);
                    (0..20).for_each(|_| b.call(stream, Launch(Add, range)));
                    let result = b.enqueue_download(stream, Pinned, range.part(0, 40 * KIB));
                    if with_callback {
                        b.call(stream, Op::Callback(result));
                    }
                    b.call(stream, Synchronize);
                }
            }
        })
    }

    pub fn downloads_beside_long_kernel(self, streams: usize) -> Workload {
        let iterations = self.0.kernel_work(LONG_ITERATIONS) as u32;
        let work =
            format!("64 KiB down and a wait on each of {streams} streams, beside a long kernel");
        self.build(work, |b| {
            let op = Launch(Chain { iterations }, b.device_range(CHAIN_SIZE));
            b.program.background = Some(Call { stream: 0, op });
            for stream in 1..=streams {
                let range = b.device_range(64 * KIB);
                b.enqueue_download(stream, Pinned, range);
                b.call(stream, Synchronize);
            }
        })
    }

    pub fn blocking_copies(self, count: usize, size: usize) -> Workload {
        let ((count, many), (size, bytes)) = (self.count(count), self.size(size));
        let work = format!("{many} × vkf_mem_copy of {bytes} of pageable memory, up and down");
        self.build(work, |b| {
            let range = b.device_range(size);
            for _ in 0..count {
                let copies = [b.upload(Pageable, range), b.download(0, Pageable, range)];
                for copy in copies {
                    b.call(0, Op::BlockingCopy(copy));
                }
            }
        })
    }
}
