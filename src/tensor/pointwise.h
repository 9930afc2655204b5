// How a pointwise operator is declared and called. Broadcasting, promotion, the in-place form,
// fusion and the tape follow from the declaration.
#pragma once

#include <array>
#include <span>
#include <utility>

#include <heddle/kernel.h>

#include "tensor/autograd/partial.h"
#include "tensor/layout.h"

namespace heddle::tensors {

/// How the operands' dtypes give those of the expression and of the result.
enum class Typing : std::uint8_t {
  promoted,   ///< Their common dtype.
  numeric,    ///< The same, and bools are refused.
  integral,   ///< The same, and only integers and bools are taken.
  floating,   ///< The same, and f32 in place of integers and bools.
  predicate,  ///< The result is bool.
  selection,  ///< The first operand is a bool that takes no part in promotion.
  /// Tensors keep their dtypes, and host numbers take the result's.
  converting,
  /// The expression gets the element's row-major position before its operands. Those keep their
  /// dtypes, as i64 or f64 if they are host numbers.
  generating,
};

using OperandSpan = std::span<const TensorOrScalar>;

struct Pointwise {
  using Expression = kernel::Value (*)(std::span<const kernel::Value> operands);
  /// Gives an operator of the same operands to run instead, or null. It may refuse them too.
  using Refinement = const Pointwise* (*)(OperandSpan operands, DType common);

  /// `Function` captures nothing, and takes one scalar `kernel::Value` for each operand. A partial
  /// derivative follows for each operand that has one.
  template <class Function>
  constexpr Pointwise(const char* name, Typing typing, Function /*expression*/, Partial first = {},
                      Partial second = {}, Partial third = {})
      : name(name),
        typing(typing),
        expression(unpack<Function>(&Function::operator())),
        partials{first, second, third} {}

  constexpr Pointwise packed() const {
    Pointwise copy = *this;
    copy.packs = true;
    return copy;
  }
  constexpr Pointwise plain() const {
    Pointwise copy = *this;
    copy.is_plain = true;
    return copy;
  }
  constexpr Pointwise refined_by(Refinement function) const {
    Pointwise copy = *this;
    copy.refine = function;
    return copy;
  }
  /// Has its derivatives computed in f32 at the least, as those of `Typing::floating` are.
  constexpr Pointwise with_wide_derivatives() const {
    Pointwise copy = *this;
    copy.has_wide_derivatives = true;
    return copy;
  }

  constexpr bool keeps_dtypes() const { return typing >= Typing::converting; }
  constexpr DType result_dtype(DType common) const {
    return typing == Typing::predicate ? DType::boolean : common;
  }

  const char* name;
  Typing typing;
  Expression expression;
  std::array<Partial, 3> partials;
  /// The expression is one `+`, `-` or `*`, so it gives the same on vectors of f16 or bf16 as in
  /// f32 and rounded, and a GPU does two lanes at once.
  bool packs = false;
  /// The expression only moves, compares, selects or adds. It costs next to nothing, and has no
  /// product that a compiler could fuse into the next operator.
  bool is_plain = false;
  Refinement refine = nullptr;
  bool has_wide_derivatives = typing == Typing::floating;

 private:
  template <class Function, class Result>
  static constexpr Expression unpack(Result (Function::*)(std::span<const kernel::Value>) const) {
    return [](std::span<const kernel::Value> operands) { return Function{}(operands); };
  }
  template <class Function, class Result, class... Parameters>
  static constexpr Expression unpack(Result (Function::*)(const Parameters&...) const) {
    return [](std::span<const kernel::Value> operands) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return kernel::Value(Function{}(operands[I]...));
      }(std::index_sequence_for<Parameters...>{});
    };
  }
};

using Operands = std::initializer_list<TensorOrScalar>;

/// Queues the operator into a new tensor. At least one operand is a tensor. With
/// `Typing::converting`, the result has the dtype of the first.
Tensor apply(const Pointwise& op, Operands operands);

/// Queues the operator into its first operand, reading all of them as they are now.
const Tensor& apply_in_place(const Tensor& out, const Pointwise& op, Operands operands);

/// Queues the operator into `out`. It neither counts as a write nor goes on the tape, so it is for
/// a tensor that was made for it, or for the inside of a `Primitive`.
const Tensor& apply_into(const Tensor& out, const Pointwise& op, Operands operands);

/// The record of `apply_into`, for real operands that are brought to `common`.
void queue_pointwise(const Tensor& out, const Pointwise& op, OperandSpan operands, DType common);

inline constexpr Pointwise kCopy =
    Pointwise{"copy", Typing::converting, [](const kernel::Value& x) { return x; }}.plain();

}  // namespace heddle::tensors
