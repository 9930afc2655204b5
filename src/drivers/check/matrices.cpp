// A subgroup's matrix instructions.
#include <cmath>
#include <numeric>

#include "drivers/check/fragments.h"
#include "drivers/check/operations.h"
#include "drivers/check/swizzle.h"

namespace heddle::drivers::check {

LeftMatrix gather_left(const Frame& frame, const Slot& fragment) {
  const float* values = half_values(fragment.dtype);
  LeftMatrix left;
  for (int element = 0; element < fragment.elements; ++element) {
    const auto* codes = frame.row<std::uint16_t>(fragment, element);
    for (int lane = 0; lane < kWarp; ++lane)
      left[fragment_row(lane, element)][fragment_column(lane, element)] = values[codes[lane]];
  }
  return left;
}

void add_product(const Frame& frame, const Slot& sums, const LeftMatrix& left, const float* right) {
  constexpr int kSide = 8;
  const int columns = 2 * sums.elements;
  for (int start = 0; start < columns; start += kSide) {
    for (int row = 0; row < kFragmentRows; ++row) {
      using Quad = float __attribute__((vector_size(16), aligned(4)));
      Quad low{};
      Quad high{};
      for (int k = 0; k < kDepth; ++k) {
        const auto* terms = reinterpret_cast<const Quad*>(right + k * columns + start);
        low += left[row][k] * terms[0];
        high += left[row][k] * terms[1];
      }
      // Four neighbouring threads hold the even columns in one element, and the odd in the next.
      const int element = start / 2 + row / kSide * 2;
      auto* own = reinterpret_cast<Quad*>(frame.entry(sums, row % kSide * 4, element));
      own[0] += Quad{low[0], low[2], high[0], high[2]};
      own[kWarp / 4] += Quad{low[1], low[3], high[1], high[3]};
    }
  }
}

void require_warp(const Step& step, int threads) {
  if (std::popcount(step.lanes) == threads) return;
  step.fail(0, "runs {} in a subgroup of {} threads, but it takes {}", ir::info(step.op()).name,
            std::popcount(step.lanes), threads);
}

namespace operations {

void mma(Step& step) {
  require_warp(step);
  const Frame& frame = step.frame;
  const Slot& sums = step.instruction->result;
  std::copy_n(frame.row(step.operand(2)), sums.elements * frame.row_bytes(sums), frame.row(sums));
  if (sums.dtype == DType::f64) {
    const auto* a = frame.row<double>(step.operand(0));
    const auto* b = frame.row<double>(step.operand(1));
    for (int element = 0; element < 2; ++element) {
      for (int lane = 0; lane < kWarp; ++lane) {
        double& sum = frame.row<double>(sums, element)[lane];
        for (int k = 0; k < 4; ++k)
          sum = std::fma(a[lane / 4 * 4 + k], b[fragment_column(lane, element) * 4 + k], sum);
      }
    }
    return;
  }
  constexpr int kColumns = 8;
  const Slot& b = step.operand(1);
  const float* values = half_values(b.dtype);
  std::array<float, kDepth * kColumns> right{};
  for (int element = 0; element < b.elements; ++element) {
    for (int lane = 0; lane < kWarp; ++lane) {
      const int k = lane % 4 * 2 + element % 2 + element / 2 * 8;
      right[k * kColumns + lane / 4] = values[frame.row<std::uint16_t>(b, element)[lane]];
    }
  }
  add_product(frame, sums, gather_left(frame, step.operand(0)), right.data());
}

void square_mma(Step& step) {
  constexpr int kSide = 16;
  const bool wide = step.op() == ir::Op::mfma;
  const int threads = wide ? 64 : 32;
  require_warp(step, threads);
  const Frame& frame = step.frame;
  // Both have the summed axis last, so b is transposed.
  std::array<std::array<std::array<float, kSide>, kSide>, 2> factors{};
  for (int which = 0; which < 2; ++which) {
    const Slot& fragment = step.operand(which);
    const float* values = half_values(fragment.dtype);
    for (int element = 0; element < fragment.elements; ++element) {
      const auto* codes = frame.row<std::uint16_t>(fragment, element);
      for (int lane = 0; lane < threads; ++lane) {
        if (!wide && codes[lane] != codes[lane % kSide])
          step.fail(lane, "gives wmma another {} than lane {} does", "ab"[which], lane % kSide);
        const int k = wide ? lane / kSide * 4 + element : element;
        factors[which][lane % kSide][k] = values[codes[lane]];
      }
    }
  }
  const Slot& sums = step.instruction->result;
  for (int element = 0; element < sums.elements; ++element) {
    for (int lane = 0; lane < threads; ++lane) {
      const auto& a = factors[0][wide ? lane / kSide * 4 + element : 2 * element + lane / kSide];
      frame.row<float>(sums, element)[lane] =
          std::inner_product(a.begin(), a.end(), factors[1][lane % kSide].begin(),
                             frame.row<float>(step.operand(2), element)[lane]);
    }
  }
}

/// Each row counts as accessed by the thread that gives its index.
void move_matrices(Step& step) {
  require_warp(step);
  const bool loading = step.op() == ir::Op::load_matrix;
  const Slot& value = loading ? step.instruction->result : step.operand(2);
  const Memory& shared = step.memory(0);
  const bool transposed = step.attribute(0) != 0;
  Accessor accessor(step);
  for (int giver = 0; giver < value.elements * 4; ++giver) {
    const std::int64_t offset =
        accessor.locate_aligned(giver, loading ? Use::read : Use::write, shared,
                                step.index(1, giver), kPieceBytes, kPieceBytes);
    const std::byte* from =
        loading ? accessor.read(only(giver), shared, offset, kPieceBytes) : nullptr;
    std::byte* to = loading ? nullptr : accessor.write(giver, shared, offset, kPieceBytes);
    for (int i = 0; i < 8; ++i) {
      const int row = transposed ? i : giver % 8;
      const int column = transposed ? giver % 8 : i;
      std::byte* held = step.frame.entry(value, row * 4 + column / 2, giver / 8 * 2 + column % 2);
      std::memcpy(loading ? held : to + 2 * i, loading ? from + 2 * i : held, 2);
    }
  }
  if (!loading) ++step.grid.changes;
}

}  // namespace operations
}  // namespace heddle::drivers::check
