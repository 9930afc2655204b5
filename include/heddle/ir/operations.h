// The IR's operations and their attributes. operations.def says what each means.
#pragma once

#include <cstdint>
#include <string_view>

#include <heddle/ir.h>

namespace heddle::ir {

/// Later releases may add operations, and change their numbers.
enum class Op : std::uint8_t {
#define OPERATION(name, ...) name,
#include <heddle/ir/operations.def>
#undef OPERATION
};

/// The enumerator's name.
std::string_view name_of(Op op);

/// Bits of the attribute of `load` and `store`.
enum AccessFlags : std::uint8_t {
  /// The scalar index is a multiple of the lanes.
  kAligned = 1,
  /// The data is read once: keep it out of the nearest cache, and issue the load where it stands.
  kStreaming = 2,
};

enum class Atomic : std::uint8_t {
  load,
  exchange,
  compare_exchange,
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
};

/// The three attributes that describe a `wgmma` operand in shared memory.
struct WgmmaOperand {
  bool transposed;    ///< Whether the summed axis runs down the rows rather than along them.
  int swizzle_bytes;  ///< The length of a row within a panel: 32, 64 or 128.
  int panel_bytes;    ///< From one panel to the next.
};

}  // namespace heddle::ir
