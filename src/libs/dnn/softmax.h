// Attention's arithmetic on a subgroup's 16 rows of scores, as the matrix instructions leave them.
// A thread has parts of two rows, and four neighbours share those.
#pragma once

#include <array>
#include <limits>
#include <numbers>
#include <vector>

#include "libs/fragments.h"

namespace heddle::dnn {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

/// One value for each of a thread's rows.
using RowPair = std::array<kernel::Value, 2>;

/// Which of them a register is in.
inline int row_of(int index) { return index / 2 % 2; }

/// Columns from `begin` to before `end`, as i32.
struct Span {
  kernel::Value begin;
  kernel::Value end;
};

/// Sets the scores that their rows do not see to minus infinity. That costs nothing in a tile
/// within `seen_by_all`, on which the subgroup agrees. `seen_by` gives what each of a thread's rows
/// sees.
void mask_unseen(const kernel::Registers& scores, const kernel::Value& first_column,
                 const Span& seen_by_all, const std::function<Span(int row)>& seen_by);

/// How a score becomes a power of two: it is multiplied by `factor`, which is positive.
struct Exponent {
  kernel::Value factor;
  /// Whether scores may be near f32's limit, as with a mask that adds the lowest float. Their
  /// reference is then subtracted first, which takes a further instruction.
  bool huge = false;

  /// What `power` takes for a reference score.
  kernel::Value offset(const kernel::Value& reference) const {
    return huge ? reference : reference * factor;
  }
  kernel::Value power(const kernel::Value& score, const kernel::Value& offset) const {
    return kernel::fast::exp2(huge ? (score - offset) * factor : fma(score, factor, -offset));
  }
};

/// The natural logarithm of a sum of exponentials is `peak + rest`. They stay apart, since a mask
/// can make the first so large that the second would be lost.
struct LogTotal {
  kernel::Value peak;
  kernel::Value rest;
};

/// A softmax over scores that come a tile at a time.
class RunningSoftmax {
 public:
  explicit RunningSoftmax(Exponent exponent) : exponent_(std::move(exponent)) {}

  /// Turns scores into weights, and gives what the sums so far must be multiplied by.
  RowPair step(const kernel::Registers& scores);

  struct Result {
    /// Divides the sums by the total weight.
    RowPair factor;
    std::array<LogTotal, 2> log_total;
    /// Whether the row saw no key.
    RowPair empty;

    kernel::Value apply(const kernel::Registers& sums, int index) const;
  };
  /// A `sink` is a further score, in natural units, that has no value.
  Result finish(const std::optional<kernel::Value>& sink = {}) const {
    return finish_rows({sink, sink});
  }
  /// The same where the two rows have sinks of their own.
  Result finish_rows(const std::array<std::optional<kernel::Value>, 2>& sinks) const;

 private:
  Exponent exponent_;
  std::array<kernel::Variable, 2> peak_{-kInfinity, -kInfinity};
  // This thread's share.
  std::array<kernel::Variable, 2> total_{0.0F, 0.0F};
};

/// A row's factor and logarithm, from its `total` of exponentials that were taken relative to
/// `peak`, in natural units.
std::pair<kernel::Value, LogTotal> normalise(const kernel::Value& peak, const kernel::Value& total,
                                             const std::optional<kernel::Value>& sink);

void scale_rows(const kernel::Registers& sums, const RowPair& factors);

/// The registers as left operands of f16 or bf16, one for each 16 columns.
std::vector<kernel::Value> as_operands(const kernel::Registers& weights, DType dtype);

// For `mma`, which takes f32 as three products of tf32 and so keeps about 21 bits. Each entry of
// `sums` is a strip of 16 rows, which share the loads of the right operand.

/// Sets `sums` to the rows of `x` from `first_row`, times `y` transposed.
void multiply_rows(const std::vector<kernel::Registers>& sums, const kernel::SharedTile& x,
                   const kernel::Value& first_row, const kernel::SharedTile& y);
/// Adds `weights` times the columns of `y` from `first_column`.
void add_weighted(const std::vector<kernel::Registers>& sums,
                  const std::vector<kernel::Registers>& weights, const kernel::SharedTile& y,
                  const kernel::Value& first_column);

/// `count` strips of zeros.
std::vector<kernel::Registers> make_strips(int count, int columns);

}  // namespace heddle::dnn
