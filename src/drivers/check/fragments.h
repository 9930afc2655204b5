// How matrices are spread over the 32 threads of a subgroup, as in PTX's `mma.sync`.
#pragma once

#include <bit>

#include "drivers/check/machine.h"

namespace heddle::drivers::check {

inline constexpr int kWarp = 32;
inline constexpr int kFragmentRows = 16;
inline constexpr int kMostDepth = 32;
/// The bits of an f32 that tf32 lacks.
inline constexpr std::uint32_t kBelowTf32 = 0x1fff;

/// The factors of one instruction, which are not f64.
class Factors {
 public:
  explicit Factors(DType dtype);

  int size() const { return size_; }
  /// The summed axis.
  int depth() const { return 32 / size_; }
  /// The lanes of a 32-bit word.
  int word() const { return 4 / size_; }

  /// The value that the tensor cores take for the element there.
  float at(const std::byte* element) const {
    if (size_ == 2) return table_[*reinterpret_cast<const std::uint16_t*>(element)];
    if (size_ == 1) return table_[static_cast<std::uint8_t>(*element)];
    return std::bit_cast<float>(*reinterpret_cast<const std::uint32_t*>(element) & ~kBelowTf32);
  }

 private:
  int size_;
  const float* table_;
};

using LeftMatrix = std::array<std::array<float, kMostDepth>, kFragmentRows>;

/// A matrix of 16 rows is cut into parts of 8 rows by 16 bytes, down and then across. A thread has
/// a word from each.
LeftMatrix gather_left(const Frame& frame, const Slot& fragment);

/// Adds `left` times `right`, which is `depth` rows, to the f32 or i32 fragment `sums`, whose size
/// gives the columns.
void add_product(const Frame& frame, const Slot& sums, const LeftMatrix& left, const float* right,
                 int depth);

/// Throws `KernelError` unless the step's subgroup has that many threads.
void require_warp(const Step& step, int threads = kWarp);

}  // namespace heddle::drivers::check
