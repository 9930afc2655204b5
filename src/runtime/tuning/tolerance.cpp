#include "runtime/tuning/tolerance.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace heddle::autotune {
namespace {

constexpr int kFractionBits = 52;
/// Octave `i` ends at 2 to the power of `i` less this.
constexpr int kOctaveBias = 1022;

}  // namespace

double few_steps(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return 0x1p-51;
    case DType::f16:
      return 0x1p-9;
    case DType::bf16:
      return 0x1p-6;
    case DType::f8_e4m3:
      return 0x1p-2;
    case DType::f8_e5m2:
      return 0x1p-1;
    default:
      return 0x1p-22;
  }
}

double relative_tolerance(std::optional<double> chosen, DType dtype) {
  if (chosen) return *chosen;
  // For the wide types, what another order of summing can change.
  if (dtype == DType::f64) return 1e-10;
  return dtype == DType::f32 ? 1e-4 : few_steps(dtype);
}

bool is_strict_enough(const Report& decision, const Policy& policy, const Call& call) {
  return std::ranges::all_of(call.operands, [&](const Operand& operand) {
    const DType dtype = operand.view.dtype();
    if (operand.use == Use::read || !is_floating(dtype)) return true;
    return decision.absolute_tolerance <= policy.absolute_tolerance &&
           relative_tolerance(decision.relative_tolerance, dtype) <=
               relative_tolerance(policy.relative_tolerance, dtype);
  });
}

void SizeCensus::add(double value) {
  if (!std::isnormal(value)) return;
  const auto bits = std::bit_cast<std::uint64_t>(std::abs(value));
  Octave& octave = octaves_[bits >> kFractionBits];
  octave.fractions += 0.5 + static_cast<double>(bits % (1ULL << kFractionBits)) * 0x1p-53;
  ++octave.count;
  ++count_;
}

// Sums fall evenly near zero, so n of them lie g octaves below all the rest with a chance of
// 2^-ng. A gap that is less likely than one in a million ends the cluster.
std::int64_t SizeCensus::count_of_lowest_cluster() const {
  constexpr int kUnlikely = 20;
  std::int64_t below = 0;
  int gap = 0;
  for (const Octave& octave : octaves_) {
    if (octave.count == 0) {
      ++gap;
      continue;
    }
    // One alone may have cancelled exactly, unless the rest are as alike as a mask.
    if (below * gap >= kUnlikely && (below > 1 || below + octave.count == count_)) break;
    below += octave.count;
    gap = 0;
  }
  return below;
}

double SizeCensus::typical() const {
  // Fewer say too little about how densely the sizes lie.
  constexpr int kEnough = 8;
  const std::int64_t cluster = count_of_lowest_cluster();
  // Where sizes trail off with no gap, more are small than cancelling explains. The peers are then
  // no larger than those of which so many would cancel so far.
  double most = std::numeric_limits<double>::infinity();
  std::int64_t below = 0;
  for (int exponent = -kOctaveBias; const Octave& octave : octaves_) {
    const int top = exponent++;
    if (octave.count == 0) continue;
    below += octave.count;
    if (2 * below >= cluster)
      return std::min(most, std::ldexp(octave.fractions / static_cast<double>(octave.count), top));
    const double share = static_cast<double>(below) / static_cast<double>(cluster);
    if (below >= kEnough) most = std::min(most, std::ldexp(1 / share, top));
  }
  return 0;
}

}  // namespace heddle::autotune
