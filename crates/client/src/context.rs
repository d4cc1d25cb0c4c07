//! A context, and the calls that take one.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use vkferry_abi::*;

use crate::error::{Result, call, check, fetch};
use crate::{Properties, Ptr, load, sized};

/// The fields of a `VkfContextDesc`.
#[derive(Clone, Debug, Default)]
pub struct ContextBuilder {
    devices: Vec<u32>,
    memory_limit: u64,
    flags: u64,
    max_copy_threads: u32,
}

impl ContextBuilder {
    /// Indices as enumerated. Without any, it is the default device.
    pub fn devices(mut self, devices: &[u32]) -> Self {
        self.devices = devices.to_vec();
        self
    }

    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = bytes;
        self
    }

    pub fn flags(mut self, flags: u64) -> Self {
        self.flags = flags;
        self
    }

    pub fn max_copy_threads(mut self, count: u32) -> Self {
        self.max_copy_threads = count;
        self
    }

    pub fn build(&self) -> Result<Context> {
        Context::from_desc(&sized!(VkfContextDesc {
            device_count: self.devices.len() as u32,
            devices: self
                .devices
                .first()
                .map_or(std::ptr::null(), |_| self.devices.as_ptr()),
            memory_limit: self.memory_limit,
            flags: self.flags,
            max_copy_threads: self.max_copy_threads,
        }))
    }
}

/// Owns a context. Dropping it waits for its work.
pub struct Context {
    pub(crate) api: &'static VkfApi,
    pub(crate) raw: *mut VkfContext,
}

/// Makes the owner of a handle usable from any thread, and destroys the handle with it.
macro_rules! owner {
    ($owner:ident, $handle:ident, $destroy:ident) => {
        // SAFETY: any function may be called from any thread at any time.
        unsafe impl Send for $owner {}
        // SAFETY: as for Send.
        unsafe impl Sync for $owner {}

        impl $owner {
            /// The handle, which stays this owner's.
            #[inline]
            pub fn raw(&self) -> *mut $handle {
                self.raw
            }

            /// As dropping it, but with the status.
            pub fn destroy(self) -> $crate::Result {
                let this = ::std::mem::ManuallyDrop::new(self);
                $crate::check($crate::error::call!(this.api, $destroy(this.raw)))
            }
        }

        impl Drop for $owner {
            fn drop(&mut self) {
                $crate::error::call!(self.api, $destroy(self.raw));
            }
        }

        impl ::std::fmt::Debug for $owner {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                write!(f, "{}({:p})", stringify!($owner), self.raw)
            }
        }
    };
}

pub(crate) use owner;

owner!(Context, VkfContext, context_destroy);

impl Context {
    /// A context with every default.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// For what the builder lacks. The descriptor's pointers are trusted.
    pub fn from_desc(desc: &VkfContextDesc) -> Result<Self> {
        let api = load()?;
        fetch!(api, context_create(desc), null_mut()).map(|raw| Self { api, raw })
    }

    /// A second name for the handle, which does not destroy it.
    pub fn alias(&self) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { ..*self })
    }

    pub fn synchronize(&self) -> Result {
        check(call!(self.api, context_synchronize(self.raw)))
    }

    pub fn device_synchronize(&self, device: i32) -> Result {
        check(call!(
            self.api,
            context_device_synchronize(self.raw, device)
        ))
    }

    pub fn device_count(&self) -> Result<u32> {
        fetch!(self.api, context_device_count(self.raw), 0)
    }

    pub fn properties(&self, device: i32) -> Result<Properties> {
        fetch!(
            self.api,
            context_device_properties(self.raw, device),
            Properties::blank()
        )
        .map(Properties)
    }

    pub fn stats(&self) -> Result<VkfStats> {
        fetch!(self.api, context_stats(self.raw), sized!(VkfStats))
    }

    pub fn device_stats(&self, device: i32) -> Result<VkfDeviceStats> {
        fetch!(
            self.api,
            context_device_stats(self.raw, device),
            sized!(VkfDeviceStats)
        )
    }

    pub fn route_stats(&self, route: u32) -> Result<VkfRouteStats> {
        fetch!(
            self.api,
            context_route_stats(self.raw, route),
            sized!(VkfRouteStats)
        )
    }

    /// A device's free and total bytes.
    pub fn mem_info(&self, device: i32) -> Result<(u64, u64)> {
        let mut free = 0;
        let total = fetch!(self.api, mem_info(self.raw, device, &mut free), 0)?;
        Ok((free, total))
    }

    pub fn trim(&self, keep: usize) -> Result {
        check(call!(self.api, mem_trim(self.raw, keep)))
    }

    pub fn reset_peaks(&self, device: i32) -> Result {
        check(call!(self.api, context_reset_peaks(self.raw, device)))
    }

    pub fn set_release_threshold(&self, device: i32, bytes: u64) -> Result {
        check(call!(
            self.api,
            context_set_release_threshold(self.raw, device, bytes)
        ))
    }

    /// `vkf_mem_alloc` as it is; [`Context::alloc`] gives an owner.
    #[inline]
    pub fn alloc_raw(
        &self,
        device: i32,
        kind: u32,
        size: usize,
        alignment: usize,
        flags: u32,
    ) -> Result<Ptr> {
        fetch!(
            self.api,
            mem_alloc(self.raw, device, kind, size, alignment, flags),
            null_mut()
        )
        .map(Ptr::from)
    }

    #[inline]
    pub fn free(&self, ptr: Ptr) -> Result {
        check(call!(self.api, mem_free(self.raw, ptr.raw())))
    }

    #[inline]
    pub fn copy(&self, dst: impl Into<Ptr>, src: impl Into<Ptr>, size: usize) -> Result {
        let (dst, src) = (dst.into().raw(), src.into().raw());
        check(call!(self.api, mem_copy(self.raw, dst, src, size)))
    }

    pub fn set(&self, dst: impl Into<Ptr>, value: u8, size: usize) -> Result {
        check(call!(
            self.api,
            mem_set(self.raw, dst.into().raw(), value, size)
        ))
    }

    /// Copies `bytes` in with `vkf_mem_copy`.
    pub fn write(&self, dst: impl Into<Ptr>, bytes: &[u8]) -> Result {
        self.copy(dst, Ptr::of(bytes), bytes.len())
    }

    /// Copies `size` bytes out with `vkf_mem_copy`.
    pub fn read(&self, src: impl Into<Ptr>, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.copy(Ptr::of_mut(&mut bytes), src, size)?;
        Ok(bytes)
    }

    pub fn query(&self, ptr: impl Into<Ptr>) -> Result<VkfPointerInfo> {
        fetch!(
            self.api,
            mem_query(self.raw, ptr.into().raw()),
            sized!(VkfPointerInfo)
        )
    }

    pub fn is_pinned(&self, ptr: impl Into<Ptr>) -> Result<bool> {
        Ok(self.query(ptr)?.flags & VKF_POINTER_PINNED != 0)
    }

    pub fn residency(&self, ptr: impl Into<Ptr>, size: usize) -> Result<VkfResidency> {
        fetch!(
            self.api,
            mem_residency(self.raw, ptr.into().raw(), size),
            sized!(VkfResidency)
        )
    }

    pub fn device_address(&self, device: i32, ptr: impl Into<Ptr>, size: usize) -> Result<u64> {
        fetch!(
            self.api,
            mem_device_address(self.raw, device, ptr.into().raw(), size),
            0
        )
    }

    /// `vkf_host_register` as it is; [`Context::register`] gives an owner.
    pub fn register_raw(&self, ptr: impl Into<Ptr>, size: usize, flags: u32) -> Result {
        check(call!(
            self.api,
            host_register(self.raw, ptr.into().raw(), size, flags)
        ))
    }

    pub fn unregister(&self, ptr: impl Into<Ptr>) -> Result {
        check(call!(self.api, host_unregister(self.raw, ptr.into().raw())))
    }

    pub fn native_device(&self, device: i32) -> Result<VkfNativeDevice> {
        fetch!(
            self.api,
            native_device(self.raw, device),
            sized!(VkfNativeDevice)
        )
    }

    pub fn native_buffer(
        &self,
        device: i32,
        ptr: impl Into<Ptr>,
        size: usize,
    ) -> Result<VkfNativeBuffer> {
        fetch!(
            self.api,
            native_buffer(self.raw, device, ptr.into().raw(), size),
            sized!(VkfNativeBuffer)
        )
    }

    /// The descriptor in the result is the caller's to close.
    pub fn export(&self, ptr: impl Into<Ptr>) -> Result<VkfExport> {
        fetch!(
            self.api,
            mem_export(self.raw, ptr.into().raw()),
            sized!(VkfExport)
        )
    }
}
