/* The CUDA runtime's host API, on vkferry. What is not declared here does not exist.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef VKFERRY_CUDA_RUNTIME_API_H
#define VKFERRY_CUDA_RUNTIME_API_H

/* Generated: edit crates/cuda or scripts/cuda-header, then run scripts/generate. */

#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "vector_types.h"

/* Tells this runtime from NVIDIA's. */
#define VKFERRY_CUDA 1

#define CUDARTAPI
#define CUDART_CB
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

/* Each symbol has a prefix, so that NVIDIA's runtime can be in the same process. */
#define VKF_CUDA_SYMBOL(name) __asm__("vkf_" #name)

#ifdef __cplusplus
#define VKF_CUDA_DEFAULT(value) = value
extern "C" {
#else
#define VKF_CUDA_DEFAULT(value)
#endif

struct VkfContext;
struct VkfStream;

/**
 * The release of CUDA whose API this follows.
 */
#define CUDART_VERSION 13000

#define cudaCpuDeviceId -1

#define cudaInvalidDeviceId -2

#define cudaDeviceScheduleAuto 0

#define cudaDeviceScheduleSpin 1

#define cudaDeviceScheduleYield 2

#define cudaDeviceScheduleBlockingSync 4

#define cudaDeviceScheduleMask 7

#define cudaDeviceMapHost 8

#define cudaDeviceLmemResizeToMax 16

#define cudaHostAllocDefault 0

#define cudaHostAllocPortable 1

#define cudaHostAllocMapped 2

#define cudaHostAllocWriteCombined 4

#define cudaHostRegisterDefault 0

#define cudaHostRegisterPortable 1

#define cudaHostRegisterMapped 2

#define cudaHostRegisterReadOnly 8

#define cudaMemAttachGlobal 1

#define cudaMemAttachHost 2

#define cudaMemAttachSingle 4

#define cudaStreamDefault 0

#define cudaStreamNonBlocking 1

#define cudaEventDefault 0

#define cudaEventBlockingSync 1

#define cudaEventDisableTiming 2

#define cudaEventRecordDefault 0

#define cudaEventWaitDefault 0

/**
 * Some of these are never given, and are here for code that names them.
 */
typedef enum cudaError {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorCudartUnloading = 4,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidPitchValue = 12,
  cudaErrorInvalidSymbol = 13,
  cudaErrorInvalidHostPointer = 16,
  cudaErrorInvalidDevicePointer = 17,
  cudaErrorInvalidMemcpyDirection = 21,
  cudaErrorNotYetImplemented = 31,
  cudaErrorStubLibrary = 34,
  cudaErrorInsufficientDriver = 35,
  cudaErrorDevicesUnavailable = 46,
  cudaErrorMissingConfiguration = 52,
  cudaErrorInvalidDeviceFunction = 98,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorInvalidKernelImage = 200,
  cudaErrorDeviceUninitialized = 201,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorECCUncorrectable = 214,
  cudaErrorUnsupportedLimit = 215,
  cudaErrorDeviceAlreadyInUse = 216,
  cudaErrorPeerAccessUnsupported = 217,
  cudaErrorInvalidPtx = 218,
  cudaErrorUnsupportedPtxVersion = 222,
  cudaErrorInvalidSource = 300,
  cudaErrorFileNotFound = 301,
  cudaErrorOperatingSystem = 304,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorIllegalState = 401,
  cudaErrorSymbolNotFound = 500,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorLaunchOutOfResources = 701,
  cudaErrorLaunchTimeout = 702,
  cudaErrorPeerAccessAlreadyEnabled = 704,
  cudaErrorPeerAccessNotEnabled = 705,
  cudaErrorSetOnActiveProcess = 708,
  cudaErrorContextIsDestroyed = 709,
  cudaErrorAssert = 710,
  cudaErrorTooManyPeers = 711,
  cudaErrorHostMemoryAlreadyRegistered = 712,
  cudaErrorHostMemoryNotRegistered = 713,
  cudaErrorHardwareStackError = 714,
  cudaErrorIllegalInstruction = 715,
  cudaErrorMisalignedAddress = 716,
  cudaErrorInvalidAddressSpace = 717,
  cudaErrorInvalidPc = 718,
  cudaErrorLaunchFailure = 719,
  cudaErrorCooperativeLaunchTooLarge = 720,
  cudaErrorNotPermitted = 800,
  cudaErrorNotSupported = 801,
  cudaErrorSystemNotReady = 802,
  cudaErrorSystemDriverMismatch = 803,
  cudaErrorTimeout = 909,
  cudaErrorUnknown = 999,
} cudaError;

typedef enum cudaMemcpySrcAccessOrder {
  cudaMemcpySrcAccessOrderInvalid = 0,
  cudaMemcpySrcAccessOrderStream = 1,
  cudaMemcpySrcAccessOrderDuringApiCall = 2,
  cudaMemcpySrcAccessOrderAny = 3,
} cudaMemcpySrcAccessOrder;

typedef enum cudaMemLocationType {
  cudaMemLocationTypeInvalid = 0,
  cudaMemLocationTypeDevice = 1,
  cudaMemLocationTypeHost = 2,
  cudaMemLocationTypeHostNuma = 3,
  cudaMemLocationTypeHostNumaCurrent = 4,
} cudaMemLocationType;

typedef enum cudaMemcpy3DOperandType {
  cudaMemcpyOperandTypePointer = 1,
} cudaMemcpy3DOperandType;

typedef enum cudaMemcpyKind {
  cudaMemcpyHostToHost = 0,
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3,
  cudaMemcpyDefault = 4,
} cudaMemcpyKind;

typedef enum cudaMemoryAdvise {
  cudaMemAdviseSetReadMostly = 1,
  cudaMemAdviseUnsetReadMostly = 2,
  cudaMemAdviseSetPreferredLocation = 3,
  cudaMemAdviseUnsetPreferredLocation = 4,
  cudaMemAdviseSetAccessedBy = 5,
  cudaMemAdviseUnsetAccessedBy = 6,
} cudaMemoryAdvise;

/**
 * Only the hints are declared.
 */
typedef enum cudaJitOption {
  cudaJitMaxRegisters = 0,
  cudaJitOptimizationLevel = 7,
  cudaJitGenerateDebugInfo = 11,
  cudaJitGenerateLineInfo = 13,
} cudaJitOption;

typedef enum cudaLibraryOption {
  cudaLibraryBinaryIsPreserved = 1,
} cudaLibraryOption;

typedef enum cudaMemoryType {
  cudaMemoryTypeUnregistered = 0,
  cudaMemoryTypeHost = 1,
  cudaMemoryTypeDevice = 2,
  cudaMemoryTypeManaged = 3,
} cudaMemoryType;

typedef enum cudaMemAllocationType {
  cudaMemAllocationTypeInvalid = 0,
  cudaMemAllocationTypePinned = 1,
} cudaMemAllocationType;

typedef enum cudaMemAllocationHandleType {
  cudaMemHandleTypeNone = 0,
} cudaMemAllocationHandleType;

typedef enum cudaMemPoolAttr {
  cudaMemPoolReuseFollowEventDependencies = 1,
  cudaMemPoolReuseAllowOpportunistic = 2,
  cudaMemPoolReuseAllowInternalDependencies = 3,
  cudaMemPoolAttrReleaseThreshold = 4,
  cudaMemPoolAttrReservedMemCurrent = 5,
  cudaMemPoolAttrReservedMemHigh = 6,
  cudaMemPoolAttrUsedMemCurrent = 7,
  cudaMemPoolAttrUsedMemHigh = 8,
} cudaMemPoolAttr;

typedef enum cudaMemAccessFlags {
  cudaMemAccessFlagsProtNone = 0,
  cudaMemAccessFlagsProtRead = 1,
  cudaMemAccessFlagsProtReadWrite = 3,
} cudaMemAccessFlags;

typedef enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock = 1,
  cudaDevAttrMaxBlockDimX = 2,
  cudaDevAttrMaxBlockDimY = 3,
  cudaDevAttrMaxBlockDimZ = 4,
  cudaDevAttrMaxGridDimX = 5,
  cudaDevAttrMaxGridDimY = 6,
  cudaDevAttrMaxGridDimZ = 7,
  cudaDevAttrMaxSharedMemoryPerBlock = 8,
  cudaDevAttrTotalConstantMemory = 9,
  cudaDevAttrWarpSize = 10,
  cudaDevAttrMaxPitch = 11,
  cudaDevAttrMaxRegistersPerBlock = 12,
  cudaDevAttrTextureAlignment = 14,
  cudaDevAttrGpuOverlap = 15,
  cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrIntegrated = 18,
  cudaDevAttrCanMapHostMemory = 19,
  cudaDevAttrComputeMode = 20,
  cudaDevAttrConcurrentKernels = 31,
  cudaDevAttrPciBusId = 33,
  cudaDevAttrPciDeviceId = 34,
  cudaDevAttrMaxThreadsPerMultiProcessor = 39,
  cudaDevAttrAsyncEngineCount = 40,
  cudaDevAttrUnifiedAddressing = 41,
  cudaDevAttrPciDomainId = 50,
  cudaDevAttrComputeCapabilityMajor = 75,
  cudaDevAttrComputeCapabilityMinor = 76,
  cudaDevAttrStreamPrioritiesSupported = 78,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81,
  cudaDevAttrMaxRegistersPerMultiprocessor = 82,
  cudaDevAttrManagedMemory = 83,
  cudaDevAttrPageableMemoryAccess = 88,
  cudaDevAttrConcurrentManagedAccess = 89,
  cudaDevAttrCanUseHostPointerForRegisteredMem = 91,
  cudaDevAttrCooperativeLaunch = 95,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
  cudaDevAttrHostRegisterSupported = 99,
  cudaDevAttrDirectManagedMemAccessFromHost = 101,
  cudaDevAttrMaxBlocksPerMultiprocessor = 106,
  cudaDevAttrHostRegisterReadOnlySupported = 113,
  cudaDevAttrMemoryPoolsSupported = 115,
} cudaDeviceAttr;

typedef enum cudaComputeMode {
  cudaComputeModeDefault = 0,
  cudaComputeModeExclusive = 1,
  cudaComputeModeProhibited = 2,
  cudaComputeModeExclusiveProcess = 3,
} cudaComputeMode;

typedef enum cudaMemcpyFlags {
  cudaMemcpyFlagDefault = 0,
  cudaMemcpyFlagPreferOverlapWithCompute = 1,
} cudaMemcpyFlags;

typedef struct CUevent_st CUevent_st;

typedef struct CUkern_st CUkern_st;

typedef struct CUlib_st CUlib_st;

typedef struct CUmemPoolHandle_st CUmemPoolHandle_st;

typedef struct CUstream_st CUstream_st;

typedef enum cudaError cudaError_t;

/**
 * A row has `pitch` bytes, and a slice `ysize` rows.
 */
typedef struct cudaPitchedPtr {
  void *ptr;
  size_t pitch;
  size_t xsize;
  size_t ysize;
} cudaPitchedPtr;

/**
 * The width is in bytes.
 */
typedef struct cudaExtent {
  size_t width;
  size_t height;
  size_t depth;
} cudaExtent;

typedef struct cudaMemLocation {
  enum cudaMemLocationType type;
  int id;
} cudaMemLocation;

typedef struct cudaMemcpyAttributes {
  enum cudaMemcpySrcAccessOrder srcAccessOrder;
  struct cudaMemLocation srcLocHint;
  struct cudaMemLocation dstLocHint;
  unsigned int flags;
} cudaMemcpyAttributes;

typedef struct CUstream_st *cudaStream_t;

/**
 * A row has `rowLength` bytes, and a slice `layerHeight` rows. 0 means as many as are copied.
 */
typedef struct VkfCudaPointerOperand {
  void *ptr;
  size_t rowLength;
  size_t layerHeight;
  struct cudaMemLocation locHint;
} VkfCudaPointerOperand;

/**
 * In CUDA this is a union, which may hold an array instead.
 */
typedef struct VkfCudaOperand {
  struct VkfCudaPointerOperand ptr;
} VkfCudaOperand;

typedef struct cudaMemcpy3DOperand {
  enum cudaMemcpy3DOperandType type;
  struct VkfCudaOperand op;
} cudaMemcpy3DOperand;

typedef struct cudaMemcpy3DBatchOp {
  struct cudaMemcpy3DOperand src;
  struct cudaMemcpy3DOperand dst;
  struct cudaExtent extent;
  enum cudaMemcpySrcAccessOrder srcAccessOrder;
  unsigned int flags;
} cudaMemcpy3DBatchOp;

typedef void (*cudaHostFn_t)(void *user);

typedef void (*cudaStreamCallback_t)(cudaStream_t stream, cudaError_t status, void *user);

typedef struct cudaPos {
  size_t x;
  size_t y;
  size_t z;
} cudaPos;

/**
 * There are no arrays, so those fields are NULL.
 */
typedef struct cudaMemcpy3DParms {
  void *srcArray;
  struct cudaPos srcPos;
  struct cudaPitchedPtr srcPtr;
  void *dstArray;
  struct cudaPos dstPos;
  struct cudaPitchedPtr dstPtr;
  struct cudaExtent extent;
  enum cudaMemcpyKind kind;
} cudaMemcpy3DParms;

typedef struct cudaMemcpy3DPeerParms {
  void *srcArray;
  struct cudaPos srcPos;
  struct cudaPitchedPtr srcPtr;
  int srcDevice;
  void *dstArray;
  struct cudaPos dstPos;
  struct cudaPitchedPtr dstPtr;
  int dstDevice;
  struct cudaExtent extent;
} cudaMemcpy3DPeerParms;

typedef struct CUevent_st *cudaEvent_t;

typedef struct CUlib_st *cudaLibrary_t;

typedef struct CUkern_st *cudaKernel_t;

typedef struct cudaPointerAttributes {
  enum cudaMemoryType type;
  int device;
  void *devicePointer;
  void *hostPointer;
  long reserved[8];
} cudaPointerAttributes;

typedef struct CUmemPoolHandle_st *cudaMemPool_t;

typedef struct cudaMemPoolProps {
  enum cudaMemAllocationType allocType;
  enum cudaMemAllocationHandleType handleTypes;
  struct cudaMemLocation location;
  void *win32SecurityAttributes;
  /**
   * The most bytes that are in use at once. 0: no limit.
   */
  size_t maxSize;
  unsigned short usage;
  unsigned char reserved[54];
} cudaMemPoolProps;

typedef struct cudaMemAccessDesc {
  struct cudaMemLocation location;
  enum cudaMemAccessFlags flags;
} cudaMemAccessDesc;

typedef struct CUuuid_st {
  char bytes[16];
} CUuuid_st;

typedef struct CUuuid_st cudaUUID_t;

/**
 * Vulkan does not tell the compute capability, the registers or what a multiprocessor holds. Those
 * fields have nominal values.
 */
typedef struct cudaDeviceProp {
  char name[256];
  cudaUUID_t uuid;
  size_t totalGlobalMem;
  size_t totalConstMem;
  size_t sharedMemPerBlock;
  size_t sharedMemPerBlockOptin;
  size_t sharedMemPerMultiprocessor;
  size_t memPitch;
  size_t textureAlignment;
  int major;
  int minor;
  int multiProcessorCount;
  int warpSize;
  int regsPerBlock;
  int regsPerMultiprocessor;
  int maxThreadsPerBlock;
  int maxThreadsPerMultiProcessor;
  int maxBlocksPerMultiProcessor;
  int maxThreadsDim[3];
  int maxGridSize[3];
  int pciDomainID;
  int pciBusID;
  int pciDeviceID;
  int integrated;
  int asyncEngineCount;
  int concurrentKernels;
  int unifiedAddressing;
  int canMapHostMemory;
  int hostRegisterSupported;
  int hostRegisterReadOnlySupported;
  int canUseHostPointerForRegisteredMem;
  int managedMemory;
  int concurrentManagedAccess;
  int directManagedMemAccessFromHost;
  int pageableMemoryAccess;
  int memoryPoolsSupported;
  int streamPrioritiesSupported;
  int cooperativeLaunch;
  /**
   * Zeros, up to the size that the struct has in CUDA 13. The linker merges the code of templates
   * for the two, if one program has both.
   */
  int reserved[136];
} cudaDeviceProp;

/**
 * Gives the calling thread's last error, and clears it. cudaErrorNotReady does not count.
 */
cudaError_t cudaGetLastError(void) VKF_CUDA_SYMBOL(cudaGetLastError);

cudaError_t cudaPeekAtLastError(void) VKF_CUDA_SYMBOL(cudaPeekAtLastError);

const char *cudaGetErrorName(enum cudaError error) VKF_CUDA_SYMBOL(cudaGetErrorName);

const char *cudaGetErrorString(enum cudaError error) VKF_CUDA_SYMBOL(cudaGetErrorString);

/**
 * The cause of the calling thread's last failure, as a sentence; "" if there was none. The text
 * lasts until that thread's next failure. CUDA has no such function.
 */
const char *vkf_cuda_last_error(void);

/**
 * Kernels can follow the pointer, also where it is stored in their data.
 */
cudaError_t cudaMalloc(void **out, size_t size) VKF_CUDA_SYMBOL(cudaMalloc);

cudaError_t cudaMallocPitch(void **out, size_t *pitch, size_t width, size_t height)
    VKF_CUDA_SYMBOL(cudaMallocPitch);

cudaError_t cudaMalloc3D(struct cudaPitchedPtr *out, struct cudaExtent extent) VKF_CUDA_SYMBOL(cudaMalloc3D);

cudaError_t cudaMallocHost(void **out, size_t size) VKF_CUDA_SYMBOL(cudaMallocHost);

/**
 * The memory is always portable and mapped, and never write-combined.
 */
cudaError_t cudaHostAlloc(void **out, size_t size, unsigned int flags) VKF_CUDA_SYMBOL(cudaHostAlloc);

/**
 * The memory stays on the host, and kernels reach it there.
 */
cudaError_t cudaMallocManaged(void **out, size_t size, unsigned int flags VKF_CUDA_DEFAULT(cudaMemAttachGlobal))
    VKF_CUDA_SYMBOL(cudaMallocManaged);

/**
 * Waits for the allocation's device, unless the memory is from a pool.
 */
cudaError_t cudaFree(void *pointer) VKF_CUDA_SYMBOL(cudaFree);

/**
 * Waits for the device that was current at the allocation.
 */
cudaError_t cudaFreeHost(void *pointer) VKF_CUDA_SYMBOL(cudaFreeHost);

/**
 * `attributes[i]` holds from copy `starts[i]` on. Their locations and flags are hints.
 */
cudaError_t cudaMemcpyBatchAsync(void *const *dsts, const void *const *srcs, const size_t *sizes, size_t count,
    struct cudaMemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMemcpyBatchAsync);

/**
 * If vkferry refuses a copy, as for memory that is freed or unmapped, those before it still run.
 */
cudaError_t cudaMemcpy3DBatchAsync(size_t count, struct cudaMemcpy3DBatchOp *copies, unsigned long long flags,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMemcpy3DBatchAsync);

/**
 * The function does not run once work has failed.
 */
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *user)
    VKF_CUDA_SYMBOL(cudaLaunchHostFunc);

/**
 * The callback runs also after a failure, and is given the error.
 */
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void *user,
    unsigned int flags) VKF_CUDA_SYMBOL(cudaStreamAddCallback);

/**
 * It comes after the work of the current device's blocking streams. Only a copy between two devices
 * waits for another, as cudaMemcpyPeer does.
 */
cudaError_t cudaMemcpy(void *dst, const void *src, size_t size, enum cudaMemcpyKind kind)
    VKF_CUDA_SYMBOL(cudaMemcpy);

/**
 * On return, a pageable source has been read, and a pageable destination is complete.
 */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t size, enum cudaMemcpyKind kind,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMemcpyAsync);

cudaError_t cudaMemcpy2D(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width,
    size_t height, enum cudaMemcpyKind kind) VKF_CUDA_SYMBOL(cudaMemcpy2D);

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width,
    size_t height, enum cudaMemcpyKind kind, cudaStream_t stream VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaMemcpy2DAsync);

cudaError_t cudaMemcpy3D(const struct cudaMemcpy3DParms *copy) VKF_CUDA_SYMBOL(cudaMemcpy3D);

cudaError_t cudaMemcpy3DAsync(const struct cudaMemcpy3DParms *copy, cudaStream_t stream VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaMemcpy3DAsync);

/**
 * It waits for the blocking streams of both devices and of the current one, and for the copy.
 */
cudaError_t cudaMemcpyPeer(void *dst, int dst_device, const void *src, int src_device, size_t size)
    VKF_CUDA_SYMBOL(cudaMemcpyPeer);

cudaError_t cudaMemcpyPeerAsync(void *dst, int dst_device, const void *src, int src_device, size_t size,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMemcpyPeerAsync);

cudaError_t cudaMemcpy3DPeer(const struct cudaMemcpy3DPeerParms *copy) VKF_CUDA_SYMBOL(cudaMemcpy3DPeer);

cudaError_t cudaMemcpy3DPeerAsync(const struct cudaMemcpy3DPeerParms *copy, cudaStream_t stream VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaMemcpy3DPeerAsync);

/**
 * The devices are the cards of one driver that a scheduler's masks allow, or those that
 * VKFERRY_DEVICE lists. If there is none, the count is 0 and the result cudaErrorNoDevice.
 */
cudaError_t cudaGetDeviceCount(int *count) VKF_CUDA_SYMBOL(cudaGetDeviceCount);

/**
 * It holds for the calling thread. Each thread starts with device 0.
 */
cudaError_t cudaSetDevice(int device) VKF_CUDA_SYMBOL(cudaSetDevice);

cudaError_t cudaGetDevice(int *device) VKF_CUDA_SYMBOL(cudaGetDevice);

/**
 * The flags are hints, which change nothing.
 */
cudaError_t cudaSetDeviceFlags(unsigned int flags) VKF_CUDA_SYMBOL(cudaSetDeviceFlags);

cudaError_t cudaGetDeviceFlags(unsigned int *flags) VKF_CUDA_SYMBOL(cudaGetDeviceFlags);

cudaError_t cudaDeviceSynchronize(void) VKF_CUDA_SYMBOL(cudaDeviceSynchronize);

/**
 * Waits for the current device, and releases its streams, events, registrations and memory, except
 * that from pools. After cudaErrorLaunchFailure it releases everything of all devices, libraries
 * too, and the next call starts afresh.
 */
cudaError_t cudaDeviceReset(void) VKF_CUDA_SYMBOL(cudaDeviceReset);

/**
 * The answer is always 0: kernels reach no other device's memory. Copies between devices work.
 */
cudaError_t cudaDeviceCanAccessPeer(int *can_access, int device, int peer) VKF_CUDA_SYMBOL(cudaDeviceCanAccessPeer);

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned int flags) VKF_CUDA_SYMBOL(cudaDeviceEnablePeerAccess);

cudaError_t cudaDeviceDisablePeerAccess(int peer) VKF_CUDA_SYMBOL(cudaDeviceDisablePeerAccess);

cudaError_t cudaRuntimeGetVersion(int *version) VKF_CUDA_SYMBOL(cudaRuntimeGetVersion);

/**
 * The same as the runtime's.
 */
cudaError_t cudaDriverGetVersion(int *version) VKF_CUDA_SYMBOL(cudaDriverGetVersion);

cudaError_t cudaEventCreate(cudaEvent_t *out) VKF_CUDA_SYMBOL(cudaEventCreate);

/**
 * cudaEventBlockingSync is a hint, which changes nothing: a wait spins briefly, and then sleeps.
 */
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned int flags)
    VKF_CUDA_SYMBOL(cudaEventCreateWithFlags);

cudaError_t cudaEventDestroy(cudaEvent_t event) VKF_CUDA_SYMBOL(cudaEventDestroy);

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaEventRecord);

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream VKF_CUDA_DEFAULT(0),
    unsigned int flags VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaEventRecordWithFlags);

/**
 * The event may be another device's.
 */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaStreamWaitEvent);

cudaError_t cudaEventQuery(cudaEvent_t event) VKF_CUDA_SYMBOL(cudaEventQuery);

cudaError_t cudaEventSynchronize(cudaEvent_t event) VKF_CUDA_SYMBOL(cudaEventSynchronize);

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
    VKF_CUDA_SYMBOL(cudaEventElapsedTime);

/**
 * A hint, which changes nothing.
 */
cudaError_t cudaMemPrefetchAsync(const void *pointer, size_t size, struct cudaMemLocation location,
    unsigned int flags, cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMemPrefetchAsync);

/**
 * A hint, which changes nothing.
 */
cudaError_t cudaMemAdvise(const void *pointer, size_t size, enum cudaMemoryAdvise advice,
    struct cudaMemLocation location) VKF_CUDA_SYMBOL(cudaMemAdvise);

/**
 * A hint, which changes nothing. A size of 0 means the whole allocation.
 */
cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void *pointer, size_t size VKF_CUDA_DEFAULT(0),
    unsigned int flags VKF_CUDA_DEFAULT(cudaMemAttachSingle)) VKF_CUDA_SYMBOL(cudaStreamAttachMemAsync);

/**
 * Gives the context, whose positions are the devices' numbers. Do not destroy it. CUDA has no such
 * function.
 */
cudaError_t vkf_cuda_context(struct VkfContext **out);

/**
 * Gives the stream behind one of CUDA's, the null and per-thread ones included. Work that is
 * enqueued there is ordered as CUDA's is. Do not destroy it. CUDA has no such function.
 */
cudaError_t vkf_cuda_stream(cudaStream_t stream, struct VkfStream **out);

/**
 * `code` is SPIR-V, or on NVIDIA PTX that ends in a zero. It is copied. The options are hints,
 * which change nothing.
 */
cudaError_t cudaLibraryLoadData(cudaLibrary_t *out, const void *code, enum cudaJitOption *jit_options,
    void **jit_values, unsigned int jit_count, enum cudaLibraryOption *options, void **values, unsigned int count)
    VKF_CUDA_SYMBOL(cudaLibraryLoadData);

/**
 * The first call for a name compiles the kernel, for all devices.
 */
cudaError_t cudaLibraryGetKernel(cudaKernel_t *out, cudaLibrary_t library, const char *name)
    VKF_CUDA_SYMBOL(cudaLibraryGetKernel);

/**
 * Pending launches still run.
 */
cudaError_t cudaLibraryUnload(cudaLibrary_t library) VKF_CUDA_SYMBOL(cudaLibraryUnload);

/**
 * `kernel` is from cudaLibraryGetKernel, and runs on the stream's device.
 */
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **args,
    size_t shared_size VKF_CUDA_DEFAULT(0), cudaStream_t stream VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaLaunchKernel);

/**
 * An unknown pointer is no error, and has the type cudaMemoryTypeUnregistered.
 */
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer)
    VKF_CUDA_SYMBOL(cudaPointerGetAttributes);

/**
 * Gives the same pointer, which works in copies and as a kernel's argument. Stored in a kernel's
 * data, it works for allocated memory except on AMD, and never for registered memory.
 */
cudaError_t cudaHostGetDevicePointer(void **out, void *pointer, unsigned int flags)
    VKF_CUDA_SYMBOL(cudaHostGetDevicePointer);

cudaError_t cudaHostGetFlags(unsigned int *flags, void *pointer) VKF_CUDA_SYMBOL(cudaHostGetFlags);

/**
 * The memory is from the current pool of the stream's device.
 */
cudaError_t cudaMallocAsync(void **out, size_t size, cudaStream_t stream VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaMallocAsync);

cudaError_t cudaMallocFromPoolAsync(void **out, size_t size, cudaMemPool_t pool,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMallocFromPoolAsync);

/**
 * It takes memory from cudaMalloc too.
 */
cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaFreeAsync);

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *out, int device)
    VKF_CUDA_SYMBOL(cudaDeviceGetDefaultMemPool);

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *out, int device) VKF_CUDA_SYMBOL(cudaDeviceGetMemPool);

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) VKF_CUDA_SYMBOL(cudaDeviceSetMemPool);

/**
 * The location is a device. Its pools share their free memory.
 */
cudaError_t cudaMemPoolCreate(cudaMemPool_t *out, const struct cudaMemPoolProps *properties)
    VKF_CUDA_SYMBOL(cudaMemPoolCreate);

/**
 * Its allocations stay until they are freed.
 */
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) VKF_CUDA_SYMBOL(cudaMemPoolDestroy);

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) VKF_CUDA_SYMBOL(cudaMemPoolTrimTo);

/**
 * The value is an int for the attributes of reuse, which are hints, and otherwise has 64 bits.
 */
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
    VKF_CUDA_SYMBOL(cudaMemPoolSetAttribute);

/**
 * A device's pools share their free memory, so several may count it as reserved.
 */
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
    VKF_CUDA_SYMBOL(cudaMemPoolGetAttribute);

/**
 * Only the pool's own device has access, and that stays.
 */
cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const struct cudaMemAccessDesc *access, size_t count)
    VKF_CUDA_SYMBOL(cudaMemPoolSetAccess);

cudaError_t cudaMemPoolGetAccess(enum cudaMemAccessFlags *flags, cudaMemPool_t pool,
    struct cudaMemLocation *location) VKF_CUDA_SYMBOL(cudaMemPoolGetAccess);

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
    VKF_CUDA_SYMBOL(cudaGetDeviceProperties);

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
    VKF_CUDA_SYMBOL(cudaDeviceGetAttribute);

/**
 * As "0000:C3:00.0", which takes 13 bytes. It is all zeros if the driver does not tell.
 */
cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device) VKF_CUDA_SYMBOL(cudaDeviceGetPCIBusId);

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *text) VKF_CUDA_SYMBOL(cudaDeviceGetByPCIBusId);

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) VKF_CUDA_SYMBOL(cudaMemGetInfo);

/**
 * What the driver cannot pin is staged: copies of it are asynchronous, but kernels cannot reach it.
 */
cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned int flags) VKF_CUDA_SYMBOL(cudaHostRegister);

/**
 * Waits for the work that uses the memory.
 */
cudaError_t cudaHostUnregister(void *pointer) VKF_CUDA_SYMBOL(cudaHostUnregister);

cudaError_t cudaMemset(void *dst, int value, size_t size) VKF_CUDA_SYMBOL(cudaMemset);

/**
 * Pageable memory is refused.
 */
cudaError_t cudaMemsetAsync(void *dst, int value, size_t size, cudaStream_t stream VKF_CUDA_DEFAULT(0))
    VKF_CUDA_SYMBOL(cudaMemsetAsync);

cudaError_t cudaMemset2D(void *dst, size_t pitch, int value, size_t width, size_t height)
    VKF_CUDA_SYMBOL(cudaMemset2D);

cudaError_t cudaMemset2DAsync(void *dst, size_t pitch, int value, size_t width, size_t height,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMemset2DAsync);

cudaError_t cudaMemset3D(struct cudaPitchedPtr dst, int value, struct cudaExtent extent)
    VKF_CUDA_SYMBOL(cudaMemset3D);

cudaError_t cudaMemset3DAsync(struct cudaPitchedPtr dst, int value, struct cudaExtent extent,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) VKF_CUDA_SYMBOL(cudaMemset3DAsync);

cudaError_t cudaStreamCreate(cudaStream_t *out) VKF_CUDA_SYMBOL(cudaStreamCreate);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned int flags)
    VKF_CUDA_SYMBOL(cudaStreamCreateWithFlags);

/**
 * There is one priority, 0, and any other is clamped to that.
 */
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned int flags, int priority)
    VKF_CUDA_SYMBOL(cudaStreamCreateWithPriority);

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
    VKF_CUDA_SYMBOL(cudaDeviceGetStreamPriorityRange);

/**
 * Pending work still runs.
 */
cudaError_t cudaStreamDestroy(cudaStream_t handle) VKF_CUDA_SYMBOL(cudaStreamDestroy);

cudaError_t cudaStreamSynchronize(cudaStream_t stream) VKF_CUDA_SYMBOL(cudaStreamSynchronize);

cudaError_t cudaStreamQuery(cudaStream_t stream) VKF_CUDA_SYMBOL(cudaStreamQuery);

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned int *flags) VKF_CUDA_SYMBOL(cudaStreamGetFlags);

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) VKF_CUDA_SYMBOL(cudaStreamGetPriority);

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int *device) VKF_CUDA_SYMBOL(cudaStreamGetDevice);

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) VKF_CUDA_SYMBOL(cudaStreamGetId);

/* With this macro, NULL is the calling thread's own stream, and calls without a stream use that. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM

static inline cudaStream_t vkf_per_thread(cudaStream_t stream) { return stream ? stream : cudaStreamPerThread; }

static inline cudaError_t vkf_per_thread_wait(cudaError_t error) {
  return error == cudaSuccess ? cudaStreamSynchronize(cudaStreamPerThread) : error;
}

static inline cudaError_t vkf_per_thread_cudaMemcpyBatchAsync(void *const *dsts, const void *const *srcs,
    const size_t *sizes, size_t count, struct cudaMemcpyAttributes *attributes, size_t *starts,
    size_t attribute_count, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemcpyBatchAsync(dsts, srcs, sizes, count, attributes, starts, attribute_count,
    vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemcpy3DBatchAsync(size_t count, struct cudaMemcpy3DBatchOp *copies,
    unsigned long long flags, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemcpy3DBatchAsync(count, copies, flags, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *user)
    {
  return cudaLaunchHostFunc(vkf_per_thread(stream), function, user);
}

static inline cudaError_t vkf_per_thread_cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
    void *user, unsigned int flags) {
  return cudaStreamAddCallback(vkf_per_thread(stream), callback, user, flags);
}

static inline cudaError_t vkf_per_thread_cudaMemcpy(void *dst, const void *src, size_t size,
    enum cudaMemcpyKind kind) {
  return vkf_per_thread_wait(cudaMemcpyAsync(dst, src, size, kind, cudaStreamPerThread));
}

static inline cudaError_t vkf_per_thread_cudaMemcpyAsync(void *dst, const void *src, size_t size,
    enum cudaMemcpyKind kind, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemcpyAsync(dst, src, size, kind, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemcpy2D(void *dst, size_t dst_pitch, const void *src,
    size_t src_pitch, size_t width, size_t height, enum cudaMemcpyKind kind) {
  return vkf_per_thread_wait(cudaMemcpy2DAsync(dst, dst_pitch, src, src_pitch, width, height, kind,
    cudaStreamPerThread));
}

static inline cudaError_t vkf_per_thread_cudaMemcpy2DAsync(void *dst, size_t dst_pitch, const void *src,
    size_t src_pitch, size_t width, size_t height, enum cudaMemcpyKind kind,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemcpy2DAsync(dst, dst_pitch, src, src_pitch, width, height, kind, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemcpy3D(const struct cudaMemcpy3DParms *copy) {
  return vkf_per_thread_wait(cudaMemcpy3DAsync(copy, cudaStreamPerThread));
}

static inline cudaError_t vkf_per_thread_cudaMemcpy3DAsync(const struct cudaMemcpy3DParms *copy,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemcpy3DAsync(copy, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemcpyPeerAsync(void *dst, int dst_device, const void *src,
    int src_device, size_t size, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemcpyPeerAsync(dst, dst_device, src, src_device, size, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemcpy3DPeerAsync(const struct cudaMemcpy3DPeerParms *copy,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemcpy3DPeerAsync(copy, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaEventRecord(cudaEvent_t event, cudaStream_t stream VKF_CUDA_DEFAULT(0))
    {
  return cudaEventRecord(event, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaEventRecordWithFlags(cudaEvent_t event,
    cudaStream_t stream VKF_CUDA_DEFAULT(0), unsigned int flags VKF_CUDA_DEFAULT(0)) {
  return cudaEventRecordWithFlags(event, vkf_per_thread(stream), flags);
}

static inline cudaError_t vkf_per_thread_cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
    unsigned int flags VKF_CUDA_DEFAULT(0)) {
  return cudaStreamWaitEvent(vkf_per_thread(stream), event, flags);
}

static inline cudaError_t vkf_per_thread_cudaMemPrefetchAsync(const void *pointer, size_t size,
    struct cudaMemLocation location, unsigned int flags, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemPrefetchAsync(pointer, size, location, flags, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaStreamAttachMemAsync(cudaStream_t stream, void *pointer,
    size_t size VKF_CUDA_DEFAULT(0), unsigned int flags VKF_CUDA_DEFAULT(cudaMemAttachSingle)) {
  return cudaStreamAttachMemAsync(vkf_per_thread(stream), pointer, size, flags);
}

static inline cudaError_t vkf_per_thread_vkf_cuda_stream(cudaStream_t stream, struct VkfStream **out) {
  return vkf_cuda_stream(vkf_per_thread(stream), out);
}

static inline cudaError_t vkf_per_thread_cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **args,
    size_t shared_size VKF_CUDA_DEFAULT(0), cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaLaunchKernel(kernel, grid, block, args, shared_size, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMallocAsync(void **out, size_t size,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMallocAsync(out, size, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMallocFromPoolAsync(void **out, size_t size, cudaMemPool_t pool,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMallocFromPoolAsync(out, size, pool, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaFreeAsync(void *pointer, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaFreeAsync(pointer, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemset(void *dst, int value, size_t size) {
  return vkf_per_thread_wait(cudaMemsetAsync(dst, value, size, cudaStreamPerThread));
}

static inline cudaError_t vkf_per_thread_cudaMemsetAsync(void *dst, int value, size_t size,
    cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemsetAsync(dst, value, size, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemset2D(void *dst, size_t pitch, int value, size_t width,
    size_t height) {
  return vkf_per_thread_wait(cudaMemset2DAsync(dst, pitch, value, width, height, cudaStreamPerThread));
}

static inline cudaError_t vkf_per_thread_cudaMemset2DAsync(void *dst, size_t pitch, int value, size_t width,
    size_t height, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemset2DAsync(dst, pitch, value, width, height, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaMemset3D(struct cudaPitchedPtr dst, int value,
    struct cudaExtent extent) {
  return vkf_per_thread_wait(cudaMemset3DAsync(dst, value, extent, cudaStreamPerThread));
}

static inline cudaError_t vkf_per_thread_cudaMemset3DAsync(struct cudaPitchedPtr dst, int value,
    struct cudaExtent extent, cudaStream_t stream VKF_CUDA_DEFAULT(0)) {
  return cudaMemset3DAsync(dst, value, extent, vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaStreamSynchronize(cudaStream_t stream) {
  return cudaStreamSynchronize(vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaStreamQuery(cudaStream_t stream) {
  return cudaStreamQuery(vkf_per_thread(stream));
}

static inline cudaError_t vkf_per_thread_cudaStreamGetFlags(cudaStream_t stream, unsigned int *flags) {
  return cudaStreamGetFlags(vkf_per_thread(stream), flags);
}

static inline cudaError_t vkf_per_thread_cudaStreamGetPriority(cudaStream_t stream, int *priority) {
  return cudaStreamGetPriority(vkf_per_thread(stream), priority);
}

static inline cudaError_t vkf_per_thread_cudaStreamGetDevice(cudaStream_t stream, int *device) {
  return cudaStreamGetDevice(vkf_per_thread(stream), device);
}

static inline cudaError_t vkf_per_thread_cudaStreamGetId(cudaStream_t stream, unsigned long long *id) {
  return cudaStreamGetId(vkf_per_thread(stream), id);
}

#define cudaMemcpyBatchAsync vkf_per_thread_cudaMemcpyBatchAsync
#define cudaMemcpy3DBatchAsync vkf_per_thread_cudaMemcpy3DBatchAsync
#define cudaLaunchHostFunc vkf_per_thread_cudaLaunchHostFunc
#define cudaStreamAddCallback vkf_per_thread_cudaStreamAddCallback
#define cudaMemcpy vkf_per_thread_cudaMemcpy
#define cudaMemcpyAsync vkf_per_thread_cudaMemcpyAsync
#define cudaMemcpy2D vkf_per_thread_cudaMemcpy2D
#define cudaMemcpy2DAsync vkf_per_thread_cudaMemcpy2DAsync
#define cudaMemcpy3D vkf_per_thread_cudaMemcpy3D
#define cudaMemcpy3DAsync vkf_per_thread_cudaMemcpy3DAsync
#define cudaMemcpyPeerAsync vkf_per_thread_cudaMemcpyPeerAsync
#define cudaMemcpy3DPeerAsync vkf_per_thread_cudaMemcpy3DPeerAsync
#define cudaEventRecord vkf_per_thread_cudaEventRecord
#define cudaEventRecordWithFlags vkf_per_thread_cudaEventRecordWithFlags
#define cudaStreamWaitEvent vkf_per_thread_cudaStreamWaitEvent
#define cudaMemPrefetchAsync vkf_per_thread_cudaMemPrefetchAsync
#define cudaStreamAttachMemAsync vkf_per_thread_cudaStreamAttachMemAsync
#define vkf_cuda_stream vkf_per_thread_vkf_cuda_stream
#define cudaLaunchKernel vkf_per_thread_cudaLaunchKernel
#define cudaMallocAsync vkf_per_thread_cudaMallocAsync
#define cudaMallocFromPoolAsync vkf_per_thread_cudaMallocFromPoolAsync
#define cudaFreeAsync vkf_per_thread_cudaFreeAsync
#define cudaMemset vkf_per_thread_cudaMemset
#define cudaMemsetAsync vkf_per_thread_cudaMemsetAsync
#define cudaMemset2D vkf_per_thread_cudaMemset2D
#define cudaMemset2DAsync vkf_per_thread_cudaMemset2DAsync
#define cudaMemset3D vkf_per_thread_cudaMemset3D
#define cudaMemset3DAsync vkf_per_thread_cudaMemset3DAsync
#define cudaStreamSynchronize vkf_per_thread_cudaStreamSynchronize
#define cudaStreamQuery vkf_per_thread_cudaStreamQuery
#define cudaStreamGetFlags vkf_per_thread_cudaStreamGetFlags
#define cudaStreamGetPriority vkf_per_thread_cudaStreamGetPriority
#define cudaStreamGetDevice vkf_per_thread_cudaStreamGetDevice
#define cudaStreamGetId vkf_per_thread_cudaStreamGetId

#endif

#ifdef __cplusplus
}
#endif

#undef VKF_CUDA_DEFAULT
#undef VKF_CUDA_SYMBOL

#endif
