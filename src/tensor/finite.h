// The check that finds the first operator to make a NaN or an infinity.
#pragma once

#include <span>

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// Does nothing unless `NumericalChecks::finite` is set and this is the outermost operator.
class FiniteCheck {
 public:
  explicit FiniteCheck(const char* name, bool backward = false);

  bool is_active() const { return active_; }
  void waive() { active_ = false; }
  /// A NaN that goes in excuses any result, and an infinity excuses an infinity.
  void note_input(const TensorOrScalar& input);
  void forget_inputs() { excused_ = Worst::finite; }
  /// Throws `NumericalError` for what the inputs do not excuse.
  void require(const Tensor& result) const;

 private:
  enum class Worst : std::uint8_t { finite, infinity, nan };
  static Worst worst_of(const TensorOrScalar& operand);

  const char* name_;
  bool backward_;
  bool active_;
  Worst excused_ = Worst::finite;
};

}  // namespace heddle::tensors
