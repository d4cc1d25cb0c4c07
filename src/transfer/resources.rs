//! What a context's streams share to run their work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use vkferry_abi::*;

use super::batch::{CommandBatch, SCRATCH_SIZE};
use super::copy_op::CopyOp;
use super::cpu;
use super::gather_table::SpareTables;
use super::lease::{Lease, LeasePool, LeaseReservation};
use super::mapped::MappedReader;
use super::pipelines::Shaders;
use super::route::Route;
use crate::error::{Error, Result, contain};
use crate::health::Health;
use crate::invariants::Rank;
use crate::memory::{Storage, StorageFactory};
use crate::os::thread::Uncancellable;
use crate::sync::{self, Mutex, OnceCell};
use crate::trace::Trace;
use crate::vulkan::{Device, SyncPoint};

pub(crate) const BOUNCE_SIZE: u64 = 4 << 20;
// Together, these keep a device's staging memory at or below 224 MiB.
const MAX_BATCHES: usize = 64;
const MAX_BOUNCE_BUFFERS: usize = 48;

/// What all streams of a context share. The lower layers, which cannot import `Context`, use this.
pub struct ContextResources {
    pub factory: Arc<StorageFactory>,
    pub health: Arc<Health>,
    pub trace: Option<Arc<Trace>>,
    pub devices: Vec<DeviceResources>,
    pub spare_tables: SpareTables,
    /// Whether `prepare_shaders` may still begin. It is held while that runs.
    may_prepare: Mutex<bool>,
    /// Whether, since a loss, every activity has ended and every device is idle.
    has_quiesced: Mutex<bool>,
}

/// What a context's streams share to run work on one device. Most is made when first needed.
pub struct DeviceResources {
    pub device: Arc<Device>,
    mapped_reader: MappedReader,
    pub(super) bounce_buffers: Arc<LeasePool<Storage>>,
    compute_batches: Arc<LeasePool<CommandBatch>>,
    engine_batches: Arc<LeasePool<CommandBatch>>,
    /// What `reserve_commands` has made.
    reserved: OnceCell<Vec<LeaseReservation>>,
    shaders: OnceCell<Shaders>,
}

impl ContextResources {
    pub fn new(
        factory: StorageFactory,
        health: Arc<Health>,
        trace: Option<Arc<Trace>>,
    ) -> Arc<Self> {
        let factory = Arc::new(factory);
        Arc::new(Self {
            devices: factory
                .devices
                .iter()
                .map(|device| DeviceResources::new(&factory, device, &health))
                .collect(),
            factory,
            health,
            trace,
            spare_tables: SpareTables::new(),
            may_prepare: Mutex::new(Rank::ShaderPreparation, true),
            has_quiesced: Mutex::new(Rank::LossReport, false),
        })
    }

    /// Has a worker compile the library's shaders, which the first copy would otherwise wait for.
    pub fn prepare_shaders(self: &Arc<Self>) {
        let needs_shaders = |on_device: &DeviceResources| {
            on_device.has_shaders() && !on_device.device.is_copied_by_cpu()
        };
        if !self.devices.iter().any(needs_shaders) {
            return;
        }
        let resources = Arc::downgrade(self);
        // After a failure, the first copy tries again and reports it.
        self.factory.workers.start(move || {
            let Some(resources) = resources.upgrade() else {
                return Ok(());
            };
            let mut devices =
                (resources.devices.iter()).filter(|on_device| needs_shaders(on_device));
            let may_prepare = resources.may_prepare.lock();
            if !*may_prepare {
                return Ok(());
            }
            let _activity = resources.health.begin()?;
            devices.try_for_each(DeviceResources::compile_shaders)
        });
    }

    /// Waits for `prepare_shaders`, or keeps it from beginning. The driver's compiler may have exit
    /// handlers.
    pub fn end_preparation(&self, deadline: Instant) {
        if let Some(mut may_prepare) = sync::retry_until(deadline, || self.may_prepare.try_lock()) {
            *may_prepare = false;
        }
    }

    /// Reports a loss, but only once no thread or device touches the caller's memory any more.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.health.is_lost() {
            true => Err(self.report_loss()),
            false => Ok(()),
        }
    }

    /// Runs a call that asks the driver for something. If that reveals a loss, it is reported as
    /// by `check`. A call that unwinds may leave records half changed, and so loses the context.
    #[inline]
    pub fn unless_lost<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let outcome = contain(|| Ok(call())).unwrap_or_else(|fault| Err(self.health.lose(&fault)));
        outcome.or_else(|error| self.check().and(Err(error)))
    }

    #[cold]
    fn report_loss(&self) -> Error {
        let _uncancellable = Uncancellable::new();
        if self.health.is_halted() {
            // An activity may never end now, so only the first report waits, and not for long.
            if self
                .has_quiesced
                .try_lock()
                .is_some_and(|mut has| !std::mem::replace(&mut *has, true))
            {
                self.health
                    .await_activities_until(Instant::now() + Duration::from_secs(1));
            }
        } else {
            let mut has_quiesced = self.has_quiesced.lock();
            if !std::mem::replace(&mut *has_quiesced, true) {
                self.health.await_activities();
                self.await_idle();
            }
        }
        self.health.loss()
    }

    pub fn await_idle(&self) {
        self.devices
            .iter()
            .for_each(|on_device| on_device.device.await_idle());
    }

    /// The route by which `run_immediately` can do an op, if there is one.
    pub fn immediate_route_for(&self, op: &CopyOp) -> Option<Route> {
        let reader = op
            .device()
            .map(|device| &self.devices[device].mapped_reader);
        op.immediate_route(reader.map_or(0, MappedReader::max_read))
    }

    /// Does an op on this thread, by its immediate route.
    pub fn run_immediately(&self, op: &CopyOp, route: Route) {
        match (route, op.device()) {
            (Route::Mapped, Some(device)) if op.reads_a_device() => {
                self.devices[device].mapped_reader.read(op)
            }
            (Route::Mapped | Route::Host, _) => cpu::run(op),
            _ => unreachable!("{route:?} is no immediate route"),
        }
    }

    /// The bytes of all bounce and scratch buffers.
    pub fn staging_reserved(&self) -> u64 {
        let reserved = |on_device: &DeviceResources| {
            on_device.bounce_buffers.count() * BOUNCE_SIZE
                + on_device.compute_batches.count() * SCRATCH_SIZE
        };
        self.devices.iter().map(reserved).sum()
    }

    /// Releases the buffers and batches that are idle.
    pub fn trim(&self) {
        self.spare_tables.clear();
        for on_device in &self.devices {
            on_device.bounce_buffers.trim();
            on_device.compute_batches.trim();
            on_device.engine_batches.trim();
        }
    }
}

impl DeviceResources {
    fn new(factory: &Arc<StorageFactory>, device: &Arc<Device>, health: &Arc<Health>) -> Self {
        let batches = |compute| {
            let device = device.clone();
            LeasePool::new(MAX_BATCHES, health.clone(), move || {
                CommandBatch::new(&device, compute)
            })
        };
        let (factory, position) = (factory.clone(), device.position);
        Self {
            device: device.clone(),
            bounce_buffers: LeasePool::new(MAX_BOUNCE_BUFFERS, health.clone(), move || {
                factory.bounce_buffer(position, BOUNCE_SIZE)
            }),
            mapped_reader: MappedReader::default(),
            compute_batches: batches(true),
            engine_batches: batches(false),
            reserved: OnceCell::new(Rank::DeviceSetup),
            shaders: OnceCell::new(Rank::DeviceSetup),
        }
    }

    #[inline]
    pub fn has_shaders(&self) -> bool {
        self.device.has(VKF_DEVICE_GATHER)
    }

    /// Makes a batch for each kind of queue, so that recording commands for this device cannot
    /// fail for memory from now on.
    #[inline]
    pub fn reserve_commands(&self) -> Result<()> {
        let make = || {
            let mut reservations = vec![self.compute_batches.reserve()?];
            if self.device.has(VKF_DEVICE_COPY_ENGINES) {
                reservations.push(self.engine_batches.reserve()?);
            }
            Ok(reservations)
        };
        self.reserved.get_or_try_init(make).map(drop)
    }

    #[inline]
    fn compile_shaders(&self) -> Result<()> {
        let compile = || Shaders::new(&self.device);
        self.shaders.get_or_try_init(compile).map(drop)
    }

    /// As `reserve_commands`, for the commands of copies and sets.
    #[inline]
    pub fn reserve_copies(&self) -> Result<()> {
        if self.has_shaders() {
            self.compile_shaders()?;
        }
        self.reserve_commands()
    }

    /// As `reserve_copies`, and with a bounce buffer for as long as the result is kept.
    pub fn reserve_staging(&self) -> Result<LeaseReservation> {
        self.reserve_copies()?;
        self.bounce_buffers.reserve()
    }

    pub(super) fn shaders(&self) -> &Shaders {
        let shaders = self.shaders.get();
        shaders.expect("shaders are made when their work is enqueued")
    }

    fn batches_for(&self, queue: usize) -> &Arc<LeasePool<CommandBatch>> {
        match self.device.is_compute_queue(queue) {
            true => &self.compute_batches,
            false => &self.engine_batches,
        }
    }

    /// A batch that is recording for a queue. It waits if all are in use.
    pub fn begin_batch(&self, queue: usize) -> Result<Lease<CommandBatch>> {
        let mut batch = self.batches_for(queue).take()?;
        batch.begin(queue).map(|()| batch)
    }

    /// As `begin_batch`, but `None` if all are in use.
    pub fn try_begin_batch(&self, queue: usize) -> Result<Option<Lease<CommandBatch>>> {
        let batch = self.batches_for(queue).try_take();
        batch
            .map(|mut batch| batch.begin(queue).map(|()| batch))
            .transpose()
    }

    /// As `Device::submit`. Unless it `signals`, the batch sets its flag.
    pub fn submit(
        &self,
        batch: &mut Lease<CommandBatch>,
        waits: &[&SyncPoint],
        signals: bool,
    ) -> Result<SyncPoint> {
        batch.end(!signals)?;
        // SAFETY: the batch goes back to its pool with the sync point, and is not lent or dropped
        // before that is done.
        let sync_point = unsafe {
            self.device
                .submit(batch.queue(), &batch.commands, waits, signals)
        }?;
        batch.sync_point = Some(sync_point.clone());
        Ok(sync_point)
    }
}
