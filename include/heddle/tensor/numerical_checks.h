// Settings that find where the numbers go wrong. Both wait for the device at every step, so they
// are for debugging, and neither looks at what a graph captures.
#pragma once

#include <heddle/base.h>

namespace heddle {

struct NumericalChecks {
  /// Throws at the first operator, forward or backward, that makes a NaN or an infinity which was
  /// not among its inputs. It starts as `HEDDLE_CHECK_FINITE`.
  bool finite = false;
  /// Runs each operator of each kernel again on `cpu`, alone, and throws at the first difference.
  /// It starts as `HEDDLE_CHECK_AGAINST_CPU`.
  bool against_cpu = false;
};

/// They hold for every thread.
NumericalChecks numerical_checks();
void set_numerical_checks(const NumericalChecks& checks);

/// What a check throws. It names the operator.
class NumericalError : public Error {
 public:
  using Error::Error;
};

}  // namespace heddle
