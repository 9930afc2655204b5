// Which tiles a product has, and in what order. Batches, groups and the parts of K differ in
// nothing else, so every tiled schedule takes them all.
#pragma once

#include "libs/blas/problem.h"
#include "libs/family.h"

namespace heddle::blas {

struct TileShape {
  std::int64_t rows;
  std::int64_t columns;
  /// A part of K is a multiple of this.
  std::int64_t depth;
  /// How many rows of tiles are walked together, column by column.
  int band = 16;

  /// The tiles of a problem; for grouped rows, those that it is likely to have.
  std::int64_t count(const Problem& problem) const;
};

/// One tile's work, inside a kernel.
struct Work {
  // Each matrix's leading coordinates, as i32.
  std::vector<kernel::Value> a;
  std::vector<kernel::Value> b;
  std::vector<kernel::Value> out;
  kernel::Value row;
  kernel::Value column;
  /// Where the matrix or the group ends.
  kernel::Value row_end;
  /// Where these are equal the tile is zeros, and `b` may name no matrix.
  kernel::Value k_begin;
  kernel::Value k_end;
};

class Walk {
 public:
  /// Adds the arguments, and gives the most tiles that there can be. For groups it queues a kernel,
  /// whose result the walk reads: so make it after `await_previous`.
  static std::int64_t bind(const Stream& stream, libs::Arguments& arguments, const Problem& problem,
                           const TileShape& shape);

  /// The rows, columns and depths of its `Work` have that dtype.
  Walk(const libs::Inputs& inputs, DType dtype) : inputs_(inputs), dtype_(dtype) {}

  /// i32.
  kernel::Value count() const;
  Work at(const kernel::Value& index) const;

 private:
  kernel::Value size(std::string_view name) const { return cast(inputs_.scalar(name), dtype_); }
  kernel::Value tile_rows() const;

  const libs::Inputs& inputs_;
  DType dtype_;
};

/// i32 [1 + entries, 3], on the device. The first element counts the entries, and each later row is
/// a group and a stretch of it. With `stretch` 0 each group has one. Else groups are cut into
/// stretches of that length, and what lies past the last offset is a further group.
View plan_groups(const Stream& stream, const View& offsets, std::int64_t total,
                 std::int64_t stretch);

}  // namespace heddle::blas
