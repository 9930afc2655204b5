// Devices, errors and memory.
#include <sys/mman.h>

#include <cstring>

#include "drivers/hip/stand_in/contract.h"
#include "drivers/hip/stand_in/state.h"

namespace stand_in {

State& state() {
  static auto* const instance = new State;  // Handles are destroyed while the process exits.
  return *instance;
}

hipError_t enter(std::string_view function, const std::function<hipError_t()>& body) {
  const std::scoped_lock lock(state().mutex);
  const auto planted = state().planted.find(function);
  const hipError_t result =
      planted == state().planted.end() ? body() : state().planted.extract(planted).mapped();
  if (result != hipSuccess && result != hipErrorNotReady) last_error = result;
  return result;
}

const Allocation* find_allocation(const void* start, std::size_t bytes) {
  const auto* first = static_cast<const char*>(start);
  const auto below = state().allocations.lower_bound(first);
  const bool inside =
      below != state().allocations.end() && first + bytes <= below->first + below->second.bytes;
  return inside ? &below->second : nullptr;
}

void require_memory(const void* start, std::size_t bytes, int device) {
  const Allocation* found = find_allocation(start, bytes);
  require(found != nullptr && found->device == device,
          "memory is not allocated, is too short, or is of another device");
}

namespace {

std::size_t free_bytes(int device) {
  std::size_t left = kDeviceBytes;
  for (const auto& [start, allocation] : state().allocations)
    left -= allocation.device == device ? allocation.bytes : 0;
  return left;
}

hipError_t allocate(void** start, std::size_t bytes, int device) {
  *start = nullptr;
  if (bytes == 0) return hipSuccess;
  if (bytes > free_bytes(device)) return hipErrorOutOfMemory;
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return hipErrorOutOfMemory;
  *start = mapped;
  state().allocations[static_cast<char*>(mapped)] = {device, bytes};
  return hipSuccess;
}

/// HIP would wait for the device here. This does not, so that work which still needs it shows.
hipError_t deallocate(void* start, int device) {
  const auto freed = state().allocations.extract(static_cast<char*>(start));
  require(freed && freed.mapped().device == device, "what is freed was not allocated so");
  munmap(start, freed.mapped().bytes);
  return hipSuccess;
}

hipError_t enqueue_copy(hipStream_t stream, void* to, int to_device, const void* from,
                        int from_device, std::size_t bytes) {
  own_stream(stream).enqueue([=] {
    require_memory(to, bytes, to_device);
    require_memory(from, bytes, from_device);
    std::memcpy(to, from, bytes);
  });
  return hipSuccess;
}

bool exists(int device) { return device >= 0 && device < std::ssize(kArchitectures); }

}  // namespace
}  // namespace stand_in

using namespace stand_in;

/// For tests: the next call of that function does nothing but give that result.
extern "C" void stand_in_fail_next(const char* function, hipError_t result) {
  const std::scoped_lock lock(state().mutex);
  state().planted[function] = result;
}

hipError_t hipInit(unsigned flags) {
  return enter(__func__, [&] { return flags == 0 ? hipSuccess : hipErrorInvalidValue; });
}

hipError_t hipRuntimeGetVersion(int* runtimeVersion) {
  *runtimeVersion = HIP_VERSION;
  return hipSuccess;
}

const char* hipGetErrorName(hipError_t hip_error) {
  return hip_error == hipErrorIllegalAddress ? "hipErrorIllegalAddress" : "hipErrorUnknown";
}

const char* hipGetErrorString(hipError_t /*hipError*/) { return "the stand-in failed"; }

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

hipError_t hipGetDeviceCount(int* count) {
  *count = kArchitectures.size();
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* prop, int deviceId) {
  if (!exists(deviceId)) return hipErrorInvalidDevice;
  const bool radeon = deviceId == 2;
  *prop = {.name = "A stand-in",
           .totalGlobalMem = kDeviceBytes,
           .sharedMemPerBlock = kSharedBytes,
           .warpSize = radeon ? 32 : 64,
           .maxGridSize = {kMostBlocks[0], kMostBlocks[1], kMostBlocks[2]},
           .multiProcessorCount = 4,
           .l2CacheSize = 4 << 20};
  std::snprintf(prop->gcnArchName, sizeof prop->gcnArchName, "%s%s", kArchitectures.at(deviceId),
                radeon ? "" : ":sramecc+:xnack-");
  return hipSuccess;
}

hipError_t hipGetDevice(int* deviceId) {
  *deviceId = current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int deviceId) {
  if (!exists(deviceId)) return hipErrorInvalidDevice;
  current_device = deviceId;
  return hipSuccess;
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  return enter(__func__, [&] {
    *free = free_bytes(current_device);
    *total = kDeviceBytes;
    return hipSuccess;
  });
}

hipError_t hipMalloc(void** ptr, size_t size) {
  return enter(__func__, [&] { return allocate(ptr, size, current_device); });
}

hipError_t hipFree(void* ptr) {
  return enter(__func__, [&] { return deallocate(ptr, current_device); });
}

hipError_t hipHostMalloc(void** ptr, size_t size, unsigned flags) {
  require(flags == hipHostMallocDefault, "it has only the default kind of pinned memory");
  return enter(__func__, [&] { return allocate(ptr, size, kPinned); });
}

hipError_t hipHostFree(void* ptr) {
  return enter(__func__, [&] { return deallocate(ptr, kPinned); });
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* ptr) {
  return enter(__func__, [&] {
    const Allocation* found = find_allocation(ptr, 1);
    *attributes = {.type = hipMemoryTypeUnregistered};
    if (found != nullptr && found->device == kPinned) attributes->type = hipMemoryTypeHost;
    if (found != nullptr && found->device != kPinned)
      *attributes = {.type = hipMemoryTypeDevice, .device = found->device};
    return hipSuccess;
  });
}

hipError_t hipMemcpyAsync(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind kind,
                          hipStream_t stream) {
  return enter(__func__, [&] {
    require(kind >= hipMemcpyHostToDevice && kind <= hipMemcpyDeviceToDevice, "a copy's kind");
    const bool reads = kind == hipMemcpyDeviceToHost;
    if (kind != hipMemcpyDeviceToDevice &&
        find_allocation(reads ? dst : src, sizeBytes) == nullptr) {
      // A copy to or from pageable memory waits.
      own_stream(stream).run_to(own_stream(stream).end());
      require_memory(reads ? src : dst, sizeBytes, current_device);
      std::memcpy(dst, src, sizeBytes);
      return hipSuccess;
    }
    return enqueue_copy(stream, dst, reads ? kPinned : current_device, src,
                        kind == hipMemcpyHostToDevice ? kPinned : current_device, sizeBytes);
  });
}

hipError_t hipMemcpyPeerAsync(void* dst, int dstDeviceId, const void* src, int srcDevice,
                              size_t sizeBytes, hipStream_t stream) {
  return enter(__func__,
               [&] { return enqueue_copy(stream, dst, dstDeviceId, src, srcDevice, sizeBytes); });
}

hipError_t hipMemsetAsync(void* dst, int value, size_t sizeBytes, hipStream_t stream) {
  return enter(__func__, [&] {
    own_stream(stream).enqueue([=, device = current_device] {
      require_memory(dst, sizeBytes, device);
      std::memset(dst, value, sizeBytes);
    });
    return hipSuccess;
  });
}
