// An expression, with what it is run on. A group becomes one, which is then cut into kernels.
#pragma once

#include <heddle/kernel.h>

#include "tensor/fuser/expression.h"
#include "tensor/fuser/plan.h"
#include "tensor/fuser/space.h"

namespace heddle::tensors {

/// The axes of a reduction's operand.
struct Direction {
  AxisSet kept = 0;
  AxisSet reduced = 0;

  AxisSet both() const { return kept | reduced; }
  Direction crossed() const { return {reduced, kept}; }
  friend bool operator==(const Direction&, const Direction&) = default;
};

struct Work {
  struct Array {
    AnyBuffer buffer;  ///< Undefined unless it is memory.
    Strides strides;   ///< One for each axis of the space.
    AxisSet span = 0;  ///< Of the step that is stored there.
  };

  Expression expression;
  Shape space;
  std::vector<Array> arrays;
  std::vector<kernel::Argument> scalars;
  SmallVector<Direction> directions;  ///< For each step; only a reduction's has a meaning.

  int add_array(DType dtype, Array array);
  /// Makes the step a load of the array, which holds its value.
  void load_instead(int step, int array);
  /// The `roots`, their stores, and the steps, arrays and scalars that they need.
  Work only(const std::vector<bool>& roots) const;
  Work pruned() const { return only(expression.stored_steps()); }
  bool has_reductions() const;

  /// Those of the axes, outermost first as they lie in the largest array. Among equals it follows
  /// one that is stored, or else one that is loaded.
  Dims memory_order(AxisSet axes, bool follow_stores) const;
};

/// Gives memory to all that the group loads and stores.
Work bind_work(const Stream& stream, const Group& group);

}  // namespace heddle::tensors
