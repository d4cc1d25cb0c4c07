//! A program's calls on vkferry.

use vkferry_client::{self as client, *};

use crate::bench::kernels::{SOURCES, Source};
use crate::bench::program::{Buffers, Call, Op, Program};

/// The objects that a program uses. They are new, so the library has learned nothing about them
/// from another row.
pub struct FerryProgram<'a> {
    context: &'a Context,
    buffers: Buffers,
    streams: Vec<Stream>,
    events: Vec<Event>,
    kernels: Vec<Kernel>,
}

impl<'a> FerryProgram<'a> {
    pub fn new(context: &'a Context, program: &Program, buffers: Buffers) -> Result<Self> {
        let flags = if program.only_ranges {
            VKF_KERNEL_ONLY_RANGES
        } else {
            0
        };
        let kernel = |source: &Source| {
            let builder = Kernel::builder(source.spirv).name(&source.name.to_string_lossy());
            builder.flags(flags).build(context)
        };
        let stream = |_| context.stream_on(0, VKF_STREAM_NON_BLOCKING);
        Ok(Self {
            context,
            buffers,
            streams: (0..program.streams).map(stream).collect::<Result<_>>()?,
            events: (0..program.events)
                .map(|_| context.event())
                .collect::<Result<_>>()?,
            kernels: SOURCES.iter().map(kernel).collect::<Result<_>>()?,
        })
    }

    pub fn make(&self, call: Call) -> Result {
        let (stream, buffers) = (&self.streams[call.stream], self.buffers);
        match call.op {
            Op::Copy(copy) => {
                let (dst, src) = buffers.ends(copy);
                stream.copy(dst, src, copy.range.size)
            }
            Op::BlockingCopy(copy) => {
                let (dst, src) = buffers.ends(copy);
                self.context.copy(dst, src, copy.range.size)
            }
            Op::Set(range, value) => stream.set(buffers.at(range), value, range.size),
            Op::Launch(kernel, range) => stream.launch(
                &self.kernels[kernel.index()],
                [kernel.groups(range.size), 1, 1],
                bytes_of(&[0, 0, kernel.count(range.size)]),
                &[client::range(
                    buffers.at(range),
                    range.size,
                    VKF_ACCESS_READ_WRITE,
                    0,
                )],
            ),
            Op::Record(event) => self.events[event].record(stream),
            Op::WaitEvent(event) => stream.wait_event(&self.events[event]),
            Op::Callback(offset) => stream.callback(move |status| {
                // After a failure the buffers may be gone.
                if status == VKF_OK {
                    buffers.consume(offset);
                }
            }),
            Op::Synchronize => stream.synchronize(),
        }
    }
}
