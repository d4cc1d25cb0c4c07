//! All the streams of a context, destroyed ones with work pending included.

use std::ops::{Deref, Range};
use std::sync::Arc;

use vkferry_abi::VKF_MAX_STREAMS;

use super::{Frontier, Intake, Point, Role, Stream, Traffic};
use crate::error::{Result, contain, failure, out_of_memory};
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crate::sync::{self, JoinHandle, Mutex, RwLock};
use crate::transfer::Resources;

const SWEEPS_PER_TURNOVER: usize = 16;

pub struct Streams {
    resources: Arc<Resources>,
    list: RwLock<List>,
    idle_services: Mutex<Vec<Arc<Stream>>>,
}

#[derive(Default)]
struct List {
    members: Vec<Member>,
    /// The caller's streams that are not destroyed.
    live: u32,
    created: usize,
    /// Streams made and destroyed since the last sweep.
    changes: usize,
    /// The traffic of streams that are no longer members.
    former: Traffic,
    is_closed: bool,
}

struct Member {
    stream: Arc<Stream>,
    thread: Option<JoinHandle<()>>,
    has_ended: Arc<AtomicBool>,
}

/// A service stream, lent to one thread.
pub struct Service<'a> {
    streams: &'a Streams,
    stream: Arc<Stream>,
}

impl Streams {
    pub fn new(resources: Arc<Resources>) -> Self {
        Self {
            resources,
            list: RwLock::default(),
            idle_services: Mutex::default(),
        }
    }

    pub fn create(&self, device: usize, role: Role) -> Result<Arc<Stream>> {
        let mut list = self.list.write();
        if list.is_closed {
            return Err(failure!(
                VKF_ERROR_INVALID_HANDLE,
                "the context was destroyed during the call"
            ));
        }
        list.drop_ended();
        let stream = Stream::new(&self.resources, device, role, list.created);
        let has_ended = Arc::new(AtomicBool::new(false));
        let mut thread = None;
        if role == Role::Service {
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
                    served.serve();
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
        list.members.push(Member {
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

    pub fn service(&self, device: usize) -> Result<Service<'_>> {
        let mut idle = self.idle_services.lock();
        let found = idle
            .iter()
            .position(|stream| stream.device == device)
            .map(|at| idle.swap_remove(at));
        drop(idle);
        let stream = found.map_or_else(|| self.create(device, Role::Service), Ok)?;
        Ok(Service {
            streams: self,
            stream,
        })
    }

    pub fn live_count(&self) -> u32 {
        self.list.read().live
    }

    fn survey(&self, mut number_of: impl FnMut(&Stream, &mut Intake) -> u64) -> Frontier {
        let list = self.list.read();
        let points = list.members.iter().filter_map(|Member { stream, .. }| {
            let number = number_of(stream, &mut stream.intake.lock());
            (!stream.is_known_done(number)).then(|| Point::new(stream, number))
        });
        points.collect()
    }

    /// All work enqueued so far.
    pub fn frontier(&self) -> Frontier {
        self.survey(|_, intake| intake.backlog.last)
    }

    /// The work of some streams, for a caller who will wait for it.
    pub fn frontier_to_await(&self, includes: impl Fn(&Stream) -> bool) -> Frontier {
        self.survey(|stream, intake| match includes(stream) {
            true => {
                intake.mapped_copies = 0;
                intake.backlog.last
            }
            false => 0,
        })
    }

    /// Makes every stream look pointers up afresh.
    pub fn forget_lookups(&self) {
        self.list
            .read()
            .members
            .iter()
            .for_each(|member| member.stream.intake.lock().cache.clear());
    }

    /// As `forget_lookups`, and gives the work that may touch a byte with one of these keys.
    pub fn users_of(&self, keys: &[Range<u64>]) -> Frontier {
        self.survey(|_, intake| {
            intake.cache.clear();
            intake.backlog.last_use(keys)
        })
    }

    pub fn traffic(&self) -> Traffic {
        let list = self.list.read();
        let mut sum = list.former;
        list.members
            .iter()
            .for_each(|member| sum.add(&member.stream.intake.lock().backlog.traffic));
        sum
    }

    /// Waits until no stream has work, also none that callbacks add meanwhile.
    pub fn drain(&self) {
        while let Some(work) = Some(self.frontier()).filter(|work| !work.is_past()) {
            if work.wait().is_err() {
                let streams: Vec<_> = self
                    .list
                    .read()
                    .members
                    .iter()
                    .map(|member| member.stream.clone())
                    .collect();
                return streams.iter().for_each(|stream| stream.await_callbacks());
            }
        }
    }

    /// Refuses new work, and ends every thread.
    pub fn close(&self) {
        let mut list = self.list.write();
        list.is_closed = true;
        list.members.iter().for_each(|member| member.stream.close());
        let threads: Vec<_> = list
            .members
            .iter_mut()
            .filter_map(|member| member.thread.take())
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
        for member in &self.list.read().members {
            let backlog = std::mem::take(&mut member.stream.intake.lock().backlog);
            drop(backlog);
        }
    }
}

impl List {
    /// It looks only now and then, so that its cost for each stream stays the same with many.
    fn drop_ended(&mut self) {
        self.changes += 1;
        if self.changes * SWEEPS_PER_TURNOVER < self.members.len() {
            return;
        }
        self.changes = 0;
        for member in self
            .members
            .extract_if(.., |member| member.has_ended.load(SeqCst))
        {
            // Its thread is not joined: a callback's thread-local destructors may still call the library.
            self.former
                .add(&member.stream.intake.lock().backlog.traffic);
        }
    }
}

impl Deref for Service<'_> {
    type Target = Arc<Stream>;

    fn deref(&self) -> &Arc<Stream> {
        &self.stream
    }
}

impl Service<'_> {
    /// Runs what has been enqueued, and waits for it.
    pub fn finish(&self) -> Result<()> {
        let mut intake = self.stream.intake.lock();
        intake.mapped_copies = 0;
        let last = intake.backlog.last;
        drop(intake);
        self.stream.complete(last)
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        // Other streams may depend on what a failed call left here, and nobody else would run it.
        if !self.stream.intake.lock().backlog.is_empty() {
            let _ = self.finish();
        }
        self.streams.idle_services.lock().push(self.stream.clone());
    }
}
