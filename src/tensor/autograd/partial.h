// The derivative of a pointwise operator. Its parameters' types say what the tape has to save:
//
//     [](const Tensor& grad, const SavedOutput& y) { return grad * y * (1 - y); }
//
// For complex operands it is written as for a holomorphic function, with no conjugates.
#pragma once

#include <span>
#include <type_traits>

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

class Primitive;
struct Pointwise;

/// The operands and the output of a call, during a backward pass.
class SavedValues {
 public:
  static constexpr int kOutput = 4;

  virtual TensorOrScalar operand(int index) const = 0;
  virtual Tensor tensor(int index) const = 0;

 protected:
  ~SavedValues() = default;
};

/// An operand. A host number comes as a tensor that is filled with it.
template <int kIndex>
struct SavedInput : Tensor {
  static constexpr unsigned kUses = 1U << kIndex;
  explicit SavedInput(const SavedValues& values) : Tensor(values.tensor(kIndex)) {}
};
using SavedOutput = SavedInput<SavedValues::kOutput>;

/// An operand as it was given.
template <int kIndex>
struct SavedOperand : TensorOrScalar {
  static constexpr unsigned kUses = 1U << kIndex;
  explicit SavedOperand(const SavedValues& values) : TensorOrScalar(values.operand(kIndex)) {}
};

struct Partial {
  /// None: a backward pass that needs it throws.
  constexpr Partial() = default;
  template <class Function>
    requires std::is_empty_v<Function>
  constexpr Partial(Function /*derivative*/) : Partial(&Function::operator()) {}

  Tensor (*compute)(const Tensor& grad, const SavedValues& values) = nullptr;
  unsigned uses = 0;

 private:
  template <class Function, class... Parameters>
  constexpr explicit Partial(Tensor (Function::*)(const Tensor&, const Parameters&...) const)
      : compute([](const Tensor& grad, [[maybe_unused]] const SavedValues& values) {
          return Function{}(grad, Parameters(values)...);
        }),
        uses((Parameters::kUses | ... | 0U)) {}
};

/// Saves what the wanted gradients use. `written` is the tensor that an in-place call will write.
void save_for_partials(Primitive& call, const Pointwise& op,
                       std::span<const TensorOrScalar> operands, const Tensor& written = {});

class Backward;

/// The derivative of a node that `save_for_partials` has prepared.
class PointwiseDerivative {
 public:
  PointwiseDerivative(const Pointwise& op, std::span<const TensorOrScalar> operands);
  std::vector<Tensor> operator()(const Backward& back) const;

 private:
  const Pointwise& op_;
  std::vector<std::optional<Scalar>> numbers_;  // For each operand.
  bool is_complex_ = false;
};

}  // namespace heddle::tensors
