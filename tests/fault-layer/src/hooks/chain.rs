//! The loader's side of being a layer, and Vulkan's conventions for pointers.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use ash::vk::{self, Handle, TaggedStructure};

use crate::lock;

/// The start of `VkLayerInstanceLink` and of `VkLayerDeviceLink`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Link {
    next: *const Link,
    pub instance_function: vk::PFN_vkGetInstanceProcAddr,
    /// Only in a device's link.
    pub device_function: Option<vk::PFN_vkGetDeviceProcAddr>,
}

#[repr(C)]
struct LoaderInfo {
    header: vk::BaseOutStructure<'static>,
    purpose: u32,
    link: *const Link,
}

const LINK_INFO: u32 = 0;

/// # Safety
/// `first` is a `pNext` chain.
unsafe fn of_type(
    first: *const c_void,
    wanted: vk::StructureType,
) -> impl Iterator<Item = *mut c_void> {
    let present = |at: *mut vk::BaseOutStructure<'static>| (!at.is_null()).then_some(at);
    // SAFETY: the caller's promise.
    unsafe {
        std::iter::successors(present(first.cast_mut().cast()), move |&at| {
            present((*at).p_next)
        })
        .filter(move |&at| (*at).s_type == wanted)
        .map(|at| at.cast())
    }
}

/// # Safety
/// `first` is a `pNext` chain.
pub unsafe fn chained<T: TaggedStructure>(first: *const c_void) -> Option<*mut T> {
    // SAFETY: the caller's promise.
    let found = unsafe { of_type(first, T::STRUCTURE_TYPE) }.next();
    found.map(|at| at.cast())
}

/// Takes this layer's link, and leaves the next layer's in its place.
///
/// # Safety
/// `first` is the `pNext` chain that the loader passed to a create function.
pub unsafe fn take_link(first: *const c_void, kind: vk::StructureType) -> Link {
    // SAFETY: the caller's promise.
    unsafe {
        let mut infos = of_type(first, kind).map(|at| at.cast::<LoaderInfo>());
        let info = infos.find(|&info| (*info).purpose == LINK_INFO);
        let info = info.expect("the loader links its layers");
        let link = *(*info).link;
        (*info).link = link.next;
        link
    }
}

/// # Safety
/// `first` points to `count` items, unless that is 0.
pub unsafe fn array<'a, T>(first: *const T, count: u32) -> &'a [T] {
    match count {
        0 => &[],
        // SAFETY: the caller's promise.
        _ => unsafe { std::slice::from_raw_parts(first, count as usize) },
    }
}

/// Answers a call that first asks for a count and then for the items.
///
/// # Safety
/// `count` is valid, and `out` is null or has room for that many.
pub unsafe fn answer<T, U>(
    items: &[T],
    count: *mut u32,
    out: *mut U,
    store: impl Fn(&mut U, &T),
) -> vk::Result {
    // SAFETY: the caller's promise.
    unsafe {
        if out.is_null() || *count as usize > items.len() {
            *count = items.len() as u32;
        }
        if !out.is_null() {
            let slots = std::slice::from_raw_parts_mut(out, *count as usize);
            std::iter::zip(slots, items).for_each(|(slot, item)| store(slot, item));
        }
        match (*count as usize) < items.len() {
            true => vk::Result::INCOMPLETE,
            false => vk::Result::SUCCESS,
        }
    }
}

/// The loader's table, which starts an instance or a device and each of its dispatchable children.
///
/// # Safety
/// `handle` is live and dispatchable.
pub unsafe fn dispatch_key(handle: impl Handle) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *(handle.as_raw() as *const usize) }
}

/// The layer's state for each instance or device, by [`dispatch_key`].
pub struct Registry<T>(pub Mutex<BTreeMap<usize, Arc<T>>>);

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// # Safety
    /// `handle` is live and dispatchable.
    pub unsafe fn get(&self, handle: impl Handle) -> Arc<T> {
        // SAFETY: the caller's promise.
        lock(&self.0)[&unsafe { dispatch_key(handle) }].clone()
    }
}
