#include "runtime/tuning/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "ir/evaluate.h"
#include "runtime/tuning/tolerance.h"

namespace heddle::autotune {
namespace {

/// One output of the reference.
class ExpectedOutput {
 public:
  ExpectedOutput(const Expected& expected, const Placement& output)
      : before_(expected.before),
        after_(expected.after),
        output_(output),
        dtype_(output.view.dtype()),
        bytes_(size_of(dtype_)),
        floating_(is_floating(dtype_)),
        absolute_(expected.policy.absolute_tolerance),
        relative_(relative_tolerance(expected.policy.relative_tolerance, dtype_)),
        steps_(few_steps(dtype_)) {}

  std::optional<std::string> find_difference(const Image& actual) {
    std::optional<std::string> difference;
    std::int64_t changed = 0;
    std::int64_t left = 0;
    output_.for_each([&](std::int64_t at) {
      const std::uint64_t own = bits(actual, at);
      if (!accepts(own, at)) {
        difference =
            fmt::format("element {} of operand {} is {}, and the reference's is {}",
                        output_.element_at(at), output_.operand, ir::number_text(dtype_, own),
                        ir::number_text(dtype_, bits(after_, at)));
      } else if (in_place() && is_change(at)) {
        ++changed;
        left += own == bits(before_, at) ? 1 : 0;
      }
      return !difference;
    });
    // A change of a step or two is within any tolerance, but rounding loses few of them.
    if (difference || 10 * left <= changed) return difference;
    return fmt::format("it left {} of the {} elements of operand {} that the reference changes",
                       left, changed, output_.operand);
  }

  bool shows_work() {
    bool found = false;
    output_.for_each([&](std::int64_t at) {
      found = in_place() ? is_change(at) : is_finite(at) && !accepts(0, at);
      return !found;
    });
    return found;
  }

 private:
  struct Typical {
    double size;
    double change;
  };

  std::uint64_t bits(const Image& image, std::int64_t at) const {
    // Of a fixed length, as that is one load. A margin follows the last element.
    std::uint64_t word = 0;
    std::memcpy(&word, image.data() + at, sizeof word);
    return word & ~0ULL >> (64 - 8 * bytes_);
  }

  double real(const Image& image, std::int64_t at) const {
    return ir::as_real(dtype_, bits(image, at));
  }

  bool in_place() const { return !before_.empty(); }
  bool is_finite(std::int64_t at) const { return !floating_ || std::isfinite(real(after_, at)); }

  bool is_change(std::int64_t at) const {
    if (bits(after_, at) == bits(before_, at)) return false;
    return !floating_ || (is_finite(at) && real(after_, at) != real(before_, at));
  }

  bool accepts(std::uint64_t own, std::int64_t at) {
    if (own == bits(after_, at)) return true;
    if (!floating_) return false;
    const double expected = real(after_, at);
    const double actual = ir::as_real(dtype_, own);
    if (!std::isfinite(expected) || !std::isfinite(actual))
      return std::isnan(expected) && std::isnan(actual);
    if (!typical_) typical_ = measure();
    double allowed = relative_ * std::max(std::abs(expected), typical_->size);
    // A small step from a large value is all within the value's tolerance.
    if (const double old = in_place() ? real(before_, at) : NAN; std::isfinite(old)) {
      const double of_change = relative_ * std::max(std::abs(expected - old), typical_->change);
      allowed = std::min(allowed, std::max(of_change, steps_ * std::abs(expected)));
    }
    return std::abs(actual - expected) <= absolute_ + allowed;
  }

  Typical measure() const {
    SizeCensus sizes;
    SizeCensus changes;
    output_.for_each([&](std::int64_t at) {
      const double value = real(after_, at);
      sizes.add(value);
      if (in_place()) changes.add(value - real(before_, at));
      return true;
    });
    return {sizes.typical(), changes.typical()};
  }

  const Image& before_;
  const Image& after_;
  const Placement& output_;
  DType dtype_;
  int bytes_;
  bool floating_;
  double absolute_;
  double relative_;
  double steps_;
  std::optional<Typical> typical_;
};

}  // namespace

std::optional<std::string> find_difference(Image actual, const Expected& expected) {
  const std::byte* wanted = expected.after.data();
  const auto same = [&] { return std::memcmp(actual.data(), wanted, actual.size()) == 0; };
  if (same()) return std::nullopt;
  for (const Placement& output : expected.outputs) {
    if (auto difference = ExpectedOutput(expected, output).find_difference(actual))
      return difference;
  }
  for (const Placement& output : expected.outputs) {
    output.for_each_run([&](std::int64_t at, std::int64_t end) {
      std::memcpy(actual.data() + at, wanted + at, end - at);
      return true;
    });
  }
  if (same()) return std::nullopt;
  return fmt::format("it wrote outside the elements of operand {}",
                     expected.outputs.front().operand);
}

std::optional<std::size_t> find_idle_output(const Expected& expected) {
  for (const Placement& output : expected.outputs) {
    if (!ExpectedOutput(expected, output).shows_work()) return output.operand;
  }
  return std::nullopt;
}

}  // namespace heddle::autotune
