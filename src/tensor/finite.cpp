#include "tensor/finite.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include <heddle/tensor.h>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/callbacks.h"
#include "tensor/modes.h"
#include "tensor/promotion.h"
#include "tensor/storage.h"

namespace heddle {
namespace {

std::atomic<NumericalChecks>& chosen_checks() {
  static std::atomic checks = NumericalChecks{flag_setting("HEDDLE_CHECK_FINITE", false),
                                              flag_setting("HEDDLE_CHECK_AGAINST_CPU", false)};
  return checks;
}

}  // namespace

NumericalChecks numerical_checks() { return chosen_checks(); }
void set_numerical_checks(const NumericalChecks& checks) { chosen_checks() = checks; }

namespace tensors {

FiniteCheck::FiniteCheck(const char* name, bool backward)
    : name_(name),
      backward_(backward),
      active_(numerical_checks().finite && !modes().in_operator && !runtime::is_capturing_any() &&
              runtime::callback_depth() == 0) {}

FiniteCheck::Worst FiniteCheck::worst_of(const TensorOrScalar& operand) {
  if (const auto& scalar = Access::scalar_of(operand)) {
    const auto number = scalar->to<std::complex<double>>();
    if (std::isnan(number.real()) || std::isnan(number.imag())) return Worst::nan;
    return std::isinf(std::abs(number)) ? Worst::infinity : Worst::finite;
  }
  const Tensor& tensor = Access::tensor_of(operand);
  if (!tensor.defined() || !is_continuous(tensor.dtype()) || tensor.numel() == 0)
    return Worst::finite;
  const ModeScope scope;
  modes() = {.grad = false, .in_operator = true};
  const Tensor parts = is_complex(tensor.dtype()) ? view_as_real(tensor) : tensor;
  const auto largest = amax(abs(parts.to(computed_dtype(parts.dtype())))).item<double>();
  return std::isnan(largest) ? Worst::nan : std::isinf(largest) ? Worst::infinity : Worst::finite;
}

void FiniteCheck::note_input(const TensorOrScalar& input) {
  if (!active_) return;
  // A tensor that was lost may still be overwritten.
  const Tensor& tensor = Access::tensor_of(input);
  if (tensor.defined() && !region_of(tensor).storage->lack_of_values(false).empty()) return;
  excused_ = std::max(excused_, worst_of(input));
}

void FiniteCheck::require(const Tensor& result) const {
  if (!active_) return;
  const Worst found = worst_of(result);
  if (found <= excused_) return;
  fail<NumericalError>(
      "{}{}: it made {} in a {} of shape {} and dtype {} on {}", backward_ ? "backward of " : "",
      name_, found == Worst::nan ? "a NaN" : "an infinity", backward_ ? "gradient" : "result",
      to_string(result.shape()), result.dtype(), result.device().name());
}

}  // namespace tensors
}  // namespace heddle
