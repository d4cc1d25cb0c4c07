//! A dispatch of one of the caller's kernels.

use std::sync::Arc;

use smallvec::SmallVec;

use super::estimate::{self, KernelTimes};
use crate::transfer::demand::{Demand, DemandKind, MemoryUse, Nanos};
use crate::vulkan::{CommandBuffer, Device, Pipeline};

/// Room for a launch's arguments. Longer ones take an allocation.
pub type ArgumentBytes = SmallVec<[u8; 96]>;

/// A kernel as one device runs it. It is aligned to keep it apart from its reference count, which
/// every launch changes.
#[repr(align(128))]
pub struct DeviceKernel {
    pipeline: Pipeline,
    /// The device's limit, to which arguments are padded with zeros.
    args_size: usize,
    /// For the trace.
    name: Arc<str>,
    times: KernelTimes,
}

/// A dispatch of one of the caller's kernels.
pub struct Launch {
    kernel: Arc<DeviceKernel>,
    groups: [u32; 3],
    size_class: usize,
    args: ArgumentBytes,
    /// All the memory that it touches, if its kernel has `VKF_KERNEL_ONLY_RANGES`.
    pub(super) uses: Option<Box<[MemoryUse]>>,
}

impl DeviceKernel {
    pub fn new(pipeline: Pipeline, device: &Device, name: Arc<str>) -> Arc<Self> {
        let times = KernelTimes::default();
        Arc::new(Self {
            pipeline,
            args_size: device.adapter.max_args_size as usize,
            name,
            times,
        })
    }
}

impl Launch {
    /// # Safety
    /// `groups` are within the limits of the kernel's device.
    pub unsafe fn new(
        kernel: Arc<DeviceKernel>,
        groups: [u32; 3],
        args: ArgumentBytes,
        uses: Option<Box<[MemoryUse]>>,
    ) -> Self {
        Self {
            kernel,
            groups,
            size_class: estimate::size_class(groups),
            args,
            uses,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.kernel.name
    }

    pub(super) fn demand(&self) -> Demand {
        let time = self.kernel.times.estimate(self.size_class);
        Demand::new(self.kernel.pipeline.device(), DemandKind::Kernel, time)
    }

    /// As `KernelTimes::claim_sample`.
    pub(super) fn claim_sample(&self, now: Nanos) -> bool {
        self.kernel.times.claim_sample(self.size_class, now)
    }

    pub(super) fn add_sample(&self, time: Nanos) {
        self.kernel.times.add_sample(self.size_class, time);
    }

    /// # Safety
    /// This is a compute command buffer of the kernel's device, and the launch is kept until the
    /// commands are done.
    pub(super) unsafe fn record(&self, commands: &mut CommandBuffer) {
        let mut args = SmallVec::<[u8; 256]>::from_slice(&self.args);
        args.resize(self.kernel.args_size, 0);
        // SAFETY: by the contracts of this function and of `new`. Kernels are trusted with their
        // memory.
        unsafe { commands.dispatch(&self.kernel.pipeline, &args, self.groups) };
    }
}
