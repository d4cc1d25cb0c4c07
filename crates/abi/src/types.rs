use std::ffi::{c_char, c_void};

/// VKF_OK, VKF_NOT_READY or a negative VKF_ERROR_* value.
pub type VkfStatus = i32;

/// One or more devices, with their memory, streams, events and kernels.
pub struct VkfContext(());
/// An ordered queue of work.
pub struct VkfStream(());
/// A position in a stream that the host or another stream can wait for.
pub struct VkfEvent(());
/// A SPIR-V or PTX entry point, ready for every device of its context.
pub struct VkfKernel(());

/// Runs once on a library thread, with VKF_OK or VKF_ERROR_DEVICE_LOST. It must not throw.
pub type VkfCallback = Option<unsafe extern "C" fn(user: *mut c_void, status: VkfStatus)>;

/// Receives a log line, valid during the call. It runs on any thread, possibly on several at
/// once, and must not call vkferry. It may end its thread or the process.
pub type VkfLogCallback =
    Option<unsafe extern "C" fn(user: *mut c_void, level: u32, message: *const c_char)>;

/// Records into `command_buffer`, a primary VkCommandBuffer that the library begins and ends.
pub type VkfRecordCallback =
    Option<unsafe extern "C" fn(user: *mut c_void, command_buffer: *mut c_void)>;

/// As VkfRecordCallback. `buffers[i]` tells where range i is, and can be read until it returns.
pub type VkfRecordBuffersCallback = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        command_buffer: *mut c_void,
        buffers: *const *const VkfNativeBuffer,
    ),
>;

/// Uses `queue`, a VkQueue of VkfNativeDevice.queue_family, until it returns.
pub type VkfQueueCallback = Option<unsafe extern "C" fn(user: *mut c_void, queue: *mut c_void)>;

/// One VkPhysicalDevice*Features struct with its sType set. Its pNext is ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct VkfNativeFeatures {
    pub data: *const c_void,
    /// sizeof that struct.
    pub size: usize,
}

/// How to make a context. Zero is the default in every field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfContextDesc {
    pub struct_size: u32,
    /// 0: the device that VKFERRY_DEVICE names, else the best, following a scheduler's mask such as
    /// CUDA_VISIBLE_DEVICES.
    pub device_count: u32,
    /// Indices as enumerated, best first. One listed twice is two separate VkDevices.
    pub devices: *const u32,
    /// Bytes of device memory per device, replicas included. 0: all that the device has.
    pub memory_limit: u64,
    /// VKF_CONTEXT_* bits.
    pub flags: u64,
    /// The most threads that share one large copy. 0: VKFERRY_THREADS, else from the CPUs allowed.
    pub max_copy_threads: u32,
    pub reserved: u32,
    pub extension_count: u32,
    pub feature_count: u32,
    /// Names of further Vulkan device extensions to enable.
    pub extensions: *const *const c_char,
    /// Further Vulkan features to enable. One that a device lacks gives VKF_ERROR_UNSUPPORTED.
    pub features: *const VkfNativeFeatures,
}

/// A Vulkan memory heap.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfHeap {
    pub size: u64,
    /// VKF_HEAP_* bits.
    pub flags: u32,
    pub reserved: u32,
}

/// What a device is and what it can do.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct VkfDeviceProperties {
    pub struct_size: u32,
    /// The device's index as enumerated.
    pub index: u32,
    /// VKF_DEVICE_* bits that hold.
    pub flags: u32,
    /// VKF_DEVICE_* bits that would hold but for VKFERRY_DISABLE.
    pub disabled_flags: u32,
    pub vendor_id: u32,
    pub device_id: u32,
    /// As VK_MAKE_API_VERSION packs it.
    pub vulkan_version: u32,
    pub subgroup_size: u32,
    /// Bytes of device-local memory.
    pub memory_size: u64,
    /// The largest allocation, less its alignment if that is above 4 KiB. VKF_DEVICE_SPARSE lifts it
    /// for device memory, and managed memory may exceed it. Mesa's drivers have no way past it: AMD's
    /// and Intel's end at 4 GiB, and NVK at 2 GiB.
    pub max_allocation_size: u64,
    pub max_group_count: [u32; 3],
    pub max_group_size: [u32; 3],
    pub max_group_invocations: u32,
    /// Bytes of shared memory in a workgroup.
    pub max_shared_memory: u32,
    /// Bytes of kernel arguments: at least 128, and since API version 2 at least 4096.
    pub max_args_size: u32,
    pub heap_count: u32,
    pub heaps: [VkfHeap; 16],
    /// Vulkan's deviceUUID. Under NVIDIA's driver, the same bytes as the device's CUDA UUID.
    pub uuid: [u8; 16],
    pub name: [c_char; 256],
    /// The driver's name and version.
    pub driver: [c_char; 256],
    /// The bit `1 << kind` for each VKF_MEMORY_* kind that can have VKF_ALLOC_SAME_ADDRESS. The
    /// others give VKF_ERROR_UNSUPPORTED. Since API version 2.
    pub same_address_kinds: u32,
    /// NVIDIA's multiprocessors, AMD's compute units, or the CPUs of a software device. 0 if the
    /// driver does not tell, as Intel's does not. This and the rest are since API version 2.
    pub multiprocessor_count: u32,
    /// VKF_ATOMIC_* bits, for memory that is reached by pointer.
    pub buffer_atomics: u32,
    /// VKF_ATOMIC_* bits, for shared memory.
    pub shared_atomics: u32,
    /// VKF_SUBGROUP_* bits.
    pub subgroup_operations: u32,
    /// As Linux names it, such as "0000:c3:00.0". Empty if the driver does not tell.
    pub pci_address: [c_char; 20],
}

/// What a pointer points into.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfPointerInfo {
    pub struct_size: u32,
    /// A VKF_MEMORY_* value.
    pub kind: u32,
    /// The device it was allocated for; VKF_LOCATION_HOST for registered and pageable memory.
    pub device: i32,
    /// VKF_POINTER_* bits.
    pub flags: u32,
    /// The start of the allocation, or of the latest registration that covers the pointer.
    /// NULL for pageable memory.
    pub base: *mut c_void,
    /// Its requested size.
    pub size: usize,
}

/// A context's counters. Those of work are complete once that work is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfStats {
    pub struct_size: u32,
    pub reserved: u32,
    /// The requested sizes of allocations that are not yet freed.
    pub bytes_in_use: u64,
    /// What their pools hold, replicas and caches included. Staging is counted apart.
    pub bytes_reserved: u64,
    /// Bytes that went through a bounce buffer.
    pub bytes_staged: u64,
    /// Bytes copied to make a location valid. Device to device counts once.
    pub bytes_migrated: u64,
    /// Calls of vkQueueSubmit so far.
    pub submits: u64,
    /// Allocations and imports that the driver has granted so far.
    pub driver_allocations: u64,
    /// What bounce buffers and copy tables hold now.
    pub staging_reserved: u64,
    /// The highest bytes_in_use since creation or the last vkf_mem_trim.
    pub peak_bytes_in_use: u64,
    /// The highest bytes_reserved since creation or the last vkf_mem_trim.
    pub peak_bytes_reserved: u64,
}

/// The counters of one device of a context.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfDeviceStats {
    pub struct_size: u32,
    pub reserved: u32,
    /// Device memory held now; this is what memory_limit bounds.
    pub bytes_reserved: u64,
    /// Managed bytes copied to this device.
    pub bytes_migrated_in: u64,
    /// Managed bytes copied from this device, write-backs included.
    pub bytes_migrated_out: u64,
    /// The sizes of the replicas evicted from this device.
    pub bytes_evicted: u64,
    /// The part of bytes_evicted that was valid nowhere else, and went back to the host.
    pub bytes_written_back: u64,
    /// The requested sizes of the allocations and replicas in this device's memory.
    pub bytes_in_use: u64,
    /// The part of bytes_in_use that comes from vkf_mem_alloc_async.
    pub async_bytes_in_use: u64,
    /// The highest bytes_reserved since creation, vkf_context_reset_peaks or vkf_mem_trim.
    pub peak_bytes_reserved: u64,
    /// The same for bytes_in_use.
    pub peak_bytes_in_use: u64,
    /// The same for async_bytes_in_use.
    pub peak_async_bytes_in_use: u64,
}

/// The traffic that took one route, migrations included.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfRouteStats {
    pub struct_size: u32,
    pub reserved: u32,
    /// Copies and sets. One that crosses kinds of memory counts once for each stretch.
    pub operations: u64,
    pub bytes: u64,
}

/// Where managed bytes are valid once the work enqueued so far is done.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfResidency {
    pub struct_size: u32,
    /// 1 if the host holds every byte of the range.
    pub on_host: u32,
    /// Bit d is set if device d holds every byte of the range.
    pub devices: u64,
    /// How many leading bytes are valid in the same places as the first; step by it to walk a range.
    pub uniform_size: usize,
}

/// One copy of a batch.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfCopy {
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub size: usize,
}

/// A copy of `depth` slices of `height` rows of `width` bytes. Pitches are in bytes; 0 means dense.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfCopy3D {
    pub struct_size: u32,
    pub reserved: u32,
    pub dst: *mut c_void,
    pub dst_row_pitch: usize,
    pub dst_slice_pitch: usize,
    pub src: *const c_void,
    pub src_row_pitch: usize,
    pub src_slice_pitch: usize,
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

/// A set of `depth` slices of `height` rows of `width` bytes. Pitches are in bytes; 0 means dense.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfSet3D {
    pub struct_size: u32,
    /// 1 to 16, and a divisor of `width`. 0 means 1.
    pub pattern_size: u32,
    /// Repeated from the start of each row.
    pub pattern: [u8; 16],
    pub dst: *mut c_void,
    pub row_pitch: usize,
    pub slice_pitch: usize,
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

/// The value of one specialisation constant. An id that the module lacks is ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfConstant {
    pub id: u32,
    /// The size of the constant's type: 1, 2, 4 or 8. A bool has 4, and 0 means 4.
    pub size: u32,
    /// The value's bits, in the low `size` bytes.
    pub value: u64,
}

/// How to make a kernel. Everything is copied at the call.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfKernelDesc {
    pub struct_size: u32,
    pub reserved: u32,
    /// A SPIR-V module. With VKF_CONTEXT_PTX it may be PTX text instead, at any alignment.
    pub spirv: *const u32,
    /// In bytes. PTX may end in a zero byte.
    pub spirv_size: usize,
    /// NULL: "main", or the only entry of PTX.
    pub entry_point: *const c_char,
    pub constants: *const VkfConstant,
    pub constant_count: usize,
    /// What the trace calls it. NULL: the entry point.
    pub name: *const c_char,
    /// VKF_KERNEL_* bits.
    pub flags: u64,
}

/// Memory that a launch uses. Unless arg_offset is VKF_NO_ARG, ptr's device address replaces the
/// eight bytes of the arguments there: they are aligned, inside the arguments, named once, and
/// hold 0 or ptr. A range of size 0 uses nothing; if its ptr is NULL, so is its address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfRange {
    pub ptr: *const c_void,
    pub size: usize,
    /// A VKF_ACCESS_* value.
    pub access: u32,
    pub arg_offset: u32,
}

/// What a kernel takes as one of its arguments.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfArgInfo {
    /// The bytes that vkf_kernel_call reads. For a struct of SPIR-V, that leaves out padding at its
    /// end.
    pub size: u32,
    /// A VKF_ARG_* value.
    pub kind: u32,
}

/// A launch with arguments by value, for vkf_kernel_call.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfCall {
    pub struct_size: u32,
    pub arg_count: u32,
    /// A pointer to the value of each argument, in the kernel's order.
    pub args: *const *mut c_void,
    pub groups: [u32; 3],
    /// All 0: as the module says.
    pub group_size: [u32; 3],
    /// Bytes of shared memory that are sized at the call: see VKF_SHARED_SIZE_ID.
    pub shared_size: u32,
    pub range_count: u32,
    /// Optional. Each arg_offset is VKF_NO_ARG.
    pub ranges: *const VkfRange,
}

/// A device's Vulkan objects. They belong to the context and last as long as it does.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfNativeDevice {
    pub struct_size: u32,
    /// The family whose queues run vkf_native_record's commands. The queues are the library's, and
    /// vkf_native_with_queue lends one.
    pub queue_family: u32,
    /// VkInstance.
    pub instance: *mut c_void,
    /// VkPhysicalDevice.
    pub physical_device: *mut c_void,
    /// VkDevice.
    pub device: *mut c_void,
    /// Cast to PFN_vkGetInstanceProcAddr.
    pub get_instance_proc_addr: Option<unsafe extern "C" fn()>,
}

/// The buffer behind a pointer. It belongs to the library. One from vkf_native_buffer lasts until
/// the memory is freed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfNativeBuffer {
    pub struct_size: u32,
    pub reserved: u32,
    /// VkBuffer, with storage, uniform, indirect, transfer and device address usage.
    pub buffer: u64,
    pub offset: u64,
}

/// Device memory as an opaque descriptor, for Vulkan, CUDA or HIP to import.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct VkfExport {
    pub struct_size: u32,
    /// The caller's, to close or to give to an importer. The memory is a dedicated allocation.
    pub fd: i32,
    /// The size to import.
    pub memory_size: u64,
    /// Where the pointer lies in it.
    pub offset: u64,
}
