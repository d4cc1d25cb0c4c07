//! Time and memory at ten times the usual counts of allocations, registrations and streams.

use std::time::Instant;

use anyhow::Result;
use vkferry_client::{
    Buffer, Context, Mapping, Ptr, Registration, Stream, VKF_MEMORY_DEVICE, VKF_MEMORY_HOST,
};

use super::{Case, Target};
use crate::bench::measure::{Contender, Effort, Sample};
use crate::bench::plan::Plan;
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::bench::{data, host};
use crate::units::{self, KIB};

/// Tenfold, and a fifth more for the noise of one run.
const ABOUT_TENFOLD: Target = Target::AtMost(12.0);
/// What is copied with each object.
const USE: usize = 64;
/// Far enough apart that no two registrations share a page or can be merged.
const REGISTRATION_STRIDE: usize = 64 * KIB;

#[derive(Clone, Copy, PartialEq)]
enum Object {
    Allocation,
    Registration,
    Stream,
}

enum Made {
    Allocation(Buffer),
    Registration(Registration),
    Stream(Stream),
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let kinds = [
        ("allocations", Object::Allocation, 10_000),
        ("registrations", Object::Registration, 100),
        ("streams", Object::Stream, 36),
    ];
    let rows = |(name, object, usual): (&str, Object, usize)| {
        let usual = scale.count(usual);
        let counts = format!(
            "{} {name}, against {}",
            units::count(10 * usual),
            units::count(usual)
        );
        [
            Case::new(
                format!("tenfold-{name}"),
                format!("Make, use and release {counts}"),
                ABOUT_TENFOLD,
                move |rig| time(rig, object, usual),
            ),
            Case::new(
                format!("tenfold-{name}-memory"),
                format!("Heap and staging for {counts}"),
                ABOUT_TENFOLD,
                move |rig| memory(rig, object, usual),
            ),
        ]
    };
    kinds.into_iter().flat_map(rows).collect()
}

/// What the objects are used with: each carries its own few bytes from `source` to `target`.
struct Workshop<'a> {
    context: &'a Context,
    object: Object,
    count: usize,
    stream: Stream,
    source: Buffer,
    device: Buffer,
    target: Buffer,
    /// Holds what is registered.
    pages: Mapping,
}

impl<'a> Workshop<'a> {
    fn new(context: &'a Context, object: Object, count: usize) -> Result<Self> {
        let size = count * USE;
        let registrations = if object == Object::Registration {
            count
        } else {
            0
        };
        let workshop = Self {
            context,
            object,
            count,
            stream: context.stream()?,
            source: context.alloc(VKF_MEMORY_HOST, size)?,
            device: context.alloc(VKF_MEMORY_DEVICE, size)?,
            target: context.alloc(VKF_MEMORY_HOST, size)?,
            pages: Mapping::anonymous((registrations + 1) * REGISTRATION_STRIDE)?,
        };
        data::fill_pattern(workshop.source.ptr(), size);
        for index in 0..registrations {
            workshop.page(index).write(data::pattern(index * USE, USE));
        }
        Ok(workshop)
    }

    fn page(&self, index: usize) -> Ptr {
        self.pages.at(index * REGISTRATION_STRIDE)
    }

    fn make(&self, index: usize) -> Result<Made> {
        Ok(match self.object {
            Object::Allocation => Made::Allocation(self.context.alloc(VKF_MEMORY_DEVICE, KIB)?),
            Object::Registration => {
                Made::Registration(self.context.register(self.page(index), 4 * KIB, 0)?)
            }
            Object::Stream => Made::Stream(self.context.stream()?),
        })
    }

    /// The stream, the source and the device memory that an object's bytes take.
    fn way<'b>(&'b self, index: usize, made: &'b Made) -> (&'b Stream, Ptr, Ptr) {
        let (source, device) = (self.source.at(index * USE), self.device.at(index * USE));
        match made {
            Made::Allocation(block) => (&self.stream, source, block.ptr()),
            Made::Registration(registration) => (&self.stream, registration.ptr(), device),
            Made::Stream(stream) => (stream, source, device),
        }
    }

    /// Makes and uses them all, calls `while_live`, and releases them.
    fn run<T>(&self, checked: bool, while_live: impl FnOnce() -> Result<T>) -> Result<T> {
        let size = self.count * USE;
        if checked {
            self.context.set(&self.device, 0, size)?;
            data::fill_value(self.target.ptr(), 0, size);
        }
        let objects = (0..self.count).map(|index| self.make(index));
        let objects = objects.collect::<Result<Vec<_>>>()?;
        let ways = || {
            objects
                .iter()
                .enumerate()
                .map(|(index, made)| self.way(index, made))
        };
        // All uploads come first, or the row would time a barrier for each object.
        for (stream, source, device) in ways() {
            stream.copy(device, source, USE)?;
        }
        for (index, (stream, _, device)) in ways().enumerate() {
            stream.copy(self.target.at(index * USE), device, USE)?;
        }
        self.context.synchronize()?;
        let result = while_live()?;
        drop(objects);
        if checked {
            data::check_plan(self.target.ptr(), &Plan::whole(size))?;
        }
        Ok(result)
    }
}

fn time(rig: &Rig, object: Object, usual: usize) -> Result<Measured> {
    let contender = |count| -> Result<Contender> {
        let workshop = Workshop::new(&rig.context, object, count)?;
        Ok(Contender::of(units::count(count), move |checked| {
            let start = Instant::now();
            workshop.run(checked, || Ok(()))?;
            Ok(Sample::of(start.elapsed().as_secs_f64()))
        }))
    };
    // A driver can take a millisecond for each import.
    let effort = match object {
        Object::Registration => Effort::Rounds(3),
        _ => Effort::Brief,
    };
    rig.compare(effort, contender(10 * usual)?, contender(usual)?)
}

fn memory(rig: &Rig, object: Object, usual: usize) -> Result<Measured> {
    // A new context has no caches that would hide growth.
    let growth = |count| {
        let context = rig.new_context(1, None)?;
        let workshop = Workshop::new(&context, object, count)?;
        let held = || Ok(host::settled_heap()? + context.stats()?.staging_reserved as f64);
        let before: f64 = held()?;
        anyhow::Ok(workshop.run(true, held)? - before)
    };
    let (few, many) = (growth(usual)?, growth(10 * usual)?);
    Ok(Measured::memory(
        (&units::count(10 * usual), many),
        (&units::count(usual), few),
    ))
}
