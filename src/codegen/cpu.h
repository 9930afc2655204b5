#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "ir/kernel.h"

namespace heddle::codegen {

/// The vector instructions that generated code may name. `portable` is 16-byte vectors in whatever
/// the C compiler makes of them: SSE2 or NEON. Ordered: each has all that those before it have.
enum class InstructionSet : std::uint8_t { portable, avx2, avx512 };

inline constexpr std::array kInstructionSets{InstructionSet::portable, InstructionSet::avx2,
                                             InstructionSet::avx512};

constexpr int vector_bytes(InstructionSet set) { return 16 << static_cast<int>(set); }

/// One core with those instructions, and caches small enough for any recent one.
Target cpu_target(InstructionSet set);

/// Runs the blocks numbered `first` to `end - 1`, x fastest, of a grid of three extents.
///
/// `arguments` has a word for each scalar (its bytes, in the low end) and two for each buffer (its
/// address and its size in bytes). `scratch` is aligned to 4,096 bytes and holds
/// `CpuProgram::scratch_bytes` and then the `dynamic_bytes` of the dynamic shared array.
using CpuEntry = void (*)(const std::uint64_t* arguments, const std::int64_t* grid,
                          std::int64_t first, std::int64_t end, void* scratch,
                          std::int64_t dynamic_bytes);

struct CpuProgram {
  /// Header-free C that defines `symbol_name(kernel)` as a `CpuEntry`. It needs -fwrapv,
  /// -fno-strict-aliasing, -flax-vector-conversions and the C maths library.
  std::string source;
  std::int64_t scratch_bytes = 0;
  /// Roughly the instructions that a block runs; nothing where that depends on the arguments.
  std::optional<double> block_cost;
};

/// Takes an optimised kernel. Throws `UnsupportedError` for what a CPU cannot run.
CpuProgram cpu_program(const ir::Kernel& kernel, InstructionSet set);

}  // namespace heddle::codegen
