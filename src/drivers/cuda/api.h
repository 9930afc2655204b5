// The part of the CUDA driver API that we use, declared here so that building needs no toolkit.
// A test holds every declaration against cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace heddle::drivers::cuda {

using Result = int;
using Address = std::uint64_t;
using ContextHandle = struct OpaqueContext*;
using EventHandle = struct OpaqueEvent*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using GraphExecHandle = struct OpaqueGraphExec*;
using ModuleHandle = struct OpaqueModule*;
using NodeHandle = struct OpaqueNode*;
using StreamHandle = struct OpaqueStream*;

// X(our name, the name in cuda.h, value)
#define HEDDLE_CUDA_CONSTANTS(X)                                                  \
  X(kSuccess, CUDA_SUCCESS, 0)                                                    \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                    \
  X(kNotReady, CUDA_ERROR_NOT_READY, 600)                                         \
  X(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                             \
  X(kLaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT, 702)                               \
  X(kAssertion, CUDA_ERROR_ASSERT, 710)                                           \
  X(kStackError, CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                            \
  X(kIllegalInstruction, CUDA_ERROR_ILLEGAL_INSTRUCTION, 715)                     \
  X(kMisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS, 716)                       \
  X(kInvalidAddressSpace, CUDA_ERROR_INVALID_ADDRESS_SPACE, 717)                  \
  X(kInvalidProgramCounter, CUDA_ERROR_INVALID_PC, 718)                           \
  X(kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED, 719)                                 \
  X(kProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                \
  X(kL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                              \
  X(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)           \
  X(kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)           \
  X(kMostSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)  \
  X(kPointerOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                      \
  X(kDynamicSharedLimit, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)      \
  X(kAllowLargeClusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 14) \
  X(kOverlapPrevious, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)   \
  X(kErrorLog, CU_JIT_ERROR_LOG_BUFFER, 5)                                        \
  X(kErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                        \
  X(kNonBlockingStream, CU_STREAM_NON_BLOCKING, 1)                                \
  X(kNotCapturing, CU_STREAM_CAPTURE_STATUS_NONE, 0)                              \
  X(kDeviceMemory, CU_MEMORYTYPE_DEVICE, 2)                                       \
  X(kReleasePort, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                      \
  X(kOverlappingEdge, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                   \
  X(kTimedEvent, CU_EVENT_DEFAULT, 0)                                             \
  X(kMapU8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                     \
  X(kMapU16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                   \
  X(kMapU32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                   \
  X(kMapI32, CU_TENSOR_MAP_DATA_TYPE_INT32, 3)                                    \
  X(kMapU64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                   \
  X(kMapI64, CU_TENSOR_MAP_DATA_TYPE_INT64, 5)                                    \
  X(kMapF16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                                  \
  X(kMapF32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                                  \
  X(kMapF64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64, 8)                                  \
  X(kMapBf16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                \
  X(kMapTf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11)                               \
  X(kNoInterleave, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                              \
  X(kNoSwizzle, CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                    \
  X(kSwizzle32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                     \
  X(kSwizzle64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                     \
  X(kSwizzle128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                   \
  X(kL2Promotion, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 3)                          \
  X(kFillWithZeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define HEDDLE_DECLARE(name, theirs, value) inline constexpr int name = value;
HEDDLE_CUDA_CONSTANTS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  FunctionHandle function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void** parameters;
  std::array<void*, 3> unused;
};

struct CopyNode {
  struct Side {
    std::array<std::size_t, 4> origin;
    int kind;
    void* host;
    Address device;
    std::array<std::size_t, 4> unused;
  };

  Side source;
  Side destination;
  std::array<std::size_t, 3> extent;  ///< The first is in bytes.
};

struct FillNode {
  Address start;
  std::size_t pitch;
  unsigned value;
  unsigned element_bytes;
  std::size_t width;
  std::size_t height;
};

struct Edge {
  std::uint8_t from_port;
  std::uint8_t to_port;
  std::uint8_t type;
  std::array<std::uint8_t, 5> unused;
};

struct alignas(128) EncodedTensorMap {
  std::array<std::uint64_t, 16> opaque;
};

// X(our name, the name in cuda.h, the version suffix of its symbol, parameters...)
#define HEDDLE_CUDA_FUNCTIONS(X)                                                                 \
  X(init, cuInit, "", unsigned)                                                                  \
  X(driver_version, cuDriverGetVersion, "", int*)                                                \
  X(error_name, cuGetErrorName, "", Result, const char**)                                        \
  X(error_text, cuGetErrorString, "", Result, const char**)                                      \
  X(device_count, cuDeviceGetCount, "", int*)                                                    \
  X(get_device, cuDeviceGet, "", int*, int)                                                      \
  X(device_name, cuDeviceGetName, "", char*, int, int)                                           \
  X(device_attribute, cuDeviceGetAttribute, "", int*, int, int)                                  \
  X(device_bytes, cuDeviceTotalMem, "_v2", std::size_t*, int)                                    \
  X(retain_context, cuDevicePrimaryCtxRetain, "", ContextHandle*, int)                           \
  X(current_context, cuCtxGetCurrent, "", ContextHandle*)                                        \
  X(push_context, cuCtxPushCurrent, "_v2", ContextHandle)                                        \
  X(pop_context, cuCtxPopCurrent, "_v2", ContextHandle*)                                         \
  X(memory_info, cuMemGetInfo, "_v2", std::size_t*, std::size_t*)                                \
  X(allocate, cuMemAlloc, "_v2", Address*, std::size_t)                                          \
  X(deallocate, cuMemFree, "_v2", Address)                                                       \
  X(allocate_pinned, cuMemHostAlloc, "", void**, std::size_t, unsigned)                          \
  X(deallocate_pinned, cuMemFreeHost, "", void*)                                                 \
  X(pointer_attribute, cuPointerGetAttribute, "", void*, int, Address)                           \
  X(copy_to_device, cuMemcpyHtoDAsync, "_v2", Address, const void*, std::size_t, StreamHandle)   \
  X(copy_to_host, cuMemcpyDtoHAsync, "_v2", void*, Address, std::size_t, StreamHandle)           \
  X(copy_on_device, cuMemcpyDtoDAsync, "_v2", Address, Address, std::size_t, StreamHandle)       \
  X(copy_from_peer, cuMemcpyPeerAsync, "", Address, ContextHandle, Address, ContextHandle,       \
    std::size_t, StreamHandle)                                                                   \
  X(fill, cuMemsetD8Async, "", Address, unsigned char, std::size_t, StreamHandle)                \
  X(load_module, cuModuleLoadDataEx, "", ModuleHandle*, const void*, unsigned, int*, void**)     \
  X(unload_module, cuModuleUnload, "", ModuleHandle)                                             \
  X(get_function, cuModuleGetFunction, "", FunctionHandle*, ModuleHandle, const char*)           \
  X(set_function_attribute, cuFuncSetAttribute, "", FunctionHandle, int, int)                    \
  X(launch, cuLaunchKernelEx, "", const LaunchConfig*, FunctionHandle, void**, void**)           \
  X(encode_tensor_map, cuTensorMapEncodeTiled, "", EncodedTensorMap*, int, std::uint32_t, void*, \
    const std::uint64_t*, const std::uint64_t*, const std::uint32_t*, const std::uint32_t*, int, \
    int, int, int)                                                                               \
  X(create_stream, cuStreamCreateWithPriority, "", StreamHandle*, unsigned, int)                 \
  X(stream_context, cuStreamGetCtx, "", StreamHandle, ContextHandle*)                            \
  X(destroy_stream, cuStreamDestroy, "_v2", StreamHandle)                                        \
  X(synchronize_stream, cuStreamSynchronize, "", StreamHandle)                                   \
  X(wait_for_event, cuStreamWaitEvent, "", StreamHandle, EventHandle, unsigned)                  \
  X(capture_status, cuStreamIsCapturing, "", StreamHandle, int*)                                 \
  X(create_graph, cuGraphCreate, "", GraphHandle*, unsigned)                                     \
  X(add_kernel_node, cuGraphAddKernelNode, "_v2", NodeHandle*, GraphHandle, const NodeHandle*,   \
    std::size_t, const KernelNode*)                                                              \
  X(add_copy_node, cuGraphAddMemcpyNode, "", NodeHandle*, GraphHandle, const NodeHandle*,        \
    std::size_t, const CopyNode*, ContextHandle)                                                 \
  X(add_fill_node, cuGraphAddMemsetNode, "", NodeHandle*, GraphHandle, const NodeHandle*,        \
    std::size_t, const FillNode*, ContextHandle)                                                 \
  X(destroy_graph, cuGraphDestroy, "", GraphHandle)                                              \
  X(instantiate, cuGraphInstantiateWithFlags, "", GraphExecHandle*, GraphHandle, std::uint64_t)  \
  X(destroy_graph_exec, cuGraphExecDestroy, "", GraphExecHandle)                                 \
  X(launch_graph, cuGraphLaunch, "", GraphExecHandle, StreamHandle)                              \
  X(create_event, cuEventCreate, "", EventHandle*, unsigned)                                     \
  X(destroy_event, cuEventDestroy, "_v2", EventHandle)                                           \
  X(record_event, cuEventRecord, "", EventHandle, StreamHandle)                                  \
  X(query_event, cuEventQuery, "", EventHandle)                                                  \
  X(synchronize_event, cuEventSynchronize, "", EventHandle)                                      \
  X(elapsed_milliseconds, cuEventElapsedTime, "", float*, EventHandle, EventHandle)

struct Api {
#define HEDDLE_DECLARE(name, theirs, suffix, ...) Result (*name)(__VA_ARGS__);
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
  /// `cuGraphAddDependencies_v2`; null before CUDA 12.3.
  Result (*add_edges)(GraphHandle, const NodeHandle*, const NodeHandle*, const Edge*, std::size_t);
  int version;  ///< 13000 for CUDA 13.0.
};

/// Loads and initialises the driver at first use. Throws `DeviceError` where that fails.
const Api& api();

/// Throws `DeviceError` (or `OutOfMemoryError`, or `runtime::Fault`), "cuda: cannot <action>:
/// <reason>", for a failure. The lines of `log` follow on the same line.
void check(Result result, const char* action, const char* log = "");

/// Makes a context current, and then restores the thread's own, which other frameworks rely on.
class ScopedContext {
 public:
  explicit ScopedContext(ContextHandle context) noexcept;
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext();

 private:
  bool pushed_ = false;
};

/// Owns a handle, which the `Api` member `Destroy` frees.
template <class Handle, auto Destroy>
class Owned {
 public:
  explicit Owned(ContextHandle context) : context_(context) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (!handle_) return;
    const ScopedContext scope(context_);
    // This fails only after a fault, which a wait reports, or once the process is exiting.
    (api().*Destroy)(handle_);
  }

  Handle get() const { return handle_; }
  /// For the call that creates it.
  Handle* out() { return &handle_; }

 private:
  ContextHandle context_;
  Handle handle_{};
};

using OwnedEvent = Owned<EventHandle, &Api::destroy_event>;

}  // namespace heddle::drivers::cuda
