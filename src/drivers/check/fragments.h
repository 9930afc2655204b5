// How matrices are spread over the 32 threads of a subgroup, as in PTX's `mma.sync`.
#pragma once

#include "drivers/check/machine.h"

namespace heddle::drivers::check {

inline constexpr int kWarp = 32;
inline constexpr int kFragmentRows = 16;
inline constexpr int kDepth = 16;  ///< The summed axis of one instruction.

// A matrix of 16 rows is cut into squares of 8, down and then across. A thread has two neighbours
// from each.
inline int fragment_row(int lane, int element) { return lane / 4 + element / 2 % 2 * 8; }
inline int fragment_column(int lane, int element) {
  return lane % 4 * 2 + element % 2 + element / 4 * 8;
}

using LeftMatrix = std::array<std::array<float, kDepth>, kFragmentRows>;

/// Gathers a fragment of f16x8 or bf16x8.
LeftMatrix gather_left(const Frame& frame, const Slot& fragment);

/// Adds `left` times `right`, which is `kDepth` rows, to the f32 fragment `sums`, whose size gives
/// the columns.
void add_product(const Frame& frame, const Slot& sums, const LeftMatrix& left, const float* right);

/// Throws `KernelError` unless the step's subgroup has that many threads.
void require_warp(const Step& step, int threads = kWarp);

}  // namespace heddle::drivers::check
