//! The process's one Vulkan instance, made at the first call that needs a device.

use ash::vk;

use super::{Adapter, Named};
use crate::error::{Result, no_device};
use crate::invariants::Rank;
use crate::log::log;
use crate::os;
use crate::sync::OnceCell;

const DRIVER_ADVICE: &str =
    "install your GPU's Vulkan driver, or mesa-vulkan-drivers for a software device";

/// The loader and the `VkInstance`.
pub struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    pub version: u32,
}

/// The usable devices, best first. There is at least one. A failure is tried again by the next
/// call.
pub fn adapters() -> Result<&'static [Adapter]> {
    static INSTANCE: OnceCell<Instance> = OnceCell::new(Rank::Instance);
    static ADAPTERS: OnceCell<Vec<Adapter>> = OnceCell::new(Rank::Instance);
    os::process::watch_forks();
    if let Some(adapters) = ADAPTERS.get() {
        return Ok(adapters);
    }
    os::thread::fit_default_stack();
    os::thread::starting_threads(|| {
        let instance = INSTANCE.get_or_try_init(Instance::create)?;
        Ok(&ADAPTERS.get_or_try_init(|| instance.enumerate())?[..])
    })
}

impl Instance {
    fn create() -> Result<Self> {
        // SAFETY: the system's loader is trusted, and `entry` outlives everything made from it.
        let entry = unsafe { ash::Entry::load() }.map_err(|error| {
            no_device!("cannot load the Vulkan loader ({error}); install it (libvulkan1 or vulkan-loader) and your GPU's Vulkan driver")
        })?;
        // SAFETY: it has no preconditions.
        let version = unsafe { entry.try_enumerate_instance_version() }
            .named("vkEnumerateInstanceVersion")?
            .filter(|&version| version >= vk::API_VERSION_1_2)
            .ok_or_else(|| no_device!("the Vulkan loader is older than 1.2; install a newer one"))?
            .min(vk::API_VERSION_1_3);
        let application = vk::ApplicationInfo::default()
            .engine_name(c"vkferry")
            .api_version(version);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: `info` is complete.
        let raw = unsafe { entry.create_instance(&info, None) }
            .named("vkCreateInstance")
            .map_err(|error| no_device!("no Vulkan driver works ({error}); {DRIVER_ADVICE}"))?;
        Ok(Self {
            entry,
            raw,
            version,
        })
    }

    fn enumerate(&'static self) -> Result<Vec<Adapter>> {
        // SAFETY: the instance is never destroyed.
        let physical = unsafe { self.raw.enumerate_physical_devices() }
            .named("vkEnumeratePhysicalDevices")
            .map_err(|error| no_device!("no Vulkan device was found ({error}); {DRIVER_ADVICE}"))?;
        let (mut usable, mut refused) = (Vec::new(), String::new());
        for physical in physical {
            match Adapter::inspect(self, physical)? {
                Ok(adapter) => usable.push(adapter),
                Err(reason) => {
                    log!(Info, "{reason}");
                    refused += &format!("{reason}; ");
                }
            }
        }
        if usable.is_empty() {
            return Err(no_device!(
                "no usable Vulkan device was found; {refused}{DRIVER_ADVICE}"
            ));
        }
        usable.sort_by_key(Adapter::rank);
        for (index, adapter) in usable.iter_mut().enumerate() {
            adapter.index = index as u32;
        }
        Ok(usable)
    }
}
