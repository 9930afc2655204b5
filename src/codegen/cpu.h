#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include <heddle/codegen.h>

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

struct CpuProgram : CProgram {
  /// Roughly the instructions that a block runs; nothing where that depends on the arguments.
  std::optional<double> block_cost;
};

/// Takes an optimised kernel. Throws `UnsupportedError` for what a CPU cannot run.
CpuProgram cpu_program(const ir::Kernel& kernel, InstructionSet set);

}  // namespace heddle::codegen
