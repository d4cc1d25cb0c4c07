//! Events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Stream, StreamPoint, WaitUntil, forbid_in_callback};
use crate::error::{Result, invalid};
use crate::invariants::Rank;
use crate::schedule::Work;
use crate::sync::Mutex;
use crate::transfer::ContextResources;
use crate::vulkan::Timestamp;

/// What a `VkfEvent` stands for: a name for the point at which it was last recorded.
pub struct Event {
    resources: Arc<ContextResources>,
    is_timed: bool,
    latest: Mutex<Option<EventRecord>>,
}

/// One record of an event. A timed event has a timestamp that is taken just before the point.
#[derive(Clone)]
struct EventRecord {
    point: StreamPoint,
    stamp: Option<Arc<Timestamp>>,
}

impl Event {
    pub fn new(resources: &Arc<ContextResources>, is_timed: bool) -> Result<Self> {
        resources.check()?;
        Ok(Self {
            resources: resources.clone(),
            is_timed,
            latest: Mutex::new(Rank::Event, None),
        })
    }

    fn latest(&self) -> Option<EventRecord> {
        self.latest.lock().clone()
    }

    fn check_context(&self, other: &Arc<ContextResources>) -> Result<()> {
        match Arc::ptr_eq(&self.resources, other) {
            true => Ok(()),
            false => Err(invalid!("the event belongs to another context")),
        }
    }

    pub fn record(&self, stream: &Arc<Stream>) -> Result<()> {
        self.check_context(&stream.resources)?;
        let stamp = self
            .is_timed
            .then(|| self.resources.unless_lost(|| self.new_stamp(stream)))
            .transpose()?;
        let mut guard = stream.enter()?;
        if let Some(stamp) = &stamp {
            guard.push_work(Work::Timestamp(stamp.clone()));
        }
        *self.latest.lock() = Some(EventRecord {
            point: guard.record(),
            stamp,
        });
        guard.end_call(WaitUntil::Enqueued)
    }

    fn new_stamp(&self, stream: &Arc<Stream>) -> Result<Arc<Timestamp>> {
        let on_device = &self.resources.devices[stream.device];
        let stamp = Timestamp::new(&on_device.device)?;
        on_device.reserve_commands()?;
        Ok(Arc::new(stamp))
    }

    /// Makes the stream's later work wait for the latest record.
    pub fn make_stream_wait(&self, stream: &Arc<Stream>) -> Result<()> {
        self.check_context(&stream.resources)?;
        let latest = self.latest();
        if let Some(EventRecord { point, .. }) = &latest
            && point.stream.id != stream.id
        {
            point
                .stream
                .state
                .lock()
                .backlog
                .note_awaited_by_stream(point.number);
        }
        let mut guard = stream.enter()?;
        latest
            .iter()
            .for_each(|record| guard.wait_for(&record.point));
        guard.end_call(WaitUntil::Enqueued)
    }

    pub fn is_done(&self) -> Result<bool> {
        self.resources.check()?;
        self.latest()
            .map_or(Ok(true), |record| record.point.query())
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        if timeout == Some(Duration::ZERO) {
            return self.is_done();
        }
        forbid_in_callback("waiting for an event")?;
        self.resources.check()?;
        match (
            self.latest(),
            timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
        ) {
            (None, _) => Ok(true),
            (Some(record), None) => record.point.wait().map(|()| true),
            (Some(record), deadline) => record.point.wait_passively(deadline),
        }
    }

    /// `None` while either record is pending.
    pub fn nanoseconds_since(&self, start: &Self) -> Result<Option<i64>> {
        self.check_context(&start.resources)?;
        let timed_record = |event: &Self, name: &str| match event.latest() {
            _ if !event.is_timed => Err(invalid!(
                "the {name} event was made without VKF_EVENT_TIMING"
            )),
            Some(EventRecord {
                point,
                stamp: Some(stamp),
            }) => Ok((point, stamp)),
            _ => Err(invalid!("the {name} event has never been recorded")),
        };
        let (start, end) = (timed_record(start, "start")?, timed_record(self, "end")?);
        if start.1.device() != end.1.device() {
            return Err(invalid!(
                "the events were recorded on devices {} and {}, whose clocks differ",
                start.1.device(),
                end.1.device()
            ));
        }
        let are_done = start.0.query()? && end.0.query()?;
        self.resources.unless_lost(|| {
            are_done
                .then(|| end.1.nanoseconds_since(&start.1))
                .transpose()
        })
    }
}
