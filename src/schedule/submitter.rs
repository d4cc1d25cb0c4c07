//! Recording and submitting what the planner has planned, and finding out when it is done.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::planner::{DeviceQueues, DeviceWork, PlannedWork, Submission, SubmissionId};
use super::work::Work;
use crate::error::Result;
use crate::transfer::demand::{Direction, Nanos};
use crate::transfer::{CommandBatch, ContextResources, DeviceResources, Lease};
use crate::vulkan::{QueueKind, SyncPoint, Timestamp};

/// A batch is used again only after a signal, so every so many submissions have one.
const MAX_UNSIGNALLED_RUN: usize = 15;
/// A queue signals once it has had no submission for this long. Only that is certain to be seen.
const SIGNAL_DELAY: Nanos = 1_000_000;
/// About what two timestamps add to the time between them, in nanoseconds.
const TIMING_COST: i64 = 5000;
/// How many submissions of a queue may wait for `release` while there is more urgent work.
const MAX_UNRELEASED: usize = 32;

/// A context's submissions, from their plan until they are done.
pub struct Submitter {
    resources: Arc<ContextResources>,
    /// Those that wait for a batch, in order.
    planned: VecDeque<Submission<Work>>,
    /// In the planner's order: those of the first device, then those of the second.
    queues: Vec<SubmittedQueue>,
}

/// The submissions of one queue that the device may still be using, oldest first.
struct SubmittedQueue {
    device: usize,
    /// Among the queues of its device.
    index: usize,
    in_flight: VecDeque<InFlight>,
    /// Those that are done and not yet released. To Vulkan, one that has only set its flag is
    /// pending until a later signal is seen.
    unconfirmed: VecDeque<(SyncPoint, Vec<PlannedWork<Work>>)>,
    /// How many submissions there have been since the last signal.
    unsignalled: usize,
    last_submitted: Nanos,
}

/// A submission that a queue has.
struct InFlight {
    number: u64,
    sync_point: SyncPoint,
    works: Vec<PlannedWork<Work>>,
    /// `None` for native commands.
    batch: Option<Lease<CommandBatch>>,
    samples: Vec<TimeSample>,
    submitted: Nanos,
}

/// A launch that is being timed.
struct TimeSample {
    /// Among its submission's works.
    index: usize,
    /// Without them, the host's time for the whole submission stands in.
    stamps: Option<[Timestamp; 2]>,
}

impl Submitter {
    pub fn new(resources: Arc<ContextResources>) -> Self {
        let mut submitter = Self {
            resources,
            planned: VecDeque::new(),
            queues: Vec::new(),
        };
        let queues_of = |(device, queues): (usize, DeviceQueues)| {
            (0..queues.compute + queues.engines).map(move |index| SubmittedQueue {
                device,
                index,
                in_flight: VecDeque::new(),
                unconfirmed: VecDeque::new(),
                unsignalled: 0,
                last_submitted: 0,
            })
        };
        submitter.queues = submitter
            .devices()
            .enumerate()
            .flat_map(queues_of)
            .collect();
        submitter
    }

    /// What the planner must know of the devices.
    pub fn devices(&self) -> impl Iterator<Item = DeviceQueues> {
        self.resources.devices.iter().map(|on_device| {
            let (compute, engines) = on_device.device.queue_counts();
            DeviceQueues {
                compute,
                engines,
                has_shaders: on_device.has_shaders(),
                max_job_bytes: on_device.device.adapter.traits.max_job_bytes,
            }
        })
    }

    /// Whether anything is not known to be done, or not yet released.
    pub fn is_busy(&self) -> bool {
        let has_work =
            |queue: &SubmittedQueue| !queue.in_flight.is_empty() || !queue.unconfirmed.is_empty();
        !self.planned.is_empty() || self.queues.iter().any(has_work)
    }

    /// All work that is not known to be done.
    pub fn works(&self) -> impl Iterator<Item = &PlannedWork<Work>> {
        let in_flight = self.queues.iter().flat_map(|queue| &queue.in_flight);
        let planned = self.planned.iter().flat_map(|submission| &submission.works);
        in_flight
            .flat_map(|submission| &submission.works)
            .chain(planned)
    }

    /// The submission in flight that has a stream's earliest work, unless that comes after `until`.
    pub fn next_to_finish(&self, stream: u64, until: u64) -> Option<SyncPoint> {
        let in_flight = self.queues.iter().flat_map(|queue| &queue.in_flight);
        let with_number = in_flight.filter_map(|submission| {
            let work = submission.works.iter().find(|work| work.stream == stream)?;
            Some((work.number, &submission.sync_point))
        });
        let earliest = with_number.min_by_key(|&(number, _)| number);
        let (number, sync_point) = earliest?;
        (number <= until).then(|| sync_point.clone())
    }

    /// Submits these after those of earlier plans, as far as there are batches, and tells whether
    /// that was all. The caller has an `Activity`.
    pub fn submit(&mut self, submissions: Vec<Submission<Work>>, now: Nanos) -> Result<bool> {
        self.planned.extend(submissions);
        while let Some(next) = self.planned.front() {
            let queue = &self.queues[next.id.queue];
            let on_device = &self.resources.devices[queue.device];
            let waits: SmallVec<[_; 2]> =
                next.waits.iter().filter_map(|&id| self.find(id)).collect();
            let (sync_point, batch, samples, signals) = match &next.works[0].work {
                Work::Native(native) => {
                    // SAFETY: the commands are ended and for a compute queue, and stay in flight
                    // or in `planned` until they are done or the device is idle.
                    let submitted = unsafe {
                        on_device
                            .device
                            .submit(queue.index, &native.commands, &waits, true)
                    };
                    (submitted?, None, Vec::new(), true)
                }
                _ => {
                    let Some(mut batch) = on_device.try_begin_batch(queue.index)? else {
                        return on_device.device.signal_all().map(|()| false);
                    };
                    // SAFETY: the planner keeps to each demand, and the work is kept as above.
                    let samples = unsafe { record(&next.works, on_device, &mut batch, now) };
                    let signals = next.signals
                        || queue.unsignalled >= MAX_UNSIGNALLED_RUN
                        || !batch.commands.has_only_dispatches();
                    (
                        on_device.submit(&mut batch, &waits, signals)?,
                        Some(batch),
                        samples,
                        signals,
                    )
                }
            };
            drop(waits);
            let Submission { id, works, .. } = self.planned.pop_front().expect("it was just seen");
            let queue = &mut self.queues[id.queue];
            queue.last_submitted = now;
            queue.unsignalled = if signals { 0 } else { queue.unsignalled + 1 };
            queue.in_flight.push_back(InFlight {
                number: id.number,
                sync_point,
                works,
                batch,
                samples,
                submitted: now,
            });
            if !signals && self.planned.is_empty() {
                // The caller has nothing to do until this is done, and is likely to go on alike.
                on_device.try_begin_batch(queue.index)?;
            }
        }
        Ok(true)
    }

    /// The sync point of a submission, unless that is done.
    fn find(&self, id: SubmissionId) -> Option<&SyncPoint> {
        let mut in_flight = self.queues[id.queue].in_flight.iter();
        let submission = in_flight.find(|submission| submission.number == id.number)?;
        Some(&submission.sync_point)
    }

    /// Asks the devices how far they have come, and calls `complete` with the queue of each
    /// submission that is done. The caller has an `Activity`.
    pub fn poll(&mut self, now: Nanos, mut complete: impl FnMut(usize)) -> Result<()> {
        for (index, queue) in self.queues.iter_mut().enumerate() {
            if queue.unsignalled > 0 && now > queue.last_submitted + SIGNAL_DELAY {
                self.resources.devices[queue.device].device.signal_all()?;
                queue.unsignalled = 0;
            }
            while queue.in_flight.front().is_some_and(InFlight::is_done)
                && let Some(mut done) = queue.in_flight.pop_front()
            {
                done.batch.iter_mut().for_each(|batch| batch.read_back());
                let sampled = done.add_samples(now);
                queue.unconfirmed.push_back((done.sync_point, done.works));
                sampled?;
                complete(index);
            }
        }
        Ok(())
    }

    /// Drops the work that is done. That takes time, so if `is_hurried` it lets some collect.
    pub fn release(&mut self, is_hurried: bool) {
        let kept = if is_hurried { MAX_UNRELEASED } else { 0 };
        for queue in &mut self.queues {
            let is_done = match queue.unsignalled {
                0 => SyncPoint::is_done,
                _ => SyncPoint::is_known_done,
            };
            while queue.unconfirmed.len() > kept
                && is_done(&queue.unconfirmed[0].0)
                && let Some((_, works)) = queue.unconfirmed.pop_front()
            {
                works
                    .into_iter()
                    .for_each(|done| done.work.recycle(&self.resources));
            }
        }
    }

    /// Drops all work, once the devices are idle.
    pub fn clear(&mut self) {
        self.planned.clear();
        for queue in &mut self.queues {
            queue.in_flight.clear();
            queue.unconfirmed.clear();
        }
    }
}

impl InFlight {
    fn is_done(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.is_flag_set()) || self.sync_point.is_done()
    }

    fn add_samples(&self, now: Nanos) -> Result<()> {
        for sample in &self.samples {
            let time = match &sample.stamps {
                Some([start, end]) => (end.nanoseconds_since(start)? - TIMING_COST).max(0) as Nanos,
                None => now - self.submitted,
            };
            if let Work::Launch(launch) = &self.works[sample.index].work {
                launch.add_sample(time);
            }
        }
        Ok(())
    }
}

/// Records the works of a submission, and times the launches that are due for it.
///
/// # Safety
/// As for `Work::record`. The samples are kept as long as the works.
unsafe fn record(
    works: &[PlannedWork<Work>],
    on_device: &DeviceResources,
    batch: &mut CommandBatch,
    now: Nanos,
) -> Vec<TimeSample> {
    let mut samples = Vec::new();
    for (index, planned) in works.iter().enumerate() {
        let is_timed = matches!(&planned.work, Work::Launch(launch) if launch.claim_sample(now));
        let new_stamp = || Timestamp::new(&on_device.device).ok();
        let stamps = is_timed
            .then(|| Some([new_stamp()?, new_stamp()?]))
            .flatten();
        // Without the barrier, a timed launch would be over before its first timestamp.
        if planned.needs_barrier || stamps.is_some() {
            batch.commands.barrier();
        }
        // SAFETY: by this function's contract.
        unsafe {
            stamps
                .iter()
                .for_each(|[start, _]| batch.commands.timestamp(start));
            planned.work.record(on_device, batch);
            stamps
                .iter()
                .for_each(|[_, end]| batch.commands.timestamp(end));
        }
        samples.extend(is_timed.then_some(TimeSample { index, stamps }));
    }
    samples
}

/// Submits work by itself and waits for it, so that it has a time of its own in a trace. Streams
/// are spread over the compute queues by their ids.
///
/// # Safety
/// All that the work must follow is done. After a failure, it is kept until the device is idle.
pub unsafe fn run_alone(resources: &ContextResources, work: &Work, stream: u64) -> Result<()> {
    let demand = work.demand();
    let on_device = &resources.devices[demand.device];
    let device = &on_device.device;
    let queue = match demand.kind.large_copy() {
        Some(Direction::Upload) => device.queue_for(QueueKind::Upload),
        Some(Direction::Download) => device.queue_for(QueueKind::Download),
        None => stream as usize % device.queue_counts().0,
    };
    if let Work::Native(native) = work {
        // SAFETY: the commands are ended and for a compute queue, and the caller keeps them.
        return unsafe { device.submit(queue, &native.commands, &[], true) }?.wait();
    }
    let mut batch = on_device.begin_batch(queue)?;
    let _activity = resources.health.begin()?;
    // SAFETY: the batch is new, and the caller keeps the work.
    unsafe { work.record(on_device, &mut batch) };
    on_device.submit(&mut batch, &[], true)?.wait()?;
    batch.read_back();
    Ok(())
}
