//! Contexts for tests. They are lent out and reused, since a VkDevice is slow to create.

use std::ops::Deref;
use std::sync::{Condvar, Mutex, OnceLock};

use super::*;

/// The `memory_limit` of [`limited_gpus`].
pub const LIMIT: usize = 32 * MIB;

/// Drivers allow only some dozens of VkDevices. Above this many, idle contexts make way for new ones.
const MAX_POOLED_DEVICES: usize = 24;
/// For the same reason, few contexts of several devices are lent at once.
const MAX_WIDE_CONTEXTS: usize = 2;

/// A context whose devices are all the same physical device.
pub struct Gpu {
    /// Without `VKF_KERNEL_ONLY_RANGES`, and with it.
    pub(super) affine: [OnceLock<Kernel>; 2],
    context: Context,
    pub device: Properties,
}

/// Where managed memory lives.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// In one host mapping, by rule 22.
    Shared,
    /// In a replica on each device.
    Replicated,
    /// Unified devices that may not reach one mapping: only the contents are promised.
    Unspecified,
}

#[derive(Clone, Copy, PartialEq)]
struct Shape {
    devices: usize,
    limit: usize,
}

struct Pool {
    idle: Vec<(Shape, Gpu)>,
    lent: Vec<Shape>,
}

impl Pool {
    fn devices(&self) -> usize {
        let shapes = self.idle.iter().map(|(shape, _)| shape).chain(&self.lent);
        shapes.map(|shape| shape.devices).sum()
    }
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: Vec::new(),
    lent: Vec::new(),
});
static RETURNED: Condvar = Condvar::new();

/// A context that is this test's alone. It starts idle and empty, but its counters run on, and
/// unless it has a limit, so do its caches.
pub struct Lease {
    shape: Shape,
    gpu: Option<Gpu>,
}

pub fn gpu() -> Result<Lease> {
    gpus(1)
}

pub fn gpus(devices: usize) -> Result<Lease> {
    lend(Shape { devices, limit: 0 })
}

pub fn limited_gpus(devices: usize) -> Result<Lease> {
    let limit = LIMIT;
    lend(Shape { devices, limit })
}

/// The device that a default context gets.
pub fn default_device() -> Result<Properties> {
    static DEVICE: OnceLock<Result<Properties>> = OnceLock::new();
    let find = || match environment_chooses_device() {
        false => device_properties(0),
        true => Ok(gpu()?.device),
    };
    DEVICE.get_or_init(find).clone()
}

pub fn destroy_idle_contexts() {
    POOL.lock().unwrap().idle.clear();
}

fn lend(shape: Shape) -> Result<Lease> {
    let crowded = |pool: &mut Pool| {
        let alike = pool.lent.iter().filter(|&&lent| lent == shape);
        shape.devices > 1 && alike.count() >= MAX_WIDE_CONTEXTS
    };
    let mut pool = RETURNED.wait_while(POOL.lock().unwrap(), crowded).unwrap();
    pool.lent.push(shape);
    let found = pool.idle.iter().position(|(idle, _)| *idle == shape);
    let gpu = found.map(|index| pool.idle.swap_remove(index).1);
    while pool.devices() > MAX_POOLED_DEVICES && pool.idle.pop().is_some() {}
    drop(pool);
    let mut lease = Lease { shape, gpu };
    if lease.gpu.is_none() {
        let mut builder = Context::builder()
            .flags(VKF_CONTEXT_PTX)
            .memory_limit(shape.limit as u64);
        if shape.devices > 1 {
            builder = builder.devices(&vec![default_device()?.index; shape.devices]);
        }
        lease.gpu = Some(Gpu::build(&builder)?);
    }
    Ok(lease)
}

impl Drop for Lease {
    fn drop(&mut self) {
        let keep = if self.shape.limit == 0 { 256 * MIB } else { 0 };
        let clean = |gpu: &Gpu| {
            !std::thread::panicking()
                && gpu.synchronize().and_then(|()| gpu.trim(keep)).is_ok()
                && gpu.stats().is_ok_and(|stats| stats.bytes_in_use == 0)
        };
        let reusable = self.gpu.take().filter(clean);
        let mut pool = POOL.lock().unwrap();
        pool.idle.extend(reusable.map(|gpu| (self.shape, gpu)));
        if let Some(index) = pool.lent.iter().position(|&lent| lent == self.shape) {
            pool.lent.swap_remove(index);
        }
        RETURNED.notify_all();
    }
}

impl Deref for Lease {
    type Target = Gpu;

    fn deref(&self) -> &Gpu {
        self.gpu.as_ref().expect("a lease holds its context")
    }
}

impl Deref for Gpu {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Gpu {
    /// A new context with every default.
    pub fn fresh() -> Result<Self> {
        Self::build(&Context::builder())
    }

    pub fn build(builder: &ContextBuilder) -> Result<Self> {
        let context = builder.build()?;
        Ok(Self {
            affine: Default::default(),
            device: context.properties(0)?,
            context,
        })
    }

    pub fn destroy(self) -> Result {
        self.context.destroy()
    }

    pub fn has(&self, flags: u32) -> bool {
        self.device.has(flags)
    }

    /// Whether private memory may be staged until something requires it to be pinned, as on AMD.
    pub fn pins_sparingly(&self) -> bool {
        self.device.vendor_id == 0x1002 && self.has(VKF_DEVICE_HOST_IMPORT)
    }

    /// The fewest small copies that should share a submission. Without the gather shader each is
    /// a command, and a submission is kept short.
    pub fn copies_per_submit(&self) -> usize {
        if self.has(VKF_DEVICE_GATHER) { 100 } else { 25 }
    }

    pub fn placement(&self) -> Result<Placement> {
        if !self.has(VKF_DEVICE_UNIFIED) {
            return Ok(Placement::Replicated);
        }
        let host = self.alloc(VKF_MEMORY_HOST, 1)?;
        Ok(if self.device_count()? == 1 || self.is_pinned(&host)? {
            Placement::Shared
        } else {
            Placement::Unspecified
        })
    }

    pub fn need_replicas(&self) -> Outcome {
        need!(
            self.placement()? == Placement::Replicated,
            "a unified device has no replicas; VKFERRY_DISABLE=unified gives it some"
        );
        Ok(())
    }

    /// Skips the test unless the driver allows one allocation of this size.
    pub fn need_allocation(&self, size: usize) -> Outcome {
        let largest = self.device.max_allocation_size;
        need!(
            size as u64 <= largest,
            "it needs an allocation of {size} bytes, and the driver's largest has {largest}"
        );
        Ok(())
    }

    /// How much a counter grows by `work`, once that is done.
    pub fn growth(
        &self,
        counter: fn(VkfStats) -> u64,
        work: impl FnOnce() -> Result,
    ) -> Result<usize> {
        self.synchronize()?;
        let before = counter(self.stats()?);
        work()?;
        self.synchronize()?;
        Ok((counter(self.stats()?) - before) as usize)
    }

    /// Runs `work`, which must migrate `bytes` between replicas, and nothing if there are none.
    #[track_caller]
    pub fn migrates(&self, bytes: usize, work: impl FnOnce() -> Result) -> Result {
        let moved = self.growth(|stats| stats.bytes_migrated, work)?;
        match self.placement()? {
            Placement::Replicated => assert_eq!(moved, bytes, "bytes migrated"),
            Placement::Shared => assert_eq!(moved, 0, "bytes migrated with no replicas"),
            Placement::Unspecified => {}
        }
        Ok(())
    }
}
