// Sends a subgroup's 16 rows of sums out through shared memory, so that whole lines are written.
#pragma once

#include <functional>

#include "libs/fragments.h"

namespace heddle::libs {

/// Each subgroup has buffers of its own, so none waits for another, and the copies run behind
/// whatever it does next. Needs `Feature::tensor_copy`.
class Staging {
 public:
  /// A piece is 16 rows of 128 bytes.
  static kernel::TileLayout layout(DType dtype) { return {dtype, kWarpRows, 128 / size_of(dtype)}; }
  static int bytes(int subgroups, int buffers) { return subgroups * buffers * kWarpRows * 128; }

  /// For the first `subgroups` of the block, and a dtype of 16 bits.
  Staging(DType dtype, int subgroups, int buffers)
      : buffers_(buffers), tiles_(layout(dtype), subgroups * buffers) {}

  /// Gives what is stored for registers `index` and `index + 1`.
  using Pair = std::function<kernel::Value(int index)>;
  /// Takes a piece that is complete, and its first column.
  using Send = std::function<void(const kernel::SharedTile& piece, int column)>;

  /// `columns` is whole pieces. `lane` equals `lane_index()`.
  void write(int columns, const Pair& pair, const Send& send,
             const kernel::Value& lane = kernel::lane_index()) const;

  /// For a `Send`: has one thread start the copy.
  static void copy(const std::function<void()>& start);
  /// Each subgroup that has written calls this before it ends.
  static void finish();

 private:
  int buffers_;
  kernel::SharedTile tiles_;
};

}  // namespace heddle::libs
