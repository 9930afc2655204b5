// Statistics of some numbers, in forms that can be merged without cancellation or overflow.
#pragma once

#include <functional>

#include "libs/family.h"

namespace heddle::dnn {

enum class Statistic : std::uint8_t {
  sums,          ///< `centre` and `spread` are each a sum.
  moments,       ///< The mean, and the sum of squared distances from it. Only this has a `count`.
  exponentials,  ///< The largest but a finite number, and the sum of `exp(x - centre)`.
};

struct Summary {
  kernel::Value centre;
  kernel::Value spread;
  kernel::Value count;

  static Summary of_nothing(Statistic statistic, DType dtype);
  /// Moments, from the sums of the distances from a `guess` and of their squares. Correcting a mean
  /// so makes that of equal numbers exact, whose rounding a norm would magnify.
  static Summary around(const kernel::Value& guess, const kernel::Value& drift,
                        const kernel::Value& squares, const kernel::Value& count);
};

/// Combines a scalar over some threads.
using Across = std::function<kernel::Value(const kernel::Value&, kernel::Combine)>;

/// The summary of all the parts of this thread, and with `across` of those others too.
Summary merge(Statistic statistic, const std::vector<Summary>& parts, const Across& across = {});

/// A summary that a device loop adds to.
class RunningSummary {
 public:
  RunningSummary(Statistic statistic, DType dtype)
      : RunningSummary(statistic, Summary::of_nothing(statistic, dtype)) {}

  void add(const Summary& part);
  Summary get() const { return {centre_, spread_, count_}; }

 private:
  RunningSummary(Statistic statistic, const Summary& start)
      : statistic_(statistic), centre_(start.centre), spread_(start.spread), count_(start.count) {}

  Statistic statistic_;
  kernel::Variable centre_;
  kernel::Variable spread_;
  kernel::Variable count_;
};

/// `exp(x - centre)`, to about 21 bits in f32.
kernel::Value exp_from(const kernel::Value& x, const kernel::Value& centre);

}  // namespace heddle::dnn
