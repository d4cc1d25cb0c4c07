//! What a context's streams share to run their work.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use vkferry_abi::*;

use super::gather::SpareRows;
use super::mapped::Window;
use super::shader::Shaders;
use super::shape::Volume;
use super::stock::{Claim, Lease, Stock};
use super::{End, cpu};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::memory::{Place, Storage, Supply};
use crate::sync::Mutex;
use crate::trace::Trace;
use crate::vulkan::{Buffer, Commands, Device, Placement, Ticket};

pub(crate) const TABLE_SIZE: u64 = 256 << 10;
pub(crate) const SLOT_SIZE: u64 = 4 << 20;
// Together, these keep a device's staging memory at or below 224 MiB.
const MAX_FRAMES: usize = 128;
const MAX_SLOTS: usize = 48;
const TABLE_ALIGNMENT: u64 = 16;

pub struct Resources {
    pub supply: Arc<Supply>,
    pub health: Arc<Health>,
    pub trace: Option<Arc<Trace>>,
    pub gear: Vec<Gear>,
    pub(super) spare_rows: SpareRows,
    /// Whether all has come to rest since a loss.
    is_settled: Mutex<bool>,
}

/// One device's part, made when first needed.
pub struct Gear {
    pub device: Arc<Device>,
    pub(super) window: Window,
    pub(super) slots: Arc<Stock<Storage>>,
    compute_frames: Arc<Stock<Frame>>,
    engine_frames: Arc<Stock<Frame>>,
    secured: OnceCell<(Option<Shaders>, Vec<Claim>)>,
}

/// The commands of one submission, and a table for what they read from the host.
pub struct Frame {
    pub commands: Commands,
    queue: usize,
    table: Option<Buffer>,
    used: u64,
}

impl Resources {
    pub fn new(supply: Supply, health: Arc<Health>, trace: Option<Arc<Trace>>) -> Arc<Self> {
        let supply = Arc::new(supply);
        Arc::new(Self {
            gear: supply
                .devices
                .iter()
                .map(|device| Gear::new(&supply, device, &health))
                .collect(),
            supply,
            health,
            trace,
            spare_rows: SpareRows::default(),
            is_settled: Mutex::new(false),
        })
    }

    /// Reports a loss, but only once no thread or device touches the caller's memory any more.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.health.is_lost() {
            true => Err(self.settle()),
            false => Ok(()),
        }
    }

    #[cold]
    fn settle(&self) -> Error {
        if !self.health.is_halted() {
            let mut is_settled = self.is_settled.lock();
            if !std::mem::replace(&mut *is_settled, true) {
                self.health.await_quiet();
                self.await_idle();
            }
        }
        self.health.loss()
    }

    pub fn await_idle(&self) {
        self.gear.iter().for_each(|gear| gear.device.await_idle());
    }

    pub fn staging_reserved(&self) -> u64 {
        let reserved =
            |gear: &Gear| gear.slots.count() * SLOT_SIZE + gear.compute_frames.count() * TABLE_SIZE;
        self.gear.iter().map(reserved).sum()
    }

    pub fn trim(&self) {
        self.spare_rows.clear();
        for gear in &self.gear {
            gear.slots.trim();
            gear.compute_frames.trim();
            gear.engine_frames.trim();
        }
    }
}

impl Gear {
    fn new(supply: &Arc<Supply>, device: &Arc<Device>, health: &Arc<Health>) -> Self {
        let frames = |compute| {
            let device = device.clone();
            Stock::new(MAX_FRAMES, health.clone(), move || {
                Frame::new(&device, compute)
            })
        };
        let (supply, position) = (supply.clone(), device.position);
        Self {
            device: device.clone(),
            slots: Stock::new(MAX_SLOTS, health.clone(), move || {
                supply.host(position, SLOT_SIZE, 256)
            }),
            window: Window::default(),
            compute_frames: frames(true),
            engine_frames: frames(false),
            secured: OnceCell::new(),
        }
    }

    #[inline]
    pub fn has_shaders(&self) -> bool {
        self.device.has(VKF_DEVICE_GATHER)
    }

    /// Makes sure that commands for this device can be recorded from now on.
    #[inline]
    pub fn secure(&self) -> Result<()> {
        let make = || {
            let mut claims = vec![self.compute_frames.claim()?];
            if self.device.has(VKF_DEVICE_COPY_ENGINES) {
                claims.push(self.engine_frames.claim()?);
            }
            let shaders = self.has_shaders().then(|| Shaders::new(&self.device));
            Ok((shaders.transpose()?, claims))
        };
        self.secured.get_or_try_init(make).map(drop)
    }

    /// As `secure`, and with a bounce buffer for as long as the claim lasts.
    pub fn secure_staging(&self) -> Result<Claim> {
        self.secure()?;
        self.slots.claim()
    }

    pub(super) fn shaders(&self) -> &Shaders {
        let secured = self.secured.get().and_then(|secured| secured.0.as_ref());
        secured.expect("shaders are secured when their work is enqueued")
    }

    pub(super) fn open(&self, queue: usize) -> Result<Lease<Frame>> {
        let frames = if self.device.is_compute_queue(queue) {
            &self.compute_frames
        } else {
            &self.engine_frames
        };
        let mut frame = frames.take()?;
        (frame.queue, frame.used) = (queue, 0);
        frame.commands.begin()?;
        Ok(frame)
    }

    pub(super) fn submit(&self, mut frame: Lease<Frame>) -> Result<Ticket> {
        frame.commands.end()?;
        let ticket = self.device.submit(frame.queue, &frame.commands)?;
        frame.ticket = Some(ticket.clone());
        Ok(ticket)
    }
}

impl Frame {
    fn new(device: &Arc<Device>, compute: bool) -> Result<Self> {
        let table = compute.then(|| Buffer::allocate(device, Placement::Host, TABLE_SIZE));
        Ok(Self {
            table: table.transpose()?,
            commands: Commands::new(device, compute)?,
            queue: 0,
            used: 0,
        })
    }

    /// How much of a table `bytes` can take.
    pub fn room_for(bytes: u64) -> u64 {
        bytes + TABLE_ALIGNMENT
    }

    pub fn queue(&self) -> usize {
        self.queue
    }

    pub fn room(&self) -> u64 {
        TABLE_SIZE - self.used
    }

    /// Copies a volume into the table, which has room for it.
    pub fn stage(&mut self, src: End, volume: Volume) -> End {
        let table = Place::of_buffer(self.table.as_ref().expect("compute frames have tables"));
        let start = (table.cpu + self.used).next_multiple_of(TABLE_ALIGNMENT) - table.cpu;
        self.used = start + volume.bytes();
        assert!(self.used <= TABLE_SIZE, "a table overflows");
        let staged = End::dense(table.advanced(start), volume);
        cpu::copy(staged, src, volume);
        staged
    }

    pub fn write(&mut self, bytes: &[u8]) -> End {
        let volume = Volume::linear(bytes.len() as u64);
        self.stage(cpu::source(bytes, volume), volume)
    }
}
