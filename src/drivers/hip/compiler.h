// HIP C++ to a code object through hiprtc, which needs no GPU.
#pragma once

#include <cstddef>
#include <string>

namespace heddle::drivers::hip {

using ProgramHandle = struct OpaqueHipProgram*;

// X(our name, the name in hiprtc.h, parameters...). A test holds these against that header.
#define HEDDLE_HIPRTC_FUNCTIONS(X)                                                            \
  X(create, hiprtcCreateProgram, ProgramHandle*, const char*, const char*, int, const char**, \
    const char**)                                                                             \
  X(destroy, hiprtcDestroyProgram, ProgramHandle*)                                            \
  X(compile, hiprtcCompileProgram, ProgramHandle, int, const char**)                          \
  X(log_size, hiprtcGetProgramLogSize, ProgramHandle, std::size_t*)                           \
  X(log, hiprtcGetProgramLog, ProgramHandle, char*)                                           \
  X(code_size, hiprtcGetCodeSize, ProgramHandle, std::size_t*)                                \
  X(code, hiprtcGetCode, ProgramHandle, char*)

class Compiler {
 public:
  /// Loads hiprtc for the rest of the process, or throws `DeviceError`. The architecture, such as
  /// "gfx90a", must be one that it knows, as are those of the GPUs that its ROCm finds.
  Compiler(const std::string& library, std::string architecture);

  /// The compiler's version and options, for a cache key.
  const std::string& toolchain() const { return toolchain_; }

  /// A code object for any setting of XNACK and ECC. Throws `DeviceError` with the first error.
  std::string compile(const std::string& source) const;

 private:
  struct Functions {
#define HEDDLE_DECLARE(name, theirs, ...) int (*name)(__VA_ARGS__);
    HEDDLE_HIPRTC_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
  };

  Functions hiprtc_{};
  std::string architecture_;
  std::string toolchain_;
};

}  // namespace heddle::drivers::hip
