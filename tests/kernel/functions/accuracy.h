// Measures a device's maths functions against the C library's, in long double.
#pragma once

#include "kernel/functions/catalogue.h"

namespace heddle::test {

/// What each function gives for its own list of operands, all in one kernel whose threads take
/// `lanes` each. Numbers travel as bits, since a cast may change a NaN.
using Bits = std::vector<std::uint64_t>;
struct Operands {
  Bits x;
  Bits y;
};
std::vector<Bits> compute(const Device& device, DType dtype, int lanes,
                          const std::vector<Function>& functions,
                          const std::vector<Operands>& operands);

/// How far `bits` are from `exact`, in units of the last place of `exact`. It is infinite where the
/// sign is wrong, or a zero, an infinity or a NaN is missed.
double ulps(DType dtype, std::uint64_t bits, Real exact);

/// Holds each function to its bound on edge cases and seeded samples. `HEDDLE_TEST_SAMPLES` sets
/// their number, and prints the largest errors.
void expect_within_bounds(const Device& device, DType dtype, int lanes,
                          const std::vector<Function>& functions);

/// The largest error that the function may have there, in units of the last place.
double bound(Function function, DType dtype, const Device& device);

}  // namespace heddle::test
