// The part of the HIP runtime that we use, declared here so that building needs no ROCm. A test
// holds every declaration against hip_runtime_api.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace heddle::drivers::hip {

inline constexpr const char* kUntried = "this back end has not been run on AMD hardware";

using Result = int;
using EventHandle = struct OpaqueEvent*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using GraphExecHandle = struct OpaqueGraphExec*;
using NodeHandle = struct OpaqueNode*;
using ModuleHandle = struct OpaqueModule*;
using StreamHandle = struct OpaqueStream*;

// X(our name, the name in the header, value)
#define HEDDLE_HIP_CONSTANTS(X)                   \
  X(kSuccess, hipSuccess, 0)                      \
  X(kOutOfMemory, hipErrorOutOfMemory, 2)         \
  X(kNotReady, hipErrorNotReady, 600)             \
  X(kIllegalAddress, hipErrorIllegalAddress, 700) \
  X(kLaunchTimeout, hipErrorLaunchTimeOut, 702)   \
  X(kAssertion, hipErrorAssert, 710)              \
  X(kLaunchFailed, hipErrorLaunchFailure, 719)    \
  X(kToDevice, hipMemcpyHostToDevice, 1)          \
  X(kToHost, hipMemcpyDeviceToHost, 2)            \
  X(kOnDevice, hipMemcpyDeviceToDevice, 3)        \
  X(kDeviceMemory, hipMemoryTypeDevice, 2)        \
  X(kPlainPinned, hipHostMallocDefault, 0)        \
  X(kNonBlockingStream, hipStreamNonBlocking, 1)  \
  X(kNotCapturing, hipStreamCaptureStatusNone, 0)

#define HEDDLE_DECLARE(name, theirs, value) inline constexpr int name = value;
HEDDLE_HIP_CONSTANTS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE

/// `hipStreamPerThread`, which names another stream on each thread.
inline constexpr std::uintptr_t kPerThreadStream = 2;

/// `hipDeviceProp_tR0600`, with the fields that we do not read as padding.
struct DeviceProperties {
  std::array<char, 256> name;
  std::array<char, 32> unused_identity;
  std::size_t memory_bytes;
  std::size_t shared_bytes;
  int unused_registers;
  int wave_size;
  std::array<char, 24> unused_block_limits;
  std::array<int, 3> most_blocks;
  std::array<char, 40> unused_clock_and_version;
  int processors;
  std::array<char, 224> unused_textures;
  int l2_bytes;
  std::array<char, 540> unused_capabilities;
  std::array<char, 256> target_id;  ///< Such as "gfx90a:sramecc+:xnack-".
  std::array<char, 56> unused_end;
};

struct PointerAttributes {
  int type;
  int device;
  void* device_pointer;
  void* host_pointer;
  int is_managed;
  unsigned flags;
};

/// `hipKernelNodeParams`.
struct KernelNode {
  std::array<unsigned, 3> block;
  void** extra;
  FunctionHandle function;
  std::array<unsigned, 3> grid;
  void** arguments;
  unsigned shared_bytes;
};

/// `hipMemsetParams`.
struct FillNode {
  void* start;
  unsigned element_bytes;
  std::size_t height;
  std::size_t pitch;
  unsigned value;
  std::size_t width;
};

// X(our name, the symbol, result, parameters...)
#define HEDDLE_HIP_FUNCTIONS(X)                                                                    \
  X(init, hipInit, Result, unsigned)                                                               \
  X(runtime_version, hipRuntimeGetVersion, Result, int*)                                           \
  X(error_name, hipGetErrorName, const char*, Result)                                              \
  X(error_text, hipGetErrorString, const char*, Result)                                            \
  X(take_last_error, hipGetLastError, Result, void)                                                \
  X(device_count, hipGetDeviceCount, Result, int*)                                                 \
  X(device_properties, hipGetDevicePropertiesR0600, Result, DeviceProperties*, int)                \
  X(current_device, hipGetDevice, Result, int*)                                                    \
  X(set_device, hipSetDevice, Result, int)                                                         \
  X(memory_info, hipMemGetInfo, Result, std::size_t*, std::size_t*)                                \
  X(allocate, hipMalloc, Result, void**, std::size_t)                                              \
  X(deallocate, hipFree, Result, void*)                                                            \
  X(allocate_pinned, hipHostMalloc, Result, void**, std::size_t, unsigned)                         \
  X(deallocate_pinned, hipHostFree, Result, void*)                                                 \
  X(pointer_attributes, hipPointerGetAttributes, Result, PointerAttributes*, const void*)          \
  X(copy, hipMemcpyAsync, Result, void*, const void*, std::size_t, int, StreamHandle)              \
  X(copy_from_peer, hipMemcpyPeerAsync, Result, void*, int, const void*, int, std::size_t,         \
    StreamHandle)                                                                                  \
  X(fill, hipMemsetAsync, Result, void*, int, std::size_t, StreamHandle)                           \
  X(load_module, hipModuleLoadData, Result, ModuleHandle*, const void*)                            \
  X(unload_module, hipModuleUnload, Result, ModuleHandle)                                          \
  X(get_function, hipModuleGetFunction, Result, FunctionHandle*, ModuleHandle, const char*)        \
  X(launch, hipModuleLaunchKernel, Result, FunctionHandle, unsigned, unsigned, unsigned, unsigned, \
    unsigned, unsigned, unsigned, StreamHandle, void**, void**)                                    \
  X(create_stream, hipStreamCreateWithPriority, Result, StreamHandle*, unsigned, int)              \
  X(stream_device, hipStreamGetDevice, Result, StreamHandle, int*)                                 \
  X(destroy_stream, hipStreamDestroy, Result, StreamHandle)                                        \
  X(synchronize_stream, hipStreamSynchronize, Result, StreamHandle)                                \
  X(wait_for_event, hipStreamWaitEvent, Result, StreamHandle, EventHandle, unsigned)               \
  X(capture_status, hipStreamIsCapturing, Result, StreamHandle, int*)                              \
  X(create_graph, hipGraphCreate, Result, GraphHandle*, unsigned)                                  \
  X(add_kernel_node, hipGraphAddKernelNode, Result, NodeHandle*, GraphHandle, const NodeHandle*,   \
    std::size_t, const KernelNode*)                                                                \
  X(add_copy_node, hipGraphAddMemcpyNode1D, Result, NodeHandle*, GraphHandle, const NodeHandle*,   \
    std::size_t, void*, const void*, std::size_t, int)                                             \
  X(add_fill_node, hipGraphAddMemsetNode, Result, NodeHandle*, GraphHandle, const NodeHandle*,     \
    std::size_t, const FillNode*)                                                                  \
  X(destroy_graph, hipGraphDestroy, Result, GraphHandle)                                           \
  X(instantiate, hipGraphInstantiateWithFlags, Result, GraphExecHandle*, GraphHandle,              \
    std::uint64_t)                                                                                 \
  X(destroy_graph_exec, hipGraphExecDestroy, Result, GraphExecHandle)                              \
  X(launch_graph, hipGraphLaunch, Result, GraphExecHandle, StreamHandle)                           \
  X(create_event, hipEventCreate, Result, EventHandle*)                                            \
  X(destroy_event, hipEventDestroy, Result, EventHandle)                                           \
  X(record_event, hipEventRecord, Result, EventHandle, StreamHandle)                               \
  X(query_event, hipEventQuery, Result, EventHandle)                                               \
  X(synchronize_event, hipEventSynchronize, Result, EventHandle)                                   \
  X(elapsed_milliseconds, hipEventElapsedTime, Result, float*, EventHandle, EventHandle)

struct Api {
#define HEDDLE_DECLARE(name, theirs, result, ...) result (*name)(__VA_ARGS__);
  HEDDLE_HIP_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
  int major;  ///< Of ROCm's version.
  int minor;
  std::string hiprtc;  ///< Where the compiler of the same ROCm should be.
};

/// Loads and starts the runtime at first use, from under `ROCM_PATH`, the loader's path or
/// /opt/rocm. Throws `DeviceError` where that fails.
const Api& api();

/// Gives back the result. It clears a failure from the thread's last error, which another framework
/// would take for its own.
Result settle(Result result);

/// Throws `DeviceError` (or `OutOfMemoryError`, or `runtime::Fault`), "hip: cannot <action>:
/// <reason>", for a failure.
void check(Result result, const char* action);

/// Makes a device current, and then restores the thread's own, which other frameworks rely on.
class ScopedDevice {
 public:
  explicit ScopedDevice(int ordinal) noexcept;
  ScopedDevice(const ScopedDevice&) = delete;
  ScopedDevice& operator=(const ScopedDevice&) = delete;
  ~ScopedDevice();

 private:
  int previous_ = 0;
  bool changed_ = false;
};

/// Owns a device's handle, unless that is null. The `Api` member `Destroy` frees it.
template <class Handle, auto Destroy>
struct Owned {
  explicit Owned(int device) : device(device) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle == nullptr) return;
    const ScopedDevice scope(device);
    // This fails only after a fault, which a wait reports, or once the process is exiting.
    settle((api().*Destroy)(handle));
  }

  int device;
  Handle handle = nullptr;
};

}  // namespace heddle::drivers::hip
