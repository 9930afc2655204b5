// How a pointwise operator is declared and called. Broadcasting, promotion, the in-place form and
// fusion follow from the declaration.
#pragma once

#include <span>
#include <utility>

#include <heddle/kernel.h>

#include "tensor/storage.h"

namespace heddle::tensors {

/// How the operands' dtypes give those of the expression and of the result.
enum class Typing : std::uint8_t {
  promoted,   ///< Their common dtype.
  numeric,    ///< The same, and bools are refused.
  floating,   ///< The same, and f32 in place of integers and bools.
  predicate,  ///< The result is bool.
  selection,  ///< The first operand is a bool that takes no part in promotion.
  /// Tensors keep their dtypes, and host numbers take the result's.
  converting,
  /// The expression gets the element's row-major position before its operands. Those keep their
  /// dtypes, as i64 or f64 if they are host numbers.
  generating,
};

struct Pointwise {
  /// `Function` captures nothing, and takes one scalar `kernel::Value` for each operand.
  template <class Function>
  constexpr Pointwise(const char* name, Typing typing, Function /*expression*/)
      : name(name), typing(typing), expression(unpack<Function>(&Function::operator())) {}

  constexpr Pointwise packed() const {
    Pointwise copy = *this;
    copy.packs = true;
    return copy;
  }

  const char* name;
  Typing typing;
  kernel::Value (*expression)(std::span<const kernel::Value> operands);
  /// The expression is one `+`, `-` or `*`, so it gives the same on vectors of f16 or bf16 as in
  /// f32 and rounded, and a GPU does two lanes at once. Declare add, sub and mul with `.packed()`.
  bool packs = false;

 private:
  template <class Function, class Result, class... Parameters>
  static constexpr auto unpack(Result (Function::*)(Parameters...) const) {
    return +[](std::span<const kernel::Value> operands) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return kernel::Value(Function{}(operands[I]...));
      }(std::index_sequence_for<Parameters...>{});
    };
  }
};

using Operands = std::initializer_list<TensorOrScalar>;

/// Queues the operator into a new tensor. At least one operand is a tensor.
Tensor apply(const Pointwise& op, Operands operands);

/// Queues the operator into `out`, which was made for it.
const Tensor& apply_into(const Tensor& out, const Pointwise& op, Operands operands);

/// Queues the operator into a tensor that has values, reading the operands as they are now.
const Tensor& apply_in_place(const Tensor& out, const Pointwise& op, Operands operands);

/// Strides without gaps that keep the order in which the region's axes lie in memory.
Strides dense_strides_like(const Region& region);

inline constexpr Pointwise kCopy{"copy", Typing::converting,
                                 [](const kernel::Value& x) { return x; }};

}  // namespace heddle::tensors
