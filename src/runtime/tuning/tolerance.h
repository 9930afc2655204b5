// How far a float may be from the reference's.
#pragma once

#include <array>

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// Two to four steps of a float type, as a share of the value.
double few_steps(DType dtype);

/// The chosen one, else that of the dtype.
double relative_tolerance(std::optional<double> chosen, DType dtype);

/// Whether the decision's candidates were checked at least as strictly as the policy asks.
bool is_strict_enough(const Report& decision, const Policy& policy, const Call& call);

/// A sum that cancels keeps the error of its terms, so a small element is judged by the size of its
/// peers. This finds that size, however many huge elements, such as a mask's, there are beside
/// them.
class SizeCensus {
 public:
  /// Zeros, infinities and NaNs do not count.
  void add(double value);
  /// About the median of the lowest cluster of sizes; 0 where there are none.
  double typical() const;

 private:
  struct Octave {
    std::int64_t count = 0;
    double fractions = 0;  ///< The sum of its sizes, each scaled to between 1/2 and 1.
  };

  std::int64_t count_of_lowest_cluster() const;

  /// By the exponent field of a double.
  std::array<Octave, 2047> octaves_{};
  std::int64_t count_ = 0;
};

}  // namespace heddle::autotune
