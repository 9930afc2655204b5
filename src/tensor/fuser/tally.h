#pragma once

#include <heddle/kernel.h>

#include "tensor/fuser/expression.h"

namespace heddle::tensors {

/// What a thread has combined so far of one result of a reduction.
class Tally {
 public:
  /// `positions` is a dtype that holds every one.
  Tally(const Expression::Step& step, DType positions);

  /// Elements in the accumulator's dtype, which count only where `present` holds.
  struct Batch {
    std::vector<kernel::Value> values;
    std::vector<kernel::Value> positions;  ///< Empty unless the reduction gives one.
    kernel::Value present;
  };
  void take(const std::vector<Batch>& batches);
  void take(const Tally& other) { take(other.value_, other.position_); }

  /// Gives every thread of a team what all of them have, for each of `tallies`. A team is `team`
  /// threads that are `stride` apart. The whole block must get here, and must pass a barrier before
  /// it does so again if this returns true.
  static bool share(const std::vector<Tally*>& tallies, int team, int stride);

  kernel::Value result() const;

 private:
  void take(const kernel::Value& value, const kernel::Value& position);
  kernel::Value identity() const;
  kernel::Value position_if_it_won(const kernel::Value& value, const kernel::Value& position,
                                   const kernel::Value& winner) const;

  const Expression::Step& step_;
  kernel::Value no_position_;
  kernel::Variable value_;
  kernel::Variable position_;
};

}  // namespace heddle::tensors
