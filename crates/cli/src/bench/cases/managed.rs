//! Managed memory, and copies between devices.

use anyhow::{Result, ensure};
use vkferry_client::{self as client, *};

use super::Case;
use super::Target::{AtMost, OverCuda};
use super::transfer::{PINNED_UP, Transfer};
use crate::bench::measure::Effort::Normal;
use crate::bench::measure::{Contender, Round, Sample};
use crate::bench::plan::Plan;
use crate::bench::rig::{Measured, Rig};
use crate::bench::scale::Scale;
use crate::bench::side::Memory;
use crate::bench::{data, host};
use crate::outcome::same_bytes;
use crate::units;

const FEW_RANGES: usize = 100;
const RANGE_SIZE: usize = 256;

pub fn cases(scale: Scale) -> Vec<Case> {
    let ranges = scale.fitting(100_000, 4 * RANGE_SIZE);
    let (size, many) = (units::size(scale.large), units::count(ranges));
    let dense = units::size(ranges * RANGE_SIZE);
    vec![
        Case::new(
            "managed-prefetch",
            format!("{size} managed prefetch, against a pinned upload"),
            OverCuda(0.9),
            prefetch,
        ),
        Case::new(
            "managed-ranges",
            format!(
                "Enqueue a set on managed memory with {many} distinct ranges, against {FEW_RANGES}"
            ),
            AtMost(3.0),
            move |rig| enqueue_among_ranges(rig, ranges),
        ),
        Case::new(
            "managed-bookkeeping",
            format!("Heap for {many} ranges in {size}, against as many in {dense}"),
            AtMost(1.25),
            move |rig| bookkeeping(rig, ranges),
        ),
        Case::new(
            "peer-copy",
            format!("{size} copy between two VkDevices, against a download and then an upload"),
            AtMost(0.9),
            peer_copy,
        ),
    ]
}

fn prefetch(rig: &Rig) -> Result<Measured> {
    rig.need_replicas()?;
    let (context, plan) = (&rig.context, Plan::whole(rig.scale.large));
    let size = plan.span;
    let (managed, stream) = (context.alloc(VKF_MEMORY_MANAGED, size)?, context.stream()?);
    data::fill_value(managed.ptr(), 0, size);
    let ours = Contender::of("vkferry", |checked| {
        stream.acquire_host(&managed, size, VKF_ACCESS_READ_WRITE)?;
        stream.synchronize()?;
        if checked {
            data::fill_pattern(managed.ptr(), size);
        }
        let before = context.stats()?.bytes_migrated;
        let sample = Sample::timed(
            || stream.prefetch(&managed, size, 0),
            || stream.synchronize(),
        )?;
        let moved = context.stats()?.bytes_migrated - before;
        ensure!(
            moved == size as u64,
            "the prefetch moved {moved} of {size} bytes"
        );
        if checked {
            // A copy to device memory reads the replica.
            let device = rig.ours.target(Memory::Device, size)?;
            rig.ours.clear(Memory::Device, device, size)?;
            context.copy(device, &managed, size)?;
            rig.ours.check(Memory::Device, device, &plan)?;
        }
        Ok(sample)
    });
    let upload = Transfer::new(&rig.baseline, PINNED_UP, &plan).map(Transfer::round);
    let upload = Contender::new(rig.baseline.backend.name(), upload);
    Ok(rig.compare(Normal, ours, upload)?.moving(size))
}

/// Managed memory whose stripes are valid on the device and on the host in turn.
struct Striped {
    memory: Buffer,
    stream: Stream,
    stripes: usize,
    stripe_size: usize,
}

impl Striped {
    const STRIPE: u8 = 1;

    /// The replica exists, and there are no stripes yet.
    fn blank(context: &Context, stripes: usize, size: usize) -> Result<Self> {
        let striped = Self {
            memory: context.alloc(VKF_MEMORY_MANAGED, size)?,
            stream: context.stream()?,
            stripes,
            stripe_size: size / stripes / 16 * 16,
        };
        data::fill_value(striped.memory.ptr(), 0, size);
        striped.stream.set(&striped.memory, Self::STRIPE, 16)?;
        striped.stream.synchronize()?;
        Ok(striped)
    }

    fn device_stripes(&self) -> impl Iterator<Item = usize> {
        (0..self.stripes)
            .step_by(2)
            .map(|stripe| stripe * self.stripe_size)
    }

    /// Sets the first `width` bytes of every other stripe, and counts the ranges that this leaves.
    fn paint(&self, context: &Context, width: usize) -> Result<()> {
        for (index, offset) in self.device_stripes().enumerate() {
            self.stream
                .set(self.memory.at(offset), Self::STRIPE, width)?;
            // A long queue would count as bookkeeping.
            if index % 1000 == 0 {
                self.stream.synchronize()?;
            }
        }
        self.stream.synchronize()?;
        let (size, mut offset, mut ranges) = (self.memory.size(), 0, 0);
        while offset < size {
            let ahead = (size - offset).min(2 * self.stripe_size);
            offset += context
                .residency(self.memory.at(offset), ahead)?
                .uniform_size
                .max(1);
            ranges += 1;
        }
        ensure!(
            ranges >= self.stripes,
            "there are {ranges} ranges, not {}",
            self.stripes
        );
        Ok(())
    }

    /// Small sets inside the device's stripes, which move nothing and split no range.
    fn round<'a>(self, calls: usize) -> Round<'a> {
        const SET: usize = 16;
        let (starts, mut rng) = (Vec::from_iter(self.device_stripes()), Rng::new(3));
        let mut anywhere = || rng.pick(&starts) + rng.below(self.stripe_size / SET) * SET;
        let offsets: Vec<_> = (0..calls).map(|_| anywhere()).collect();
        Box::new(move |checked| {
            let (stream, size, value) = (&self.stream, self.memory.size(), 2 + u8::from(checked));
            let set = |&offset| stream.set(self.memory.at(offset), value, SET);
            let sample =
                Sample::timed(|| offsets.iter().try_for_each(set), || stream.synchronize())?;
            if checked {
                let mut expected = vec![0; size];
                let mut paint = |at: usize, size, value| expected[at..][..size].fill(value);
                starts
                    .iter()
                    .for_each(|&at| paint(at, self.stripe_size, Self::STRIPE));
                offsets.iter().for_each(|&at| paint(at, SET, value));
                stream.acquire_host(&self.memory, size, VKF_ACCESS_READ)?;
                stream.synchronize()?;
                same_bytes(data::view(self.memory.ptr(), size), &expected, 0)?;
            }
            Ok(sample.per_call(calls))
        })
    }
}

fn enqueue_among_ranges(rig: &Rig, many: usize) -> Result<Measured> {
    rig.need_replicas()?;
    let contender = |stripes| -> Result<Contender> {
        let striped = Striped::blank(&rig.context, stripes, many * RANGE_SIZE)?;
        striped.paint(&rig.context, striped.stripe_size)?;
        let label = format!("{} ranges", units::count(stripes));
        Ok(Contender::new(
            label,
            Ok(striped.round(rig.scale.count(5000))),
        ))
    };
    rig.compare(Normal, contender(many)?, contender(FEW_RANGES)?)
}

fn bookkeeping(rig: &Rig, ranges: usize) -> Result<Measured> {
    rig.need_replicas()?;
    // Each stays alive, so that no later figure is lowered by its release.
    let growth = |size| -> Result<(Striped, f64)> {
        let striped = Striped::blank(&rig.context, ranges, size)?;
        let before = host::settled_heap()?;
        striped.paint(&rig.context, RANGE_SIZE)?;
        Ok((striped, host::settled_heap()? - before))
    };
    let (dense_size, wide_size) = (ranges * RANGE_SIZE, rig.scale.large);
    let (_warm_up, dense, wide) = (growth(dense_size)?, growth(dense_size)?, growth(wide_size)?);
    let label = |size| format!("in {}", units::size(size));
    let measured = Measured::memory((&label(wide_size), wide.1), (&label(dense_size), dense.1));
    Ok(measured.noting(format!("{:.0} B a range", wide.1 / ranges as f64)))
}

fn peer_copy(rig: &Rig) -> Result<Measured> {
    rig.need_replicas()?;
    let (context, plan) = (rig.new_context(2, None)?, Plan::whole(rig.scale.large));
    let size = plan.span;
    let on_device = |device| context.alloc_on(device, VKF_MEMORY_DEVICE, size);
    let (src, dst, bounce) = (
        on_device(0)?,
        on_device(1)?,
        context.alloc(VKF_MEMORY_HOST, size)?,
    );
    let (first, second) = (context.stream_on(0, 0)?, context.stream_on(1, 0)?);
    let downloaded = context.event()?;
    data::fill_pattern(bounce.ptr(), size);
    context.copy(&src, &bounce, size)?;

    let round = |checked, enqueue: &dyn Fn() -> client::Result| {
        if checked {
            context.set(&dst, 0, size)?;
            data::fill_value(bounce.ptr(), 0, size);
        }
        let sample = Sample::timed(enqueue, || second.synchronize())?;
        if checked {
            data::fill_value(bounce.ptr(), 0, size);
            context.copy(&bounce, &dst, size)?;
            data::check_plan(bounce.ptr(), &plan)?;
        }
        Ok(sample)
    };
    let down_then_up = || {
        first.copy(&bounce, &src, size)?;
        downloaded.record(&first)?;
        second.wait_event(&downloaded)?;
        second.copy(&dst, &bounce, size)
    };
    let direct = Contender::of("one copy", |checked| {
        round(checked, &|| second.copy(&dst, &src, size))
    });
    let in_two = Contender::of("down, then up", |checked| round(checked, &down_then_up));
    Ok(rig.compare(Normal, direct, in_two)?.moving(size))
}
