// What the schedules of `gemm_batched` share. A block takes one square tile of one product.
#pragma once

#include "libs/nest.h"

namespace heddle::blas {

/// Views that have been checked and are not empty, with one or more batch axes.
struct Batch {
  View out;
  View a;
  View b;

  std::int64_t m() const { return out.size(-2); }
  std::int64_t n() const { return out.size(-1); }
  std::int64_t k() const { return a.size(-1); }
  std::int64_t count_tiles(int side) const;
  /// The arguments of a `BatchTile`.
  libs::Arguments arguments(int side) const;
};

/// One matrix of a batch, inside a kernel.
class BatchMatrix {
 public:
  BatchMatrix(libs::Array array, std::span<const kernel::Value> batch);

  /// Whether its columns are contiguous and its rows are not.
  bool is_transposed() const;
  /// What sums are kept in: f32 for narrower floats, and i32 for narrower integers.
  DType sum_dtype() const;
  /// `lanes` elements along a row, as `sum_dtype`; zeros where `when` is false.
  kernel::Value load(const kernel::Value& row, const kernel::Value& column, int lanes,
                     const kernel::Value& when) const;
  void store(const kernel::Value& row, const kernel::Value& column, const kernel::Value& sums,
             const kernel::Value& when) const;

 private:
  kernel::Value index(const kernel::Value& row, const kernel::Value& column, int lanes) const;

  libs::Array array_;
  int row_axis_;
  kernel::Value start_;
};

/// This block's work.
struct BatchTile {
  static BatchTile of_block(const libs::Inputs& inputs, int side);

  BatchMatrix out;
  BatchMatrix a;
  BatchMatrix b;
  // These are i64.
  kernel::Value first_row;
  kernel::Value first_column;
  kernel::Value k;
  // These are i32, and at most the tile's side.
  kernel::Value rows;
  kernel::Value columns;
};

void batched_cpu(const Stream& stream, const Batch& batch);
void batched_gpu(const Stream& stream, const Batch& batch);

}  // namespace heddle::blas
