// The IR as C, for a back end whose device has a C compiler.
#pragma once

#include <cstdint>
#include <string>

#include <heddle/ir/kernel.h>

namespace heddle::codegen {

/// Runs the blocks numbered `first` to `end - 1`, x fastest, of a grid of three extents.
///
/// `arguments` has a word for each scalar (its bytes, in the low end) and two for each buffer (its
/// address and its size in bytes). `scratch` is aligned to 4,096 bytes and holds
/// `CProgram::scratch_bytes` and then the `dynamic_bytes` of the dynamic shared array.
using CEntry = void (*)(const std::uint64_t* arguments, const std::int64_t* grid,
                        std::int64_t first, std::int64_t end, void* scratch,
                        std::int64_t dynamic_bytes);

struct CProgram {
  /// Header-free GNU C that defines `ir::symbol_name(kernel)` as a `CEntry`. It needs -fwrapv,
  /// -fno-strict-aliasing, -flax-vector-conversions and the C maths library.
  std::string source;
  std::int64_t scratch_bytes = 0;
};

/// What `c_program` can print: blocks that each run on one core, with vectors of 16 bytes. A driver
/// may change its architecture's name, its processors, its caches and its limits. The libraries
/// keep their panels in shared memory, so some are refused with less of that.
Target c_target(std::string backend);

/// Takes a kernel as `Driver::compile` gets it. Throws `ValueError` where the driver's target has
/// other subgroups, vectors or features than `c_target` gave.
CProgram c_program(const ir::Kernel& kernel, const Target& target);

}  // namespace heddle::codegen
