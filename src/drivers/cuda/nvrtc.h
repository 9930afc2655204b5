// CUDA C++ to machine code through NVRTC, which needs no GPU and no driver.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace heddle::drivers::nvrtc {

inline constexpr int kNewestMajor = 13;

/// Whether NVRTC is under `CUDA_PATH` or `CUDA_HOME`, on the loader's path, or in /usr/local/cuda.
bool available();

/// The release (13000 for 13.0) of the newest NVRTC up to `newest_major`, if there is one. The
/// functions below use that one, and throw `DeviceError` where there is none.
std::optional<int> release(int newest_major);

/// Whether it can compile for an architecture such as "sm_90a".
bool knows(const std::string& architecture, int newest_major);

/// The compiler's version and options, for a cache key.
std::string toolchain(const std::string& architecture, int newest_major = kNewestMajor);

struct Output {
  std::string cubin;
  std::string log;  ///< With ptxas's verbose lines.
};

/// Compiles for an architecture such as "sm_90a". Throws `DeviceError` with the first error.
Output compile(const std::string& source, const std::string& architecture,
               int newest_major = kNewestMajor);

/// What ptxas said of a kernel; for each number, the largest over the functions in the log.
struct Report {
  int registers = 0;
  int spill_bytes = 0;  ///< Stored or loaded.
  int stack_frame_bytes = 0;
  bool serialized_wgmma = false;
  bool ignored_setmaxnreg = false;
};
Report parse_log(std::string_view log);

using ProgramHandle = struct OpaqueProgram*;

// X(our name, the name in nvrtc.h, parameters...). A test holds these against that header.
#define HEDDLE_NVRTC_FUNCTIONS(X)                                                                  \
  X(version, nvrtcVersion, int*, int*)                                                             \
  X(architecture_count, nvrtcGetNumSupportedArchs, int*)                                           \
  X(architectures, nvrtcGetSupportedArchs, int*)                                                   \
  X(create, nvrtcCreateProgram, ProgramHandle*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                            \
  X(destroy, nvrtcDestroyProgram, ProgramHandle*)                                                  \
  X(compile, nvrtcCompileProgram, ProgramHandle, int, const char* const*)                          \
  X(log_size, nvrtcGetProgramLogSize, ProgramHandle, std::size_t*)                                 \
  X(log, nvrtcGetProgramLog, ProgramHandle, char*)                                                 \
  X(cubin_size, nvrtcGetCUBINSize, ProgramHandle, std::size_t*)                                    \
  X(cubin, nvrtcGetCUBIN, ProgramHandle, char*)

}  // namespace heddle::drivers::nvrtc
