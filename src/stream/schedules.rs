//! The hand-written synchronisation, under the thread schedules that shuttle explores.
//!
//! Shuttle has no timeouts, so a lost wake-up is a deadlock here. There is no device: all work takes
//! the host route.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Runner, thread};
use vkferry_abi::{VKF_ERROR_DEVICE_LOST, VKF_OK};

use super::*;
use crate::error::invalid;
use crate::memory::{Place, StorageFactory};
use crate::sync::atomic::AtomicBool;
use crate::transfer::shape::{Pattern, Volume};
use crate::transfer::{CopyOp, CopySource, Endpoint};
use crate::workers::Workers;

const SEED: u64 = 7;
const RUNS: usize = 1500;

type Byte = Arc<AtomicU8>;

fn explore(scenario: fn(&Arc<ContextResources>, &Arc<Streams>)) {
    let run = move || {
        let factory = StorageFactory::new(Vec::new(), None, Workers::new(Some(3)));
        let resources = ContextResources::new(factory, Arc::default(), None);
        let streams = Arc::new(Streams::new(resources.clone()));
        scenario(&resources, &streams);
        streams.close();
        resources.factory.workers.close();
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new_from_seed(SEED, RUNS), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(SEED, 3, RUNS), config).run(run);
}

fn place(byte: &Byte) -> Place {
    Place::unpinned(byte.as_ptr() as u64)
}

fn set(byte: &Byte, value: u8) -> CopyOp {
    CopyOp {
        dst: Endpoint::linear(place(byte)),
        src: CopySource::Pattern(Pattern::byte(value)),
        volume: Volume::linear(1),
        cause: None,
    }
}

fn push(stream: &Arc<Stream>, op: &CopyOp) -> StreamPoint {
    let mut guard = stream.enter().unwrap();
    guard.push(op).unwrap();
    guard.record()
}

#[test]
fn waiters_and_the_thread_keep_a_streams_order() {
    explore(|_, streams| {
        let stream = streams.create(0, StreamKind::Blocking).unwrap();
        let [a, b, seen] = [(); 3].map(|()| Byte::default());
        let first = push(&stream, &set(&a, 1));
        let early = thread::spawn(move || first.wait().unwrap());
        let (watched, noted) = (a.clone(), seen.clone());
        let note = move |_| noted.store(watched.load(SeqCst), SeqCst);
        stream.enter().unwrap().push_callback(Box::new(note));
        push(&stream, &CopyOp::copy(place(&b), place(&a), 1));
        stream.enter().unwrap().run_or_push(&set(&a, 2)).unwrap();
        streams.pending_work().wait().unwrap();
        assert_eq!([a, b, seen].map(|byte| byte.load(SeqCst)), [2, 1, 1]);
        early.join().unwrap();
    });
}

#[test]
fn work_starts_with_no_further_call() {
    explore(|_, streams| {
        let stream = streams.create(0, StreamKind::Blocking).unwrap();
        for _ in 0..2 {
            // A wait on the stream would wake its thread, and so hide a wake-up that is missing.
            let (sender, receiver) = shuttle::sync::mpsc::channel();
            stream
                .enter()
                .unwrap()
                .push_callback(Box::new(move |status| sender.send(status).unwrap()));
            assert_eq!(receiver.recv(), Ok(VKF_OK));
        }
    });
}

#[test]
fn work_outlives_its_stream() {
    explore(|_, streams| {
        let [first, second] = [(); 2].map(|()| streams.create(0, StreamKind::Blocking).unwrap());
        let [a, b] = [(); 2].map(|()| Byte::default());
        let written = push(&first, &set(&a, 1));
        streams.destroy(&first);
        second.enter().unwrap().wait_for(&written);
        let copied = push(&second, &CopyOp::copy(place(&b), place(&a), 1));
        assert!(copied.watch(None).unwrap());
        assert_eq!(b.load(SeqCst), 1);
    });
}

#[test]
fn a_stream_can_wait_for_a_service_stream() {
    explore(|_, streams| {
        let stream = streams.create(0, StreamKind::Blocking).unwrap();
        let [a, b] = [(); 2].map(|()| Byte::default());
        let internal = streams.internal(0).unwrap();
        let written = push(&internal, &set(&a, 1));
        stream.enter().unwrap().wait_for(&written);
        push(&stream, &CopyOp::copy(place(&b), place(&a), 1));
        let everything = streams.pending_work();
        let waiter = thread::spawn(move || everything.wait().unwrap());
        internal.finish().unwrap();
        waiter.join().unwrap();
        assert_eq!(b.load(SeqCst), 1);
    });
}

#[test]
fn a_use_that_races_with_a_free_is_refused_or_awaited() {
    explore(|_, streams| {
        let stream = streams.create(0, StreamKind::Blocking).unwrap();
        let (memory, is_live) = (Byte::default(), Arc::new(AtomicBool::new(true)));
        let (op, seen_live) = (set(&memory, 1), is_live.clone());
        let user = thread::spawn(move || {
            let mut guard = stream.enter().unwrap();
            if seen_live.load(SeqCst) {
                guard.push(&op).unwrap();
            }
        });
        is_live.store(false, SeqCst);
        streams.pending_work().wait().unwrap();
        memory.store(2, SeqCst);
        user.join().unwrap();
        streams.drain();
        assert_eq!(memory.load(SeqCst), 2);
    });
}

#[test]
fn nothing_is_touched_once_a_loss_is_reported_and_callbacks_still_run() {
    explore(|resources, streams| {
        let stream = streams.create(0, StreamKind::Blocking).unwrap();
        let (memory, calls) = (Byte::default(), Byte::default());
        let written = push(&stream, &set(&memory, 1));
        let counted = calls.clone();
        stream
            .enter()
            .unwrap()
            .push_callback(Box::new(move |status| {
                assert!([VKF_OK, VKF_ERROR_DEVICE_LOST].contains(&status));
                counted.fetch_add(1, SeqCst);
            }));
        let health = resources.health.clone();
        let failure = thread::spawn(move || drop(health.lose(&invalid!("injected"))));
        match written.watch(None) {
            Ok(_) => assert_eq!(memory.load(SeqCst), 1),
            Err(error) => assert_eq!(error.status(), VKF_ERROR_DEVICE_LOST),
        }
        memory.store(2, SeqCst);
        failure.join().unwrap();
        streams.close();
        assert_eq!([memory, calls].map(|byte| byte.load(SeqCst)), [2, 1]);
    });
}

#[test]
fn two_jobs_share_the_workers_and_each_piece_runs_once() {
    explore(|resources, _| {
        let job = |resources: Arc<ContextResources>| {
            let runs = Arc::new([0; 3].map(AtomicU8::new));
            let counted = runs.clone();
            let run = move |piece: u64| {
                thread::yield_now();
                counted[piece as usize].fetch_add(1, SeqCst);
                Ok(())
            };
            resources.factory.workers.for_each(3, run).unwrap();
            assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
        };
        let shared = resources.clone();
        let other = thread::spawn(move || job(shared));
        job(resources.clone());
        other.join().unwrap();
    });
}
