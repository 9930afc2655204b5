// Quantised weights [G * N, K], of which each group of rows of `a` meets its own N.
#pragma once

#include "libs/blas/problem.h"
#include "libs/family.h"

namespace heddle::blas {

/// As the first form of `gemm_grouped`, for offsets whose last is the number of rows.
void gemm_experts(const Stream& stream, const View& out, const View& a,
                  const QuantizedWeights& weights, const View& offsets,
                  const Options& options = {});

/// How a matrix-vector kernel takes such a product: each row of `a` is one of its own.
struct ExpertRows {
  /// If the problem has groups, queues a kernel that finds each row's.
  static void bind(const Stream& stream, libs::Arguments& arguments, const Problem& problem);
  static std::int64_t products(const Problem& problem) {
    return problem.grouping == Grouping::none ? 1 : problem.m();
  }
  static bool is_bound(const libs::Inputs& inputs) { return inputs.has("row_groups"); }

  // A kernel asks for its first weights between these, unless the previous one says which they are.
  static void await_before_weights(const libs::Inputs& inputs);
  static void await_after_weights(const libs::Inputs& inputs);

  /// The first row of the weights that a row of `a` meets, as i32.
  static kernel::Value first_weight(const libs::Inputs& inputs, const kernel::Value& row);
  /// The same for a tile's `Work::b`.
  static kernel::Value first_weight(const libs::Inputs& inputs,
                                    const std::vector<kernel::Value>& matrix);
};

}  // namespace heddle::blas
