//! Random programs on simulated devices, which promise only what Vulkan does.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::queue::{MAX_COMMANDS, MAX_IN_FLIGHT, MAX_TOTAL};
use super::*;
use crate::testing::seeded;
use crate::transfer::SCRATCH_ROOM;

const STREAMS: u64 = 5;
const GPU: DeviceQueues = DeviceQueues {
    compute: 4,
    engines: 2,
    has_shaders: true,
    max_job_bytes: MAX_JOB_BYTES,
};
const MAX_JOB_BYTES: u64 = 256 << 20;
const SHORT: Nanos = 2000;

/// A set of a program's operations, by their indices.
type OpSet = u128;

#[derive(Clone, Debug)]
struct TestWork {
    index: usize,
    demand: Demand,
    uses: Option<Vec<MemoryUse>>,
}

impl DeviceWork for TestWork {
    fn demand(&self) -> Demand {
        self.demand
    }

    fn list_uses(&self, uses: &mut Vec<MemoryUse>) -> bool {
        uses.extend(self.uses.iter().flatten().cloned());
        self.uses.is_some()
    }
}

#[derive(Clone, Debug)]
enum TestOp {
    Device(TestWork),
    Host,
    /// For the operation this many before it, if that is on another stream.
    Wait(usize),
}

type TestPlanner = Planner<u64, TestWork, usize>;

fn kernel(time: Nanos) -> TestWork {
    let demand = Demand::new(0, DemandKind::Kernel, time);
    TestWork {
        index: 0,
        demand,
        uses: None,
    }
}

fn work() -> impl Strategy<Value = TestWork> {
    let link = (select(&[Direction::Upload, Direction::Download]), 8..27);
    let kind = prop_oneof![
        3 => Just(DemandKind::Kernel),
        1 => Just(DemandKind::Compute),
        2 => link.prop_map(|(direction, bits)| DemandKind::Link(direction, 1_u64 << bits)),
    ];
    let time = select(&[SHORT, SHORT, SHORT, 60_000, 300_000, MAX_TOTAL / 3]);
    let used = (0..16_u64, 1..4_u64, any::<bool>()).prop_map(|(start, size, writes)| MemoryUse {
        keys: start..start + size,
        writes,
    });
    let uses = proptest::option::weighted(0.7, vec(used, 1..3));
    (0..8, kind, time, 0..24, uses).prop_map(|(device, kind, time, special, uses)| {
        let demand = Demand {
            starts_on_host: special == 0,
            ends_on_host: special == 1,
            is_alone: special == 2,
            bytes: if special % 3 == 0 {
                MAX_JOB_BYTES / 2
            } else {
                0
            },
            scratch: if special > 16 { SCRATCH_ROOM / 2 } else { 0 },
            ..Demand::new(usize::from(device == 0), kind, time)
        };
        TestWork {
            index: 0,
            demand,
            uses,
        }
    })
}

fn program() -> impl Strategy<Value = Vec<(u64, TestOp, Boundary)>> {
    let op = prop_oneof![
        12 => work().prop_map(TestOp::Device),
        1 => Just(TestOp::Host),
        3 => (1..8_usize).prop_map(TestOp::Wait),
    ];
    let boundary = prop_oneof![
        6 => Just(Boundary::None),
        1 => select(&[Boundary::ForStream, Boundary::ForHost]),
    ];
    vec((0..STREAMS, op, boundary), 1..OpSet::BITS as usize)
}

fn devices() -> impl Strategy<Value = [DeviceQueues; 2]> {
    let device = (1..5_usize, 0..3_usize, any::<bool>());
    proptest::array::uniform2(
        device.prop_map(|(compute, engines, has_shaders)| DeviceQueues {
            compute,
            engines,
            has_shaders,
            ..GPU
        }),
    )
}

/// What the contract says of one operation.
struct Expected {
    stream: u64,
    number: u64,
    /// The work that must be done for its stream to be done up to it.
    covers: OpSet,
    /// The work that must be done before it starts.
    follows: OpSet,
    work: Option<TestWork>,
}

/// A submission that a simulated queue has.
struct Submitted {
    waits: Vec<SubmissionId>,
    signals: bool,
    ops: OpSet,
    /// What is certain to be done when it is.
    implies: OpSet,
}

#[derive(Default)]
struct TestQueue {
    device: usize,
    is_engine: bool,
    submitted: Vec<Submitted>,
    done: usize,
}

struct Simulation {
    planner: TestPlanner,
    queues: Vec<TestQueue>,
    ops: Vec<Expected>,
    running: Vec<usize>,
    /// The work that the planner has been told is done.
    done: OpSet,
    /// The work that is not done before the planner is told.
    by_host: OpSet,
    reported: [u64; STREAMS as usize],
    now: Nanos,
}

impl Simulation {
    fn new(devices: &[DeviceQueues]) -> Self {
        let queues = devices.iter().enumerate().flat_map(|(device, queues)| {
            (0..queues.compute + queues.engines).map(move |index| TestQueue {
                device,
                is_engine: index >= queues.compute,
                ..TestQueue::default()
            })
        });
        Self {
            planner: Planner::new(devices.iter().copied()),
            queues: queues.collect(),
            ops: Vec::new(),
            running: Vec::new(),
            done: 0,
            by_host: 0,
            reported: Default::default(),
            now: 0,
        }
    }

    fn add_stream(&mut self, id: u64) {
        self.planner.add_stream(id, &id, self.reported[id as usize]);
    }

    fn enqueue(&mut self, stream: u64, op: TestOp, boundary: Boundary) {
        let index = self.ops.len();
        let earlier = self.ops.iter().rfind(|op| op.stream == stream);
        let (number, before) = earlier.map_or((1, 0), |op| (op.number + 1, op.covers));
        let (mut covers, mut follows, mut work) = (before | 1 << index, before, None);
        let action = match op {
            TestOp::Device(new) => {
                follows &= !self.may_overlap(stream, &new);
                self.by_host |= OpSet::from(new.demand.ends_on_host) << index;
                Action::Device(work.insert(TestWork { index, ..new }).clone())
            }
            TestOp::Host => {
                self.by_host |= 1 << index;
                Action::Host(index)
            }
            TestOp::Wait(back) => {
                covers = before;
                match self.ops.get(index.wrapping_sub(back)) {
                    Some(other) if other.stream != stream => {
                        covers |= other.covers;
                        let (stream, number) = (other.stream, other.number);
                        self.add_stream(stream);
                        Action::Wait { stream, number }
                    }
                    _ => Action::Nothing,
                }
            }
        };
        self.add_stream(stream);
        self.planner.push(
            stream,
            Step {
                action,
                number,
                boundary,
            },
        );
        self.ops.push(Expected {
            stream,
            number,
            covers,
            follows,
            work,
        });
    }

    /// The latest work of a stream, as far back as it is known not to conflict with `new`.
    fn may_overlap(&self, stream: u64, new: &TestWork) -> OpSet {
        let is_apart = |work: &&TestWork| {
            let both = work.uses.as_ref().zip(new.uses.as_ref());
            both.is_some_and(|(old, new)| {
                old.iter().all(|old| {
                    let shares =
                        |new: &MemoryUse| new.keys.clone().any(|key| old.keys.contains(&key));
                    !new.iter()
                        .any(|new| (old.writes || new.writes) && shares(new))
                })
            })
        };
        let latest = self.ops.iter().rev().filter(|op| op.stream == stream);
        let apart = latest.map_while(|op| op.work.as_ref().filter(is_apart));
        apart.fold(0, |set, work| set | 1 << work.index)
    }

    fn plan(&mut self, is_polled: bool) {
        let plan = self.planner.plan(self.now, is_polled);
        for (_, _, index) in plan.host_work {
            assert_eq!(
                self.ops[index].follows & !self.done,
                0,
                "host work starts early"
            );
            self.running.push(index);
        }
        for submission in plan.submissions {
            assert!(submission.signals || is_polled, "nobody would see it done");
            self.submit(submission);
        }
    }

    fn retire(&mut self) {
        self.planner.retire(|&stream, number| {
            let is_it = |op: &&Expected| (op.stream, op.number) == (stream, number);
            let covers = self.ops.iter().find(is_it).unwrap().covers;
            assert_eq!(covers & !self.done, 0, "a stream is reported done early");
            self.reported[stream as usize] = number;
        });
    }

    fn submit(
        &mut self,
        Submission {
            id,
            waits,
            works,
            signals,
        }: Submission<TestWork>,
    ) {
        let queue = &self.queues[id.queue];
        assert_eq!(id.number as usize, queue.submitted.len() + 1);
        assert!(queue.submitted.len() - queue.done < MAX_IN_FLIGHT);
        let mut implies = self.done | queue.submitted.last().map_or(0, |last| last.implies);
        for wait in &waits {
            let other = &self.queues[wait.queue];
            let awaited = other.submitted.get(wait.number as usize - 1);
            let awaited = awaited.expect("a queue waits for work that is not submitted");
            assert!(awaited.signals && other.device == queue.device);
            implies |= awaited.implies;
        }
        let sum =
            |part: fn(&Demand) -> u64| works.iter().map(|w| part(&w.work.demand)).sum::<u64>();
        assert!((1..=MAX_COMMANDS).contains(&works.len()) && works[0].needs_barrier);
        assert!(sum(|demand| demand.time) <= MAX_TOTAL);
        assert!(sum(|demand| demand.bytes) <= MAX_JOB_BYTES);
        assert!(sum(|demand| demand.scratch) <= SCRATCH_ROOM);
        let mut ops = 0;
        for planned in &works {
            let TestWork { index, demand, .. } = planned.work;
            assert_eq!(demand.device, queue.device);
            assert!(!queue.is_engine || matches!(demand.kind, DemandKind::Link(..)));
            assert!(!demand.is_alone || works.len() == 1);
            if planned.needs_barrier {
                implies |= ops;
            }
            let certain = match demand.starts_on_host {
                true => self.done,
                false => self.done | (implies & !self.by_host),
            };
            assert_eq!(
                self.ops[index].follows & !certain,
                0,
                "operation {index} may start early"
            );
            ops |= 1 << index;
        }
        let (waits, implies) = (waits.to_vec(), implies | ops);
        self.queues[id.queue].submitted.push(Submitted {
            waits,
            signals,
            ops,
            implies,
        });
    }

    /// Completes one of the submissions and host works that can be, if there is any.
    fn complete_one(&mut self, choice: usize) -> bool {
        let is_done = |id: &SubmissionId| self.queues[id.queue].done as u64 >= id.number;
        let can_complete = |queue: &TestQueue| {
            let next = queue.submitted.get(queue.done);
            next.is_some_and(|next| next.waits.iter().all(is_done))
        };
        let queues: Vec<_> = (0..self.queues.len())
            .filter(|&index| can_complete(&self.queues[index]))
            .collect();
        let Some(choice) = choice.checked_rem(queues.len() + self.running.len()) else {
            return false;
        };
        if let Some(&index) = queues.get(choice) {
            let queue = &mut self.queues[index];
            self.done |= queue.submitted[queue.done].ops;
            queue.done += 1;
            self.planner.complete(index, self.now);
        } else {
            let index = self.running.swap_remove(choice - queues.len());
            self.done |= 1 << index;
            self.planner.finish_host(self.ops[index].stream);
        }
        true
    }

    /// Plans until a plan takes no step, as a pass does.
    fn pass(&mut self, is_polled: bool) {
        let pending = |planner: &TestPlanner| {
            (0..STREAMS)
                .map(|id| planner.pending(id).count())
                .sum::<usize>()
        };
        loop {
            let before = pending(&self.planner);
            self.retire();
            self.plan(is_polled);
            if pending(&self.planner) == before {
                return;
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]
    #[test]
    fn every_plan_keeps_order_and_limits_and_all_work_gets_done(
        devices in devices(), program in program(), choices in vec(any::<u8>(), 64), pace in 1..40_u8
    ) {
        let mut simulation = Simulation::new(&devices);
        let mut choices = choices.into_iter().cycle();
        let mut choose = || choices.next().unwrap();
        for (stream, op, boundary) in program {
            simulation.enqueue(stream, op, boundary);
            if choose() % pace == 0 {
                simulation.now += u64::from(choose()) * 1000;
                for _ in 0..choose() % 4 {
                    simulation.complete_one(choose().into());
                }
                simulation.pass(choose() % 2 == 0);
            }
        }
        simulation.pass(false);
        while simulation.complete_one(choose().into()) {
            simulation.pass(choose() % 2 == 0);
        }
        for op in &simulation.ops {
            prop_assert!(simulation.reported[op.stream as usize] >= op.number, "a stream is stuck");
        }
        prop_assert!(simulation.planner.is_empty());
    }

    /// Streams that never run out of work keep every queue full.
    #[test]
    fn no_stream_starves(devices in devices(), busy in vec(work(), 1..12), mut late in work()) {
        let mut planner = TestPlanner::new(devices.into_iter());
        let (late_id, mut in_flight) = (busy.len() as u64, VecDeque::new());
        late.index = 1;
        let (mut numbers, mut completed) = (1.., 0);
        for turn in 0.. {
            for (id, work) in (0..).zip(&busy) {
                while planner.pending(id).count() < 2 * MAX_COMMANDS {
                    push(&mut planner, id, numbers.next().unwrap(), work.clone());
                }
            }
            if turn == 4 {
                push(&mut planner, late_id, 1, late.clone());
            }
            let submissions = planner.plan(turn * SHORT, false).submissions;
            if submissions.iter().flat_map(|s| &s.works).any(|planned| planned.work.index == 1) {
                break;
            }
            in_flight.extend(submissions.iter().map(|submission| submission.id.queue));
            planner.complete(in_flight.pop_front().unwrap(), turn * SHORT);
            planner.retire(|_, _| {});
            completed += 1;
            prop_assert!(completed < 8 * MAX_IN_FLIGHT, "the late stream gets no turn");
        }
    }
}

fn push(planner: &mut TestPlanner, id: u64, number: u64, work: TestWork) {
    planner.add_stream(id, &id, number - 1);
    let (action, boundary) = (Action::Device(work), Boundary::None);
    planner.push(
        id,
        Step {
            action,
            number,
            boundary,
        },
    );
}

/// The first plan for these works, as each submission's queue and the sizes of its waves.
fn first_plan(works: impl IntoIterator<Item = (u64, TestWork)>) -> Vec<(usize, Vec<usize>)> {
    let mut planner = TestPlanner::new([GPU].into_iter());
    for (number, (id, work)) in (1..).zip(works) {
        push(&mut planner, id, number, work);
    }
    let shape = |submission: &Submission<TestWork>| {
        let waves = submission.works.chunk_by(|_, next| !next.needs_barrier);
        (submission.id.queue, waves.map(<[_]>::len).collect())
    };
    planner
        .plan(0, false)
        .submissions
        .iter()
        .map(shape)
        .collect()
}

#[test]
fn streams_share_their_barriers() {
    let works = [0, 0, 0, 1, 1, 2].map(|id| (id, kernel(SHORT)));
    assert_eq!(first_plan(works), [(0, vec![3, 2, 1])]);
}

#[test]
fn a_streams_work_overlaps_until_it_conflicts() {
    let on = |keys, writes| {
        let uses = Some(vec![MemoryUse { keys, writes }]);
        (
            0,
            TestWork {
                uses,
                ..kernel(SHORT)
            },
        )
    };
    let works = [
        on(0..4, true),
        on(4..8, false),
        on(6..9, false),
        on(3..4, false),
        (0, kernel(SHORT)),
    ];
    assert_eq!(first_plan(works), [(0, vec![3, 1, 1])]);
}

#[test]
fn no_queue_waits_for_a_long_kernel() {
    let download = |time| {
        let demand = Demand::new(0, DemandKind::Link(Direction::Download, 1 << 26), SHORT);
        first_plan([
            (0, kernel(time)),
            (
                0,
                TestWork {
                    demand,
                    ..kernel(0)
                },
            ),
        ])
    };
    assert_eq!(download(SHORT), [(0, vec![1]), (5, vec![1])]);
    assert_eq!(download(300_000), [(1, vec![1])]);
}

#[test]
fn large_copies_by_shader_do_not_overlap() {
    let upload = |start| TestWork {
        index: 0,
        demand: Demand::new(0, DemandKind::Link(Direction::Upload, 1 << 23), SHORT),
        uses: Some(vec![MemoryUse {
            keys: start..start + 1,
            writes: true,
        }]),
    };
    let works = [kernel(SHORT), upload(0), upload(1)].map(|work| (0, work));
    assert_eq!(first_plan(works), [(0, vec![1, 1, 1])]);
}

#[test]
fn short_work_keeps_clear_of_a_long_kernel() {
    let works = [(0, kernel(20_000_000)), (1, kernel(SHORT))];
    assert_eq!(first_plan(works), [(0, vec![1]), (1, vec![1])]);
}
