//! A logical device and its queues.

use std::ffi::c_void;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ash::prelude::VkResult;
use ash::vk::{self, Handle};
use vkferry_abi::*;

use super::abilities::SpirvSupport;
use super::features::EnabledFeatures;
use super::layouts::PipelineLayouts;
use super::queue::Queue;
use super::queue_grant::{MAX_COMPUTE_QUEUES, QueueGrant};
use super::timestamp::Queries;
use super::{Adapter, Named, RequestedFeatures};
use crate::error::Result;
use crate::health::Health;
use crate::invariants::Rank;
use crate::log::log;
use crate::os::cuda;
use crate::os::thread::starting_threads;
use crate::sync::Mutex;

/// Loaders before 1.3.250 or so walk their list of devices without a lock while they look up a
/// device's functions, so devices are made and destroyed one at a time. So are CUDA's modules:
/// NVIDIA's driver deadlocks if one thread makes a module while another makes a device.
pub(super) static DEVICE_LIST: Mutex<()> = Mutex::new(Rank::DeviceList, ());

/// What a queue is for. A device without copy engines has compute queues serve all three.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueKind {
    Compute,
    Upload,
    Download,
}

/// A `VkDevice` and its queues. Each context has its own.
pub struct Device {
    /// Where it stands in its context.
    pub position: usize,
    pub adapter: &'static Adapter,
    /// `VKF_DEVICE_*` bits that the user turned off, or that the device would not open with.
    pub disabled: u32,
    /// Whether it has `VKF_DEVICE_PTX`, and its context `VKF_CONTEXT_PTX`.
    pub takes_ptx: bool,
    pub spirv: SpirvSupport,
    pub submits: AtomicU64,
    /// Allocations and imports granted so far.
    pub allocations: AtomicU64,
    pub(super) live_allocations: AtomicU32,
    pub(super) health: Arc<Health>,
    pub(super) raw: ash::Device,
    pub(super) host_import: ash::ext::external_memory_host::Device,
    pub(super) export: ash::khr::external_memory_fd::Device,
    pub(super) map_memory2: ash::khr::map_memory2::Device,
    pub(super) binary_import: ash::nvx::binary_import::Device,
    pub(super) layouts: PipelineLayouts,
    /// The compute queues, then those of the copy engines.
    pub(super) queues: Vec<Queue>,
    compute_queues: usize,
    pub(super) queries: Mutex<Queries>,
    _grant: QueueGrant,
}

impl Device {
    pub fn open(
        adapter: &'static Adapter,
        position: usize,
        disabled: u32,
        wanted: &RequestedFeatures,
        health: Arc<Health>,
    ) -> Result<Arc<Self>> {
        let open = |disabled| {
            starting_threads(|| Self::new(adapter, position, disabled, wanted, health.clone()))
        };
        let without_ptx = |cause: &dyn Display| {
            open(disabled | VKF_DEVICE_PTX)
                .inspect(|_| log!(Info, "device {position} takes no PTX: {cause}"))
        };
        let opened = if !wanted.enables_ptx(adapter, disabled) {
            open(disabled)
        } else if starting_threads(|| cuda::has_card(adapter.identity.uuid)) {
            open(disabled).or_else(|error| without_ptx(&error))
        } else {
            // With the extension, vkCreateDevice would crash inside CUDA.
            without_ptx(&"CUDA does not start, or a mask hides the card from it")
        };
        opened.map(Arc::new)
    }

    fn new(
        adapter: &'static Adapter,
        position: usize,
        disabled: u32,
        wanted: &RequestedFeatures,
        health: Arc<Health>,
    ) -> Result<Self> {
        let instance = &adapter.instance.raw;
        let mut enabled = EnabledFeatures::choose(adapter, disabled, wanted)?;
        let grant = QueueGrant::new(adapter)?;
        let compute = (adapter.compute.index, grant.compute);
        let transfer = adapter.transfer.map(|family| (family.index, grant.copy));
        let families: Vec<_> = [compute].into_iter().chain(transfer).collect();

        let listing = DEVICE_LIST.lock();
        let raw = create(adapter, &mut enabled, &families)?;

        // From here on, dropping the device undoes whatever has been done.
        let mut device = Self {
            position,
            adapter,
            disabled,
            takes_ptx: wanted.enables_ptx(adapter, disabled),
            spirv: SpirvSupport::of(adapter, &enabled),
            submits: AtomicU64::new(0),
            allocations: AtomicU64::new(0),
            live_allocations: AtomicU32::new(0),
            health,
            host_import: ash::ext::external_memory_host::Device::new(instance, &raw),
            export: ash::khr::external_memory_fd::Device::new(instance, &raw),
            map_memory2: ash::khr::map_memory2::Device::new(instance, &raw),
            binary_import: ash::nvx::binary_import::Device::new(instance, &raw),
            raw,
            layouts: PipelineLayouts::default(),
            queues: Vec::new(),
            compute_queues: compute.1 as usize,
            queries: Mutex::new(Rank::Queries, Queries::default()),
            _grant: grant,
        };
        drop(listing);
        device.layouts.create(&device.raw, adapter.push_size)?;
        for (family, count) in families {
            for index in 0..count {
                device.queues.push(Queue::new(&device.raw, family, index)?);
            }
        }
        Ok(device)
    }

    /// Whether a `VKF_DEVICE_*` bit holds and is not disabled.
    #[inline]
    pub fn has(&self, flag: u32) -> bool {
        self.adapter.flags() & !self.disabled & flag != 0
    }

    /// Whether its own memory is like any other to the CPU, which then does all its copies. The CPU
    /// reads uncached memory far slower than the device copies it, also on a unified device.
    pub fn is_copied_by_cpu(&self) -> bool {
        self.has(VKF_DEVICE_UNIFIED) && self.adapter.memory.is_all_cached()
    }

    /// The index of the first queue that serves `kind`.
    pub fn queue_for(&self, kind: QueueKind) -> usize {
        match (kind, self.queues.len() - self.compute_queues) {
            (QueueKind::Compute, _) | (_, 0) => 0,
            (QueueKind::Upload, _) => self.compute_queues,
            (QueueKind::Download, _) => self.queues.len() - 1,
        }
    }

    /// How many compute queues and copy engines it has. Queues are numbered in that order.
    pub fn queue_counts(&self) -> (usize, usize) {
        (self.compute_queues, self.queues.len() - self.compute_queues)
    }

    pub fn is_compute_queue(&self, queue: usize) -> bool {
        queue < self.compute_queues
    }

    pub(super) fn families(&self) -> Vec<u32> {
        let all = [Some(self.adapter.compute), self.adapter.transfer];
        all.into_iter()
            .flatten()
            .map(|family| family.index)
            .collect()
    }

    /// Whether a registration may import more. Half of the driver's limit on allocations is kept
    /// for memory that, unlike a registration, cannot be staged instead.
    pub fn has_room_to_import(&self) -> bool {
        self.live_allocations.load(Relaxed) < self.adapter.max_allocation_count / 2
    }

    /// Names a result, and loses the context if it says that the device is lost.
    pub(super) fn check<T>(&self, function: &str, result: VkResult<T>) -> Result<T> {
        result
            .named(function)
            .map_err(|error| match error.status() {
                VKF_ERROR_DEVICE_LOST => self.health.lose(&error),
                _ => error,
            })
    }

    pub fn native(&self) -> VkfNativeDevice {
        let instance = self.adapter.instance;
        let function = instance.entry.static_fn().get_instance_proc_addr;
        VkfNativeDevice {
            struct_size: 0,
            queue_family: self.adapter.compute.index,
            instance: instance.raw.handle().as_raw() as *mut c_void,
            physical_device: self.adapter.physical.as_raw() as *mut c_void,
            device: self.raw.handle().as_raw() as *mut c_void,
            // SAFETY: the caller casts it back to its type before calling it.
            get_instance_proc_addr: Some(unsafe {
                std::mem::transmute::<vk::PFN_vkGetInstanceProcAddr, unsafe extern "C" fn()>(
                    function,
                )
            }),
        }
    }
}

fn create(
    adapter: &Adapter,
    enabled: &mut EnabledFeatures,
    families: &[(u32, u32)],
) -> Result<ash::Device> {
    let priorities = [1.0; MAX_COMPUTE_QUEUES as usize];
    let queue_info = |&(family, count): &(u32, u32)| {
        vk::DeviceQueueCreateInfo::default()
            .queue_family_index(family)
            .queue_priorities(&priorities[..count as usize])
    };
    let queues: Vec<_> = families.iter().map(queue_info).collect();
    let extensions: Vec<_> = enabled
        .extensions
        .iter()
        .map(|name| name.as_ptr())
        .collect();
    let created = enabled.with_chain(adapter.usable_version, |features| {
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(features);
        // SAFETY: the device offers these queues, extensions and features.
        unsafe {
            adapter
                .instance
                .raw
                .create_device(adapter.physical, &info, None)
        }
    });
    created
        .named("vkCreateDevice")
        .map_err(|error| error.about(format_args!("cannot open {}", adapter.name)))
}

impl Drop for Device {
    fn drop(&mut self) {
        self.await_idle();
        // SAFETY: the device is idle, and every other object made from it holds a reference to it.
        unsafe {
            for queue in &self.queues {
                self.raw.destroy_semaphore(queue.timeline, None);
            }
            for &pool in &self.queries.lock().pools {
                self.raw.destroy_query_pool(pool, None);
            }
            self.layouts.destroy(&self.raw);
            let _listing = DEVICE_LIST.lock();
            self.raw.destroy_device(None);
        }
    }
}
