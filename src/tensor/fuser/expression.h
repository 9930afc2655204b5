// What a group of pointwise records computes at one position, apart from any loop.
#pragma once

#include <compare>
#include <vector>

#include <heddle/kernel.h>

#include "tensor/fuser/plan.h"

namespace heddle::tensors {

/// Holds no size, address or number, so it is a part of a kernel's key.
struct Expression {
  static constexpr int kNoStep = -1;

  struct Array {
    DType dtype = DType::f32;
    /// It has no memory, and each element is its own offset.
    bool is_position = false;
    bool loaded = false;
    /// The step whose value is stored there.
    int stored = kNoStep;
    auto operator<=>(const Array&) const = default;
  };

  struct Use {
    enum class Source : std::uint8_t { array, scalar, step };
    Source source = Source::array;
    int index = 0;
    DType rounded = DType::f32;
    DType computed = DType::f32;
    auto operator<=>(const Use&) const = default;
  };

  struct Step {
    const Pointwise* op = nullptr;
    std::vector<Use> operands;
    DType result = DType::f32;
    DType written = DType::f32;
    auto operator<=>(const Step&) const = default;
  };

  std::vector<Array> arrays;
  std::vector<DType> scalars;
  std::vector<Step> steps;
  auto operator<=>(const Expression&) const = default;

  /// Its first few operators, for profiles and errors: `mul_add_tanh`.
  std::string name() const;

  /// Traces the value of each step, from one element of each loaded array and from the scalars.
  std::vector<kernel::Value> trace(const std::function<kernel::Value(int array)>& element,
                                   const std::vector<kernel::Value>& scalar_values) const;
};

/// An expression, with what it is run on.
struct BoundExpression {
  Expression expression;
  std::vector<Region> arrays;
  std::vector<kernel::Argument> scalars;
};

BoundExpression bind_expression(const Group& group);

}  // namespace heddle::tensors
