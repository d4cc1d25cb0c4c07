//! What a `VkfEvent` stands for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use vkferry_abi::VKF_DEVICE_TIMESTAMPS;

use super::queue::WaitUntil;
use super::{Context, StreamHandle};
use crate::error::{Result, invalid, unsupported};
use crate::stream::{StreamPoint, forbid_in_callback};
use crate::sync::Mutex;
use crate::transfer::Work;
use crate::vulkan::Timestamp;

pub struct Event {
    context: Arc<Context>,
    is_timed: bool,
    latest: Mutex<Option<EventRecord>>,
}

#[derive(Clone)]
struct EventRecord {
    point: StreamPoint,
    stamp: Option<Arc<Timestamp>>,
}

impl Event {
    pub fn new(context: &Arc<Context>, is_timed: bool) -> Result<Self> {
        context.resources.check()?;
        Ok(Self {
            context: context.clone(),
            is_timed,
            latest: Mutex::default(),
        })
    }

    fn latest(&self) -> Option<EventRecord> {
        self.latest.lock().clone()
    }

    fn check_context(&self, other: &Context) -> Result<()> {
        match self.context.id == other.id {
            true => Ok(()),
            false => Err(invalid!("the event belongs to another context")),
        }
    }

    pub fn record(&self, queue: &StreamHandle) -> Result<()> {
        self.check_context(&queue.context)?;
        let stamp = self
            .is_timed
            .then(|| self.context.unless_lost(|| self.new_stamp(queue)))
            .transpose()?;
        let mut guard = queue.stream.enter()?;
        if let Some(stamp) = &stamp {
            guard.push_work(Work::Timestamp(stamp.clone()));
        }
        *self.latest.lock() = Some(EventRecord {
            point: guard.record(),
            stamp,
        });
        self.context.leave(guard, WaitUntil::No)
    }

    fn new_stamp(&self, queue: &StreamHandle) -> Result<Arc<Timestamp>> {
        let on_device = &self.context.resources.devices[queue.device()];
        if !on_device.device.has(VKF_DEVICE_TIMESTAMPS) {
            return Err(unsupported!(
                "{} has no timestamps, which VKF_EVENT_TIMING needs",
                on_device.device.adapter.name
            ));
        }
        on_device.reserve_commands()?;
        Ok(Arc::new(Timestamp::new(&on_device.device)?))
    }

    /// Makes the stream's later work wait for the latest record.
    pub fn order_before(&self, queue: &StreamHandle) -> Result<()> {
        self.check_context(&queue.context)?;
        let latest = self.latest();
        let mut guard = queue.stream.enter()?;
        latest
            .iter()
            .for_each(|record| guard.wait_for(&record.point));
        self.context.leave(guard, WaitUntil::No)
    }

    pub fn is_done(&self) -> Result<bool> {
        self.context.resources.check()?;
        self.latest()
            .map_or(Ok(true), |record| record.point.query())
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        if timeout == Some(Duration::ZERO) {
            return self.is_done();
        }
        forbid_in_callback("waiting for an event")?;
        self.context.resources.check()?;
        match (
            self.latest(),
            timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
        ) {
            (None, _) => Ok(true),
            (Some(record), None) => record.point.wait().map(|()| true),
            (Some(record), deadline) => record.point.watch(deadline),
        }
    }

    /// `None` while either record is pending.
    pub fn nanoseconds_since(&self, start: &Self) -> Result<Option<i64>> {
        self.check_context(&start.context)?;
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
        self.context.unless_lost(|| {
            are_done
                .then(|| end.1.nanoseconds_since(&start.1))
                .transpose()
        })
    }
}
