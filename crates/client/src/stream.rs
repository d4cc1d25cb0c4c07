//! Streams and events.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::time::Duration;

use vkferry_abi::*;

use crate::context::owner;
use crate::error::{Result, c_string, call, check, fetch, ready};
use crate::{Context, Ptr};

/// Owns a stream. Its methods enqueue: `copy` is `vkf_mem_copy_async`, and so on.
pub struct Stream {
    pub(crate) api: &'static VkfApi,
    pub(crate) raw: *mut VkfStream,
}

owner!(Stream, VkfStream, stream_destroy);

/// Owns an event.
pub struct Event {
    api: &'static VkfApi,
    raw: *mut VkfEvent,
}

owner!(Event, VkfEvent, event_destroy);

impl Context {
    /// A stream on the first device, with no flags.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_on(0, 0)
    }

    pub fn stream_on(&self, device: i32, flags: u32) -> Result<Stream> {
        let api = self.api;
        fetch!(api, stream_create(self.raw, device, flags), null_mut())
            .map(|raw| Stream { api, raw })
    }

    pub fn event(&self) -> Result<Event> {
        self.event_with(0)
    }

    pub fn event_with(&self, flags: u32) -> Result<Event> {
        let api = self.api;
        fetch!(api, event_create(self.raw, flags), null_mut()).map(|raw| Event { api, raw })
    }
}

impl Stream {
    /// A second name for the handle, which does not destroy it.
    pub fn alias(&self) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { ..*self })
    }

    #[inline]
    pub fn synchronize(&self) -> Result {
        check(call!(self.api, stream_synchronize(self.raw)))
    }

    /// Whether all enqueued work is done.
    pub fn query(&self) -> Result<bool> {
        ready(call!(self.api, stream_query(self.raw)))
    }

    pub fn device(&self) -> Result<i32> {
        fetch!(self.api, stream_device(self.raw), 0)
    }

    pub fn set_name(&self, name: &str) -> Result {
        let name = c_string(name)?;
        check(call!(self.api, stream_set_name(self.raw, name.as_ptr())))
    }

    #[inline]
    pub fn wait_event(&self, event: &Event) -> Result {
        check(call!(self.api, stream_wait_event(self.raw, event.raw)))
    }

    /// Runs `function` on a library thread. A panic in it aborts the process.
    pub fn callback<F: FnOnce(VkfStatus) + Send + 'static>(&self, function: F) -> Result {
        unsafe extern "C" fn run<F: FnOnce(VkfStatus)>(user: *mut c_void, status: VkfStatus) {
            // SAFETY: `user` is the box made below, and an accepted callback runs exactly once.
            let function = unsafe { Box::from_raw(user.cast::<F>()) };
            function(status);
        }
        let user = Box::into_raw(Box::new(function));
        check(call!(
            self.api,
            stream_callback(self.raw, Some(run::<F>), user.cast())
        ))
        .inspect_err(|_| {
            // SAFETY: a refused callback never runs, so the box is still ours.
            drop(unsafe { Box::from_raw(user) });
        })
    }

    #[inline]
    pub fn alloc(&self, kind: u32, size: usize) -> Result<Ptr> {
        self.alloc_with(kind, size, 0, 0)
    }

    #[inline]
    pub fn alloc_with(&self, kind: u32, size: usize, alignment: usize, flags: u32) -> Result<Ptr> {
        fetch!(
            self.api,
            mem_alloc_async(self.raw, kind, size, alignment, flags),
            null_mut()
        )
        .map(Ptr::from)
    }

    #[inline]
    pub fn free(&self, ptr: Ptr) -> Result {
        check(call!(self.api, mem_free_async(self.raw, ptr.raw())))
    }

    #[inline]
    pub fn copy(&self, dst: impl Into<Ptr>, src: impl Into<Ptr>, size: usize) -> Result {
        let (dst, src) = (dst.into().raw(), src.into().raw());
        check(call!(self.api, mem_copy_async(self.raw, dst, src, size)))
    }

    /// Copies from a slice, which is consumed on return unless it is registered.
    pub fn write(&self, dst: impl Into<Ptr>, bytes: &[u8]) -> Result {
        self.copy(dst, Ptr::of(bytes), bytes.len())
    }

    /// Copies out to pageable memory, which waits for the stream.
    pub fn read(&self, src: impl Into<Ptr>, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.copy(Ptr::of_mut(&mut bytes), src, size)?;
        Ok(bytes)
    }

    #[inline]
    pub fn copy_batch(&self, copies: &[VkfCopy]) -> Result {
        check(call!(
            self.api,
            mem_copy_batch_async(self.raw, copies.as_ptr(), copies.len())
        ))
    }

    /// Each side is a pointer and its pitch.
    pub fn copy_2d(
        &self,
        dst: (Ptr, usize),
        src: (Ptr, usize),
        width: usize,
        height: usize,
    ) -> Result {
        check(call!(
            self.api,
            mem_copy_2d_async(
                self.raw,
                dst.0.raw(),
                dst.1,
                src.0.raw(),
                src.1,
                width,
                height
            )
        ))
    }

    /// Make the descriptor with [`sized!`](crate::sized).
    pub fn copy_3d(&self, copy: &VkfCopy3D) -> Result {
        check(call!(self.api, mem_copy_3d_async(self.raw, copy)))
    }

    #[inline]
    pub fn set(&self, dst: impl Into<Ptr>, value: u8, size: usize) -> Result {
        check(call!(
            self.api,
            mem_set_async(self.raw, dst.into().raw(), value, size)
        ))
    }

    pub fn set_pattern(&self, dst: impl Into<Ptr>, pattern: &[u8], size: usize) -> Result {
        let (dst, bytes) = (dst.into().raw(), pattern.as_ptr().cast());
        check(call!(
            self.api,
            mem_set_pattern_async(self.raw, dst, bytes, pattern.len(), size)
        ))
    }

    /// `dst` is a pointer and its pitch.
    pub fn set_2d(&self, dst: (Ptr, usize), value: u8, width: usize, height: usize) -> Result {
        check(call!(
            self.api,
            mem_set_2d_async(self.raw, dst.0.raw(), dst.1, value, width, height)
        ))
    }

    /// Make the descriptor with [`sized!`](crate::sized).
    pub fn set_3d(&self, set: &VkfSet3D) -> Result {
        check(call!(self.api, mem_set_3d_async(self.raw, set)))
    }

    #[inline]
    pub fn prefetch(&self, ptr: impl Into<Ptr>, size: usize, location: i32) -> Result {
        check(call!(
            self.api,
            mem_prefetch(self.raw, ptr.into().raw(), size, location)
        ))
    }

    #[inline]
    pub fn acquire_host(&self, ptr: impl Into<Ptr>, size: usize, access: u32) -> Result {
        check(call!(
            self.api,
            mem_acquire_host(self.raw, ptr.into().raw(), size, access)
        ))
    }
}

impl Event {
    #[inline]
    pub fn record(&self, stream: &Stream) -> Result {
        check(call!(self.api, event_record(self.raw, stream.raw)))
    }

    /// Whether the latest record is complete.
    #[inline]
    pub fn query(&self) -> Result<bool> {
        ready(call!(self.api, event_query(self.raw)))
    }

    pub fn wait(&self) -> Result {
        check(call!(self.api, event_wait(self.raw, u64::MAX)))
    }

    /// False if the time runs out first.
    pub fn wait_for(&self, timeout: Duration) -> Result<bool> {
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        ready(call!(self.api, event_wait(self.raw, nanoseconds)))
    }

    /// The nanoseconds from `start` to this event, or None while either is pending.
    pub fn elapsed_since(&self, start: &Event) -> Result<Option<i64>> {
        let mut nanoseconds = 0;
        let done = ready(call!(
            self.api,
            event_elapsed(start.raw, self.raw, &mut nanoseconds)
        ))?;
        Ok(done.then_some(nanoseconds))
    }
}
