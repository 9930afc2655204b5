#include "base/fail.h"
#include "runtime/driver.h"

#ifdef HEDDLE_HAS_CHECK
#include "drivers/check/driver.h"
#endif
#ifdef HEDDLE_HAS_CPU
#include "drivers/cpu/driver.h"
#endif
#ifdef HEDDLE_HAS_CUDA
#include "drivers/cuda/driver.h"
#endif
#ifdef HEDDLE_HAS_HIP
#include "drivers/hip/driver.h"
#endif
#ifdef HEDDLE_HAS_REMOTE
#include "drivers/remote/driver.h"
#endif
#ifdef HEDDLE_HAS_WEBGPU
#include "drivers/webgpu/driver.h"
#endif

namespace heddle::runtime {
namespace {

constexpr char kCuda[] = "cuda";
constexpr char kCpu[] = "cpu";
constexpr char kHip[] = "hip";
constexpr char kWebGpu[] = "webgpu";
constexpr char kCheck[] = "check";
constexpr char kRemote[] = "remote";

constexpr char kSwitchedOff[] =
    "this build was configured without it (see the HEDDLE_WITH options)";
[[maybe_unused]] constexpr char kWithoutWgpu[] =
    "this build lacks it; run `scripts/install.sh webgpu`, and configure with HEDDLE_WITH_WEBGPU";

/// A back end that only says why it cannot be used.
template <const char* Name, const char* Reason>
Backend absent() {
  return {Name, []() -> int { fail<DeviceError>("{}: {}", Name, Reason); },
          [](int) -> std::unique_ptr<Driver> { fail<DeviceError>("{}: {}", Name, Reason); }};
}

}  // namespace

std::vector<Backend> builtin_drivers() {
  Backend cuda = absent<kCuda, kSwitchedOff>();
  Backend cpu = absent<kCpu, kSwitchedOff>();
  Backend hip = absent<kHip, kSwitchedOff>();
  Backend check = absent<kCheck, kSwitchedOff>();
  Backend remote = absent<kRemote, kSwitchedOff>();
#ifdef HEDDLE_HAS_REMOTE
  remote = drivers::remote_backend();
#endif
#ifdef HEDDLE_HAS_WEBGPU
  const Backend webgpu = drivers::webgpu_backend();
#else
  const Backend webgpu = absent<kWebGpu, kWithoutWgpu>();
#endif
#ifdef HEDDLE_HAS_CHECK
  check = drivers::check_backend();
#endif
#ifdef HEDDLE_HAS_CUDA
  cuda = drivers::cuda_backend();
#endif
#ifdef HEDDLE_HAS_CPU
  cpu = drivers::cpu_backend();
#endif
#ifdef HEDDLE_HAS_HIP
  hip = drivers::hip_backend();
#endif
  // `Device::best` takes the first that opens, so those that have not run on a GPU follow `cpu`.
  return {cuda, cpu, hip, webgpu, check, remote};
}

}  // namespace heddle::runtime
