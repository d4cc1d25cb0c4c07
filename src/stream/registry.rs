//! All the streams of a context, destroyed ones with work pending included.

use std::ops::{Deref, Range};
use std::sync::Arc;

use vkferry_abi::VKF_MAX_STREAMS;

use super::{EnqueueState, Stream, StreamKind, StreamPoint, TrafficStats, WaitSet};
use crate::error::{Result, contain, failure, out_of_memory};
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crate::sync::{self, JoinHandle, Mutex, RwLock};
use crate::transfer::ContextResources;

const SWEEPS_PER_TURNOVER: usize = 16;

pub struct Streams {
    resources: Arc<ContextResources>,
    list: RwLock<StreamList>,
    idle_internal: Mutex<Vec<Arc<Stream>>>,
}

#[derive(Default)]
struct StreamList {
    entries: Vec<StreamEntry>,
    /// The caller's streams that are not destroyed.
    live: u32,
    created: usize,
    /// Streams made and destroyed since the last sweep.
    changes: usize,
    /// The traffic of streams that are no longer members.
    former_traffic: TrafficStats,
    is_closed: bool,
}

struct StreamEntry {
    stream: Arc<Stream>,
    thread: Option<JoinHandle<()>>,
    has_ended: Arc<AtomicBool>,
}

/// A service stream, lent to one thread.
pub struct InternalStream<'a> {
    streams: &'a Streams,
    stream: Arc<Stream>,
}

impl Streams {
    pub fn new(resources: Arc<ContextResources>) -> Self {
        Self {
            resources,
            list: RwLock::default(),
            idle_internal: Mutex::default(),
        }
    }

    pub fn create(&self, device: usize, kind: StreamKind) -> Result<Arc<Stream>> {
        let mut list = self.list.write();
        if list.is_closed {
            return Err(failure!(
                VKF_ERROR_INVALID_HANDLE,
                "the context was destroyed during the call"
            ));
        }
        list.drop_ended();
        let stream = Stream::new(&self.resources, device, kind, list.created);
        let has_ended = Arc::new(AtomicBool::new(false));
        let mut thread = None;
        if kind == StreamKind::Internal {
            stream.set_name(&format!("library (device {device})"));
        } else {
            if list.live == VKF_MAX_STREAMS {
                return Err(out_of_memory!(
                    "the context has {VKF_MAX_STREAMS} streams, which is the most (VKF_MAX_STREAMS)"
                ));
            }
            let (served, has_ended) = (stream.clone(), has_ended.clone());
            thread = Some(sync::spawn("vkferry-stream", move || {
                let outcome = contain(|| {
                    served.run_thread();
                    Ok(())
                });
                if let Err(error) = outcome {
                    served.resources.health.lose(&error);
                }
                has_ended.store(true, SeqCst);
            })?);
            stream.set_name(&format!("stream {} (device {device})", list.created));
            list.live += 1;
            list.created += 1;
        }
        list.entries.push(StreamEntry {
            stream: stream.clone(),
            thread,
            has_ended,
        });
        Ok(stream)
    }

    pub fn destroy(&self, stream: &Stream) {
        stream.close();
        let mut list = self.list.write();
        list.live -= 1;
        list.drop_ended();
    }

    pub fn internal(&self, device: usize) -> Result<InternalStream<'_>> {
        let mut idle = self.idle_internal.lock();
        let found = idle
            .iter()
            .position(|stream| stream.device == device)
            .map(|at| idle.swap_remove(at));
        drop(idle);
        let stream = found.map_or_else(|| self.create(device, StreamKind::Internal), Ok)?;
        Ok(InternalStream {
            streams: self,
            stream,
        })
    }

    pub fn live_count(&self) -> u32 {
        self.list.read().live
    }

    fn collect_points(
        &self,
        mut number_of: impl FnMut(&Stream, &mut EnqueueState) -> u64,
    ) -> WaitSet {
        let list = self.list.read();
        let points = list
            .entries
            .iter()
            .filter_map(|StreamEntry { stream, .. }| {
                let number = number_of(stream, &mut stream.state.lock());
                (!stream.is_known_done(number)).then(|| StreamPoint::new(stream, number))
            });
        points.collect()
    }

    /// All work enqueued so far.
    pub fn pending_work(&self) -> WaitSet {
        self.collect_points(|_, state| state.backlog.last)
    }

    /// The work of some streams, for a caller who will wait for it.
    pub fn work_to_await(&self, includes: impl Fn(&Stream) -> bool) -> WaitSet {
        self.collect_points(|stream, state| match includes(stream) {
            true => {
                state.mapped_copies = 0;
                state.backlog.last
            }
            false => 0,
        })
    }

    /// Makes every stream look pointers up afresh.
    pub fn forget_lookups(&self) {
        self.list
            .read()
            .entries
            .iter()
            .for_each(|entry| entry.stream.state.lock().cache.clear());
    }

    /// As `forget_lookups`, and gives the work that may touch a byte with one of these keys.
    pub fn users_of(&self, keys: &[Range<u64>]) -> WaitSet {
        self.collect_points(|_, state| {
            state.cache.clear();
            state.backlog.last_use(keys)
        })
    }

    pub fn traffic(&self) -> TrafficStats {
        let list = self.list.read();
        let mut sum = list.former_traffic;
        list.entries
            .iter()
            .for_each(|entry| sum.add(&entry.stream.state.lock().backlog.traffic));
        sum
    }

    /// Waits until no stream has work, also none that callbacks add meanwhile.
    pub fn drain(&self) {
        while let Some(work) = Some(self.pending_work()).filter(|work| !work.is_past()) {
            if work.wait().is_err() {
                let streams: Vec<_> = self
                    .list
                    .read()
                    .entries
                    .iter()
                    .map(|entry| entry.stream.clone())
                    .collect();
                return streams.iter().for_each(|stream| stream.await_callbacks());
            }
        }
    }

    /// Refuses new work, and ends every thread.
    pub fn close(&self) {
        let mut list = self.list.write();
        list.is_closed = true;
        list.entries.iter().for_each(|entry| entry.stream.close());
        let threads: Vec<_> = list
            .entries
            .iter_mut()
            .filter_map(|entry| entry.thread.take())
            .collect();
        drop(list);
        for thread in threads {
            let _ = thread.join();
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        // After a loss, service streams may be left waiting for each other.
        for entry in &self.list.read().entries {
            let backlog = std::mem::take(&mut entry.stream.state.lock().backlog);
            drop(backlog);
        }
    }
}

impl StreamList {
    /// It looks only now and then, so that its cost for each stream stays the same with many.
    fn drop_ended(&mut self) {
        self.changes += 1;
        if self.changes * SWEEPS_PER_TURNOVER < self.entries.len() {
            return;
        }
        self.changes = 0;
        for entry in self
            .entries
            .extract_if(.., |entry| entry.has_ended.load(SeqCst))
        {
            // Its thread is not joined: a callback's thread-local destructors may still call the library.
            self.former_traffic
                .add(&entry.stream.state.lock().backlog.traffic);
        }
    }
}

impl Deref for InternalStream<'_> {
    type Target = Arc<Stream>;

    fn deref(&self) -> &Arc<Stream> {
        &self.stream
    }
}

impl InternalStream<'_> {
    /// Runs what has been enqueued, and waits for it.
    pub fn finish(&self) -> Result<()> {
        let mut state = self.stream.state.lock();
        state.mapped_copies = 0;
        let last = state.backlog.last;
        drop(state);
        self.stream.complete(last)
    }
}

impl Drop for InternalStream<'_> {
    fn drop(&mut self) {
        // Other streams may depend on what a failed call left here, and nobody else would run it.
        if !self.stream.state.lock().backlog.is_empty() {
            let _ = self.finish();
        }
        self.streams.idle_internal.lock().push(self.stream.clone());
    }
}
