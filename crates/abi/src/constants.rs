use crate::VkfStatus;

/// The version to pass to vkf_get_api.
pub const VKF_API_VERSION: u32 = 2;

/// Success.
pub const VKF_OK: VkfStatus = 0;
/// From a query or a timed wait: try again. Not an error.
pub const VKF_NOT_READY: VkfStatus = 1;
/// A value, flag or pointer that the call cannot take.
pub const VKF_ERROR_INVALID_ARGUMENT: VkfStatus = -1;
/// A null, destroyed or wrong-typed handle.
pub const VKF_ERROR_INVALID_HANDLE: VkfStatus = -2;
/// A range runs past the requested size of its allocation.
pub const VKF_ERROR_OUT_OF_RANGE: VkfStatus = -3;
/// Memory or another resource ran out, or a VKF_MAX_* count of live objects was reached.
pub const VKF_ERROR_OUT_OF_MEMORY: VkfStatus = -4;
/// No Vulkan loader, no usable driver, or no device that matches the request.
pub const VKF_ERROR_NO_DEVICE: VkfStatus = -5;
/// The device or its driver cannot do this.
pub const VKF_ERROR_UNSUPPORTED: VkfStatus = -6;
/// Enqueued work failed. The context stays lost: destroy it and make another.
pub const VKF_ERROR_DEVICE_LOST: VkfStatus = -7;
/// Called in the forked child of a process that had used Vulkan.
pub const VKF_ERROR_FORKED: VkfStatus = -8;
/// A fault in vkferry, or an answer from the driver that it does not expect.
pub const VKF_ERROR_INTERNAL: VkfStatus = -9;
/// A call that can wait was made inside a stream callback.
pub const VKF_ERROR_WOULD_BLOCK: VkfStatus = -10;

/// Memory that is unknown to the library.
pub const VKF_MEMORY_PAGEABLE: u32 = 0;
/// Device-local; the host must not touch it.
pub const VKF_MEMORY_DEVICE: u32 = 1;
/// Host-visible, coherent and cached; kernels reach it in place.
pub const VKF_MEMORY_HOST: u32 = 2;
/// Host-visible, coherent, device-local where possible; slow for the host to read.
pub const VKF_MEMORY_UPLOAD: u32 = 3;
/// One pointer; the data follows its use. The host needs vkf_mem_acquire_host.
pub const VKF_MEMORY_MANAGED: u32 = 4;
/// The caller's own memory, after vkf_host_register.
pub const VKF_MEMORY_REGISTERED: u32 = 5;

/// Context flag: fail instead of using a software device.
pub const VKF_CONTEXT_NO_SOFTWARE: u64 = 1;
/// Context flag, if no device is listed: take every card that has the default device's driver and
/// that a scheduler's masks allow, in their order, or all that VKFERRY_DEVICE lists. Since API
/// version 2.
pub const VKF_CONTEXT_ALL_DEVICES: u64 = 2;
/// Context flag: its devices with VKF_DEVICE_PTX take PTX. That starts CUDA in the process, as a
/// first CUDA call does. Since API version 2.
pub const VKF_CONTEXT_PTX: u64 = 8;
/// Stream flag: copies and sets without a stream do not wait for this one.
pub const VKF_STREAM_NON_BLOCKING: u32 = 1;
/// Stream flag: as with CUDA's null stream, its work comes after the earlier work of its device's
/// streams that have no flag, and theirs comes after its own. Since API version 2.
pub const VKF_STREAM_LEGACY: u32 = 2;
/// Event flag: take a device timestamp at each record, for vkf_event_elapsed.
pub const VKF_EVENT_TIMING: u32 = 1;
/// Kernel flag: a launch touches only the ranges that it lists, as their access says. It may then
/// overlap work that it does not conflict with, also on its own stream.
pub const VKF_KERNEL_ONLY_RANGES: u64 = 1;
/// Kernel flag: a call passes a pointer into no live memory of the context as it is, as CUDA does,
/// instead of refusing it. The kernel must not follow it. Since API version 2.
pub const VKF_KERNEL_FOREIGN_POINTERS: u64 = 2;
/// Allocation flag: the pointer is also the address that kernels on the allocation's device use.
/// VkfDeviceProperties.same_address_kinds tells which kinds can have it.
pub const VKF_ALLOC_SAME_ADDRESS: u32 = 1;
/// Allocation flag, for device memory: vkf_mem_export can share it.
pub const VKF_ALLOC_EXPORTABLE: u32 = 2;
/// Allocation flag, for host and managed memory: its pages are the process's own, which O_DIRECT,
/// RDMA and other contexts can pin. Without it, they may be a mapping of the driver's. Without
/// VKF_DEVICE_HOST_IMPORT, only managed memory that lacks the same address is sure to get it.
pub const VKF_ALLOC_IMPORTABLE: u32 = 4;
/// Registration flag: refuse every write to the range.
pub const VKF_REGISTER_READ_ONLY: u32 = 1;
/// Registration flag: fail with VKF_ERROR_UNSUPPORTED instead of staging. It also pins what would
/// be staged only because pinned pages slow the driver down.
pub const VKF_REGISTER_REQUIRE_PINNED: u32 = 2;
/// Pointer flag: every device reaches all of this host memory without staging.
pub const VKF_POINTER_PINNED: u32 = 1;

/// The bytes are read; other copies of them stay valid.
pub const VKF_ACCESS_READ: u32 = 1;
/// The bytes are read and written.
pub const VKF_ACCESS_READ_WRITE: u32 = 2;
/// Every byte is written; what was there is undefined.
pub const VKF_ACCESS_OVERWRITE: u32 = 3;

/// The host as a location. Any other location is a device's position in the context.
pub const VKF_LOCATION_HOST: i32 = -1;
/// For VkfRange.arg_offset: the range's address is not written into the arguments.
pub const VKF_NO_ARG: u32 = u32::MAX;
/// The id of the 4-byte specialisation constant that gets a nonzero VkfCall.shared_size, perhaps
/// rounded up. A SPIR-V kernel sizes a shared array by it.
pub const VKF_SHARED_SIZE_ID: u32 = 2000;

/// Argument kind: a pointer, a vector, a struct, or bits whose type the module does not tell.
pub const VKF_ARG_OTHER: u32 = 0;
/// Argument kind: an integer. In PTX it may be a pointer too.
pub const VKF_ARG_INTEGER: u32 = 1;
/// Argument kind: a float.
pub const VKF_ARG_FLOAT: u32 = 2;

/// Log level: a context was lost.
pub const VKF_LOG_ERROR: u32 = 1;
/// Log level: slower than it could be, or leaked.
pub const VKF_LOG_WARNING: u32 = 2;
/// Log level: devices and their routes.
pub const VKF_LOG_INFO: u32 = 3;
/// Log level: driver allocations, evictions and refused calls.
pub const VKF_LOG_DEBUG: u32 = 4;

/// Device flag: a CPU implementation of Vulkan, such as lavapipe.
pub const VKF_DEVICE_SOFTWARE: u32 = 1;
/// Device flag: device memory is host memory, as on every integrated GPU, so managed memory that
/// fits one of its allocations has one copy. Off with VKFERRY_DISABLE=unified.
pub const VKF_DEVICE_UNIFIED: u32 = 2;
/// Device flag: the driver offers to pin host memory. Off with VKFERRY_DISABLE=host_import.
pub const VKF_DEVICE_HOST_IMPORT: u32 = 4;
/// Device flag: the CPU can write all device memory. Off with VKFERRY_DISABLE=mapped_device.
pub const VKF_DEVICE_MAPPED: u32 = 8;
/// Device flag: device memory can exceed max_allocation_size. Off with VKFERRY_DISABLE=sparse.
pub const VKF_DEVICE_SPARSE: u32 = 16;
/// Device flag: the library's copy and set shaders run. Off with VKFERRY_DISABLE=gather.
pub const VKF_DEVICE_GATHER: u32 = 32;
/// Device flag: copy engines have queues of their own.
pub const VKF_DEVICE_COPY_ENGINES: u32 = 64;
/// Device flag: VKF_EVENT_TIMING works.
pub const VKF_DEVICE_TIMESTAMPS: u32 = 128;
/// Device flag: VKF_ALLOC_EXPORTABLE works.
pub const VKF_DEVICE_EXPORT: u32 = 256;
/// Device flag: kernels can use 64-bit integers.
pub const VKF_DEVICE_INT64: u32 = 512;
/// Device flag: kernels can use 64-bit floats.
pub const VKF_DEVICE_FLOAT64: u32 = 1024;
/// Device flag: CUDA_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES or ZE_AFFINITY_MASK
/// leaves it out, so it may be another job's. It can still be named. Since API version 2.
pub const VKF_DEVICE_OUTSIDE_MASK: u32 = 2048;
/// Device flag: VKF_CONTEXT_PTX works, as only on NVIDIA's own driver. Off with VKFERRY_DISABLE=ptx,
/// and in such a context if CUDA lacks the card. This flag and the next three are since API
/// version 2.
pub const VKF_DEVICE_PTX: u32 = 4096;
/// Device flag: kernels can compute with, load and store 8-bit integers.
pub const VKF_DEVICE_INT8: u32 = 8192;
/// Device flag: the same for 16-bit integers.
pub const VKF_DEVICE_INT16: u32 = 16384;
/// Device flag: the same for 16-bit floats.
pub const VKF_DEVICE_FLOAT16: u32 = 32768;

/// Atomics: all operations on 64-bit integers. Every device has those on 32-bit ones.
pub const VKF_ATOMIC_INT64: u32 = 1;
/// Atomics: addition of 32-bit floats.
pub const VKF_ATOMIC_FLOAT32_ADD: u32 = 2;
/// Atomics: addition of 64-bit floats.
pub const VKF_ATOMIC_FLOAT64_ADD: u32 = 4;

/// Subgroup operations: electing and barriers. These bits are Vulkan's VkSubgroupFeatureFlags.
pub const VKF_SUBGROUP_BASIC: u32 = 1;
/// Subgroup operations: all and any.
pub const VKF_SUBGROUP_VOTE: u32 = 2;
/// Subgroup operations: reductions and scans.
pub const VKF_SUBGROUP_ARITHMETIC: u32 = 4;
/// Subgroup operations: ballots and broadcasts.
pub const VKF_SUBGROUP_BALLOT: u32 = 8;
/// Subgroup operations: shuffles by index and by xor.
pub const VKF_SUBGROUP_SHUFFLE: u32 = 16;
/// Subgroup operations: shuffles up and down.
pub const VKF_SUBGROUP_SHUFFLE_RELATIVE: u32 = 32;
/// Subgroup operations: reductions in clusters.
pub const VKF_SUBGROUP_CLUSTERED: u32 = 64;
/// Subgroup operations: exchanges in fours.
pub const VKF_SUBGROUP_QUAD: u32 = 128;

/// Heap flag: the device's own memory.
pub const VKF_HEAP_DEVICE_LOCAL: u32 = 1;
/// Heap flag: the host can map it.
pub const VKF_HEAP_HOST_VISIBLE: u32 = 2;
/// Heap flag: the host can map it through its caches, and so read it at full speed.
pub const VKF_HEAP_HOST_CACHED: u32 = 4;

/// Route: a CPU copy or set, between host memory or in the cached memory of a unified device.
pub const VKF_ROUTE_HOST: u32 = 0;
/// Route: a copy that the CPU makes through a mapping of device memory.
pub const VKF_ROUTE_MAPPED: u32 = 1;
/// Route: small copies and sets, many to one compute dispatch.
pub const VKF_ROUTE_GATHER: u32 = 2;
/// Route: the driver's copy and fill commands, on a copy engine for bulk.
pub const VKF_ROUTE_ENGINE: u32 = 3;
/// Route: a compute shader, for a large or pitched copy or set.
pub const VKF_ROUTE_SHADER: u32 = 4;
/// Route: worker threads and bounce buffers, for memory that is not pinned.
pub const VKF_ROUTE_STAGED: u32 = 5;
/// Route: from one device to another, through host memory.
pub const VKF_ROUTE_PEER: u32 = 6;

/// The most devices in a context.
pub const VKF_MAX_DEVICES: u32 = 32;
/// The most live streams in a context.
pub const VKF_MAX_STREAMS: u32 = 4096;
/// The most live events in a process; also the most kernels, and the most contexts.
pub const VKF_MAX_EVENTS: u32 = 1048576;
/// The most live registrations in a context.
pub const VKF_MAX_REGISTRATIONS: u32 = 262144;
/// Enqueueing waits while a stream has this many operations pending.
pub const VKF_MAX_PENDING: u32 = 262144;
/// The most pageable bytes that a stream saves for its pending uploads. A copy past that waits, or
/// gives VKF_ERROR_OUT_OF_MEMORY if a callback holds those up.
pub const VKF_MAX_CAPTURED: u32 = 1073741824;
/// The most ranges in a launch.
pub const VKF_MAX_RANGES: u32 = 65536;
/// The most copies in a batch, and rows in an extent of managed memory.
pub const VKF_MAX_BATCH: u32 = 1048576;
/// The most bytes of a kernel's arguments.
pub const VKF_MAX_ARGS_SIZE: u32 = 4096;
/// The largest SPIR-V or PTX module, in bytes.
pub const VKF_MAX_MODULE_SIZE: u32 = 67108864;
