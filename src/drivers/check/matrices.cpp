// A subgroup's matrix instructions.
#include <cmath>
#include <numeric>

#include "drivers/check/fragments.h"
#include "drivers/check/operations.h"
#include "drivers/check/swizzle.h"

namespace heddle::drivers::check {

Factors::Factors(DType dtype)
    : size_(size_of(dtype)), table_(size_ < 4 ? narrow_values(dtype) : nullptr) {}

LeftMatrix gather_left(const Frame& frame, const Slot& fragment) {
  const Factors factors(fragment.dtype);
  const int word = factors.word();
  LeftMatrix left;
  for (int element = 0; element < fragment.elements; ++element) {
    const int part = element / word;
    for (int lane = 0; lane < kWarp; ++lane) {
      left[lane / 4 + part % 2 * 8][(part / 2 * 4 + lane % 4) * word + element % word] =
          factors.at(frame.entry(fragment, lane, element));
    }
  }
  return left;
}

void add_product(const Frame& frame, const Slot& sums, const LeftMatrix& left, const float* right,
                 int depth) {
  constexpr int kSide = 8;
  const int columns = 2 * sums.elements;
  for (int start = 0; start < columns; start += kSide) {
    for (int row = 0; row < kFragmentRows; ++row) {
      using Quad = float __attribute__((vector_size(16), aligned(4)));
      Quad low{};
      Quad high{};
      for (int k = 0; k < depth; ++k) {
        const auto* terms = reinterpret_cast<const Quad*>(right + k * columns + start);
        low += left[row][k] * terms[0];
        high += left[row][k] * terms[1];
      }
      // Four neighbouring threads hold the even columns in one element, and the odd in the next.
      const int element = start / 2 + row / kSide * 2;
      std::byte* own = frame.entry(sums, row % kSide * 4, element);
      for (int odd = 0; odd < 2; ++odd) {
        const Quad part{low[odd], low[odd + 2], high[odd], high[odd + 2]};
        if (sums.dtype == DType::f32) {
          reinterpret_cast<Quad*>(own)[odd * kWarp / 4] += part;
          continue;
        }
        // One instruction's sums of i8 products are below 2^24, and so exact as floats.
        for (int i = 0; i < 4; ++i)
          reinterpret_cast<std::uint32_t*>(own)[odd * kWarp + i] += static_cast<int>(part[i]);
      }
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
  const Slot& b = step.operand(1);
  if (sums.dtype == DType::f64) {
    const int row_parts = sums.elements / 2;
    for (int element = 0; element < sums.elements; ++element) {
      for (int lane = 0; lane < kWarp; ++lane) {
        double& sum = frame.row<double>(sums, element)[lane];
        const int column = lane % 4 * 2 + element % 2;
        for (int k = 0; k < 4 * b.elements; ++k) {
          const auto* a = frame.row<double>(step.operand(0), k / 4 * row_parts + element / 2);
          sum = std::fma(a[lane / 4 * 4 + k % 4], frame.row<double>(b, k / 4)[column * 4 + k % 4],
                         sum);
        }
      }
    }
    return;
  }
  constexpr int kColumns = 8;
  const Factors factors(b.dtype);
  const int word = factors.word();
  std::array<float, kMostDepth * kColumns> right{};
  for (int element = 0; element < b.elements; ++element) {
    for (int lane = 0; lane < kWarp; ++lane) {
      const int k = (element / word * 4 + lane % 4) * word + element % word;
      right[k * kColumns + lane / 4] = factors.at(frame.entry(b, lane, element));
    }
  }
  add_product(frame, sums, gather_left(frame, step.operand(0)), right.data(), factors.depth());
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
    const float* values = narrow_values(fragment.dtype);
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
  const int size = shared.element_bytes;
  const int word = 4 / size;
  for (int giver = 0; giver < value.elements / word * 8; ++giver) {
    const std::int64_t offset =
        accessor.locate_aligned(giver, loading ? Use::read : Use::write, shared,
                                step.index(1, giver), kPieceBytes, kPieceBytes);
    const std::byte* from =
        loading ? accessor.read(only(giver), shared, offset, kPieceBytes) : nullptr;
    std::byte* to = loading ? nullptr : accessor.write(giver, shared, offset, kPieceBytes);
    for (int i = 0; i < 4 * word; ++i) {
      const int row = transposed ? i : giver % 8;
      const int column = transposed ? giver % 8 : i;
      std::byte* held =
          step.frame.entry(value, row * 4 + column / word, giver / 8 * word + column % word);
      Frame::copy_element(loading ? held : to + size * i, loading ? from + size * i : held, size);
    }
  }
  if (!loading) ++step.grid.changes;
}

}  // namespace operations
}  // namespace heddle::drivers::check
