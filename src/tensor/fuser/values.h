// Traces an expression's steps for the few elements that a thread has at a time.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <heddle/kernel.h>

#include "tensor/fuser/expression.h"

namespace heddle::tensors {

/// Neighbouring elements of one dtype. A single one stands for any number of them.
///
/// Several f16 or bf16 are traced both packed and as f32, and the form that nothing uses is
/// dropped.
class Lanes {
 public:
  /// Converts each.
  Lanes(const std::vector<kernel::Value>& elements, DType dtype);
  /// From the lanes of a vector, or from a scalar.
  static Lanes unpack(const kernel::Value& vector, DType dtype);

  int count() const { return static_cast<int>(elements_.size()); }
  DType dtype() const { return dtype_; }
  Lanes to(DType dtype) const;
  kernel::Value at(int lane, DType as) const;
  /// As one value of that many lanes.
  kernel::Value pack(int lanes, DType as) const;

 private:
  explicit Lanes(DType dtype) : dtype_(dtype) {}
  void set_packed(const kernel::Value& vector);

  DType dtype_;
  std::vector<kernel::Value> elements_;  // As f32 where there is a packed form.
  std::optional<kernel::Value> packed_;
};

/// What is known of an expression's arrays and steps at one place.
class Values {
 public:
  /// What this does not have is looked for in `outer`, which may go on growing.
  Values(const Expression& expression, std::span<const kernel::Value> scalars,
         const Values* outer = nullptr);

  void set_array(int array, Lanes lanes) { arrays_[array].emplace(std::move(lanes)); }
  void set_step(int step, Lanes lanes) { steps_[step].emplace(std::move(lanes)); }
  /// Traces a pointwise step, whose operands are known.
  void compute(int step);
  void compute_all();

  const Lanes& step(int step) const { return steps_[step] ? *steps_[step] : outer_->step(step); }
  /// Rounded, and still to be read as the dtype that is computed in.
  Lanes operand(const Expression::Use& use) const;

 private:
  const Lanes& array(int array) const {
    return arrays_[array] ? *arrays_[array] : outer_->array(array);
  }

  const Expression& expression_;
  std::span<const kernel::Value> scalars_;
  const Values* outer_;
  std::vector<std::optional<Lanes>> arrays_;
  std::vector<std::optional<Lanes>> steps_;
};

}  // namespace heddle::tensors
