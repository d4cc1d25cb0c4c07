//! What a context's streams share to run their work.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use vkferry_abi::*;

use super::gather::SpareTables;
use super::lease::{Lease, LeasePool, LeaseReservation};
use super::mapped::MappedReader;
use super::shader::Shaders;
use super::shape::Volume;
use super::{Endpoint, cpu};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::memory::{Place, Storage, StorageFactory};
use crate::sync::Mutex;
use crate::trace::Trace;
use crate::vulkan::{Buffer, CommandBuffer, Device, Placement, SyncPoint};

pub(crate) const SCRATCH_SIZE: u64 = 256 << 10;
pub(crate) const BOUNCE_SIZE: u64 = 4 << 20;
// Together, these keep a device's staging memory at or below 224 MiB.
const MAX_BATCHES: usize = 128;
const MAX_BOUNCE_BUFFERS: usize = 48;
const SCRATCH_ALIGNMENT: u64 = 16;

pub struct ContextResources {
    pub factory: Arc<StorageFactory>,
    pub health: Arc<Health>,
    pub trace: Option<Arc<Trace>>,
    pub devices: Vec<DeviceResources>,
    pub(super) spare_tables: SpareTables,
    /// Whether all has come to rest since a loss.
    has_quiesced: Mutex<bool>,
}

/// One device's part, made when first needed.
pub struct DeviceResources {
    pub device: Arc<Device>,
    pub(super) mapped_reader: MappedReader,
    pub(super) bounce_buffers: Arc<LeasePool<Storage>>,
    compute_batches: Arc<LeasePool<CommandBatch>>,
    engine_batches: Arc<LeasePool<CommandBatch>>,
    reserved: OnceCell<(Option<Shaders>, Vec<LeaseReservation>)>,
}

/// The commands of one submission, and a table for what they read from the host.
pub struct CommandBatch {
    pub commands: CommandBuffer,
    queue: usize,
    scratch: Option<Buffer>,
    used: u64,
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
            spare_tables: SpareTables::default(),
            has_quiesced: Mutex::new(false),
        })
    }

    /// Reports a loss, but only once no thread or device touches the caller's memory any more.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.health.is_lost() {
            true => Err(self.report_loss()),
            false => Ok(()),
        }
    }

    #[cold]
    fn report_loss(&self) -> Error {
        if !self.health.is_halted() {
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

    pub fn staging_reserved(&self) -> u64 {
        let reserved = |on_device: &DeviceResources| {
            on_device.bounce_buffers.count() * BOUNCE_SIZE
                + on_device.compute_batches.count() * SCRATCH_SIZE
        };
        self.devices.iter().map(reserved).sum()
    }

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
                factory.host(position, BOUNCE_SIZE, 256)
            }),
            mapped_reader: MappedReader::default(),
            compute_batches: batches(true),
            engine_batches: batches(false),
            reserved: OnceCell::new(),
        }
    }

    #[inline]
    pub fn has_shaders(&self) -> bool {
        self.device.has(VKF_DEVICE_GATHER)
    }

    /// Makes sure that commands for this device can be recorded from now on.
    #[inline]
    pub fn reserve_commands(&self) -> Result<()> {
        let make = || {
            let mut reservations = vec![self.compute_batches.reservation()?];
            if self.device.has(VKF_DEVICE_COPY_ENGINES) {
                reservations.push(self.engine_batches.reservation()?);
            }
            let shaders = self.has_shaders().then(|| Shaders::new(&self.device));
            Ok((shaders.transpose()?, reservations))
        };
        self.reserved.get_or_try_init(make).map(drop)
    }

    /// As `reserve_commands`, and with a bounce buffer for as long as the claim lasts.
    pub fn reserve_staging(&self) -> Result<LeaseReservation> {
        self.reserve_commands()?;
        self.bounce_buffers.reservation()
    }

    pub(super) fn shaders(&self) -> &Shaders {
        let reserved = self.reserved.get().and_then(|reserved| reserved.0.as_ref());
        reserved.expect("shaders are secured when their work is enqueued")
    }

    pub(super) fn open(&self, queue: usize) -> Result<Lease<CommandBatch>> {
        let batches = if self.device.is_compute_queue(queue) {
            &self.compute_batches
        } else {
            &self.engine_batches
        };
        let mut batch = batches.take()?;
        (batch.queue, batch.used) = (queue, 0);
        batch.commands.begin()?;
        Ok(batch)
    }

    pub(super) fn submit(&self, mut batch: Lease<CommandBatch>) -> Result<SyncPoint> {
        batch.commands.end()?;
        let sync_point = self.device.submit(batch.queue, &batch.commands)?;
        batch.sync_point = Some(sync_point.clone());
        Ok(sync_point)
    }
}

impl CommandBatch {
    fn new(device: &Arc<Device>, compute: bool) -> Result<Self> {
        let scratch = compute.then(|| Buffer::allocate(device, Placement::Host, SCRATCH_SIZE));
        Ok(Self {
            scratch: scratch.transpose()?,
            commands: CommandBuffer::new(device, compute)?,
            queue: 0,
            used: 0,
        })
    }

    /// How much of a table `bytes` can take.
    pub fn room_for(bytes: u64) -> u64 {
        bytes + SCRATCH_ALIGNMENT
    }

    pub fn queue(&self) -> usize {
        self.queue
    }

    pub fn room(&self) -> u64 {
        SCRATCH_SIZE - self.used
    }

    /// Copies a volume into the table, which has room for it.
    pub fn stage(&mut self, src: Endpoint, volume: Volume) -> Endpoint {
        let scratch = Place::of_buffer(self.scratch.as_ref().expect("compute frames have tables"));
        let start = (scratch.cpu + self.used).next_multiple_of(SCRATCH_ALIGNMENT) - scratch.cpu;
        self.used = start + volume.bytes();
        assert!(self.used <= SCRATCH_SIZE, "a table overflows");
        let staged = Endpoint::dense(scratch.advanced(start), volume);
        cpu::copy(staged, src, volume);
        staged
    }

    pub fn write(&mut self, bytes: &[u8]) -> Endpoint {
        let volume = Volume::linear(bytes.len() as u64);
        self.stage(cpu::source(bytes, volume), volume)
    }
}
