#pragma once

#include "drivers/check/access.h"

namespace heddle::drivers::check {

/// The unit in which tensor copies and matrix instructions move shared memory.
inline constexpr int kPieceBytes = 16;

/// The offset, which must be in bounds, of the piece that would be at `offset` with no swizzle. The
/// hardware xors the piece's number with the low bits of the number of its 128-byte line.
inline std::int64_t locate_piece(const Accessor& accessor, int lane, Use use, const Memory& shared,
                                 std::int64_t offset, int swizzle_bytes) {
  const std::int64_t address = static_cast<std::int64_t>(shared.address) + offset;
  const std::int64_t twist = swizzle_bytes == 0 ? 0 : address >> 3 & (swizzle_bytes - kPieceBytes);
  const int shift = std::countr_zero(static_cast<unsigned>(shared.element_bytes));
  return accessor.locate(lane, use, shared, (offset + (address ^ twist) - address) >> shift,
                         kPieceBytes >> shift);
}

}  // namespace heddle::drivers::check
