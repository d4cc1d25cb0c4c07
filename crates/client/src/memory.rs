//! Pointers, and the owners of allocations and registrations.

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Add;

use crate::Context;
use crate::error::{Result, fetch};

/// An address in any kind of memory. `ptr + n` is `n` bytes further.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Ptr(pub usize);

impl Ptr {
    pub const NULL: Self = Self(0);

    /// The start of a source.
    #[inline]
    pub fn of<T>(values: &[T]) -> Self {
        values.as_ptr().into()
    }

    /// The start of a destination.
    #[inline]
    pub fn of_mut<T>(values: &mut [T]) -> Self {
        values.as_mut_ptr().into()
    }

    #[inline]
    pub fn raw(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// Reads with the CPU. The host must be allowed to read this memory now.
    pub fn read(self, size: usize) -> Vec<u8> {
        // SAFETY: a `Ptr` is trusted, as the crate's documentation says.
        unsafe { std::slice::from_raw_parts(self.raw().cast(), size) }.to_vec()
    }

    /// Writes with the CPU. The host must be allowed to write this memory now.
    pub fn write(self, bytes: &[u8]) {
        // SAFETY: a `Ptr` is trusted, as the crate's documentation says.
        unsafe { std::ptr::copy(bytes.as_ptr(), self.raw().cast(), bytes.len()) }
    }

    /// Sets with the CPU. The host must be allowed to write this memory now.
    pub fn fill(self, value: u8, size: usize) {
        // SAFETY: a `Ptr` is trusted, as the crate's documentation says.
        unsafe { self.raw().cast::<u8>().write_bytes(value, size) }
    }
}

impl Add<usize> for Ptr {
    type Output = Self;

    #[inline]
    fn add(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl<T> From<*const T> for Ptr {
    #[inline]
    fn from(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }
}

impl<T> From<*mut T> for Ptr {
    #[inline]
    fn from(pointer: *mut T) -> Self {
        Self(pointer.expose_provenance())
    }
}

impl fmt::Debug for Ptr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// Gives an owner with `ptr` and `size` fields its accessors, and lets `&owner` stand for a `Ptr`.
macro_rules! extent {
    ($owner:ident) => {
        impl $owner {
            #[inline]
            pub fn ptr(&self) -> Ptr {
                self.ptr
            }

            /// The address `offset` bytes in. It is not checked against the size.
            #[inline]
            pub fn at(&self, offset: usize) -> Ptr {
                self.ptr + offset
            }

            #[inline]
            pub fn size(&self) -> usize {
                self.size
            }
        }

        impl From<&$owner> for Ptr {
            #[inline]
            fn from(owner: &$owner) -> Self {
                owner.ptr
            }
        }
    };
}

pub(crate) use extent;

/// Owns an allocation, and frees it with `vkf_mem_free`.
#[derive(Debug)]
pub struct Buffer {
    context: ManuallyDrop<Context>,
    ptr: Ptr,
    size: usize,
}

extent!(Buffer);

impl Buffer {
    /// Gives up ownership without freeing.
    pub fn into_raw(self) -> Ptr {
        ManuallyDrop::new(self).ptr
    }

    /// As dropping it, but with the status.
    pub fn free(self) -> Result {
        self.context.alias().free(self.into_raw())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // A destroyed context has already released the memory.
        self.context.free(self.ptr).ok();
    }
}

/// Owns a registration. Dropping it waits for the work that uses it.
#[derive(Debug)]
pub struct Registration {
    context: ManuallyDrop<Context>,
    ptr: Ptr,
    size: usize,
}

extent!(Registration);

impl Registration {
    /// As dropping it, but with the status.
    pub fn unregister(self) -> Result {
        let this = ManuallyDrop::new(self);
        this.context.unregister(this.ptr)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // A destroyed context has already undone the registration.
        self.context.unregister(self.ptr).ok();
    }
}

impl Context {
    /// Allocates a `VKF_MEMORY_*` kind for the first device.
    pub fn alloc(&self, kind: u32, size: usize) -> Result<Buffer> {
        self.alloc_on(0, kind, size)
    }

    pub fn alloc_on(&self, device: i32, kind: u32, size: usize) -> Result<Buffer> {
        self.alloc_with(device, kind, size, 0, 0)
    }

    pub fn alloc_with(
        &self,
        device: i32,
        kind: u32,
        size: usize,
        alignment: usize,
        flags: u32,
    ) -> Result<Buffer> {
        let ptr = self.alloc_raw(device, kind, size, alignment, flags)?;
        Ok(Buffer {
            context: self.alias(),
            ptr,
            size,
        })
    }

    /// Gives the allocation and its pitch.
    pub fn alloc_pitched(
        &self,
        device: i32,
        kind: u32,
        width: usize,
        rows: usize,
        flags: u32,
    ) -> Result<(Buffer, usize)> {
        let mut raw = std::ptr::null_mut();
        let pitch = fetch!(
            self.api,
            mem_alloc_pitched(self.raw, device, kind, width, rows, flags, &mut raw),
            0
        )?;
        let buffer = Buffer {
            context: self.alias(),
            ptr: raw.into(),
            size: pitch * rows,
        };
        Ok((buffer, pitch))
    }

    pub fn register(&self, ptr: impl Into<Ptr>, size: usize, flags: u32) -> Result<Registration> {
        let ptr = ptr.into();
        self.register_raw(ptr, size, flags)?;
        Ok(Registration {
            context: self.alias(),
            ptr,
            size,
        })
    }
}
