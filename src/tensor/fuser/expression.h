// What a group computes, apart from any loop.
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "tensor/record.h"

namespace heddle::tensors {

/// Holds no size, address or number, so it is a part of a kernel's key.
struct Expression {
  static constexpr int kNone = -1;

  struct Array {
    enum class Kind : std::uint8_t {
      memory,
      position,  ///< Each element is its own offset.
      product,   ///< A gemm has the elements in its registers.
    };

    DType dtype = DType::f32;
    Kind kind = Kind::memory;
    bool loaded = false;
    /// The step whose value is stored there.
    int stored = kNone;

    bool is_stored() const { return stored != kNone; }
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

  /// Either pointwise or a reduction. The latter accumulates its first operand in `result`, and
  /// gives a position where it has those as a second.
  struct Step {
    const Pointwise* op = nullptr;
    const Reduction* reduction = nullptr;
    SmallVector<Use> operands;
    DType result = DType::f32;
    DType written = DType::f32;
    /// A scalar of -0 that is added to the value, so that a product is rounded before its users
    /// see it. A compiler would fuse it into some and not others: `y == amax(y)` could hold
    /// nowhere.
    int pin = kNone;

    bool gives_position() const { return reduction != nullptr && operands.size() == 2; }
    auto operator<=>(const Step&) const = default;
  };

  std::vector<Array> arrays;
  std::vector<DType> scalars;
  std::vector<Step> steps;
  auto operator<=>(const Expression&) const = default;

  /// Its first few operators, for profiles and errors: `mul_add_tanh`.
  std::string name() const;
  /// For each step, whether it is one of the `roots` or they depend on it.
  std::vector<bool> needed_by(std::vector<bool> roots) const;
  /// For each step, whether it is stored.
  std::vector<bool> stored_steps() const;
};

/// Calls `visit` with the index of each operand that has that source.
template <class Visit>
void for_each_operand(const Expression::Step& step, Expression::Use::Source source, Visit visit) {
  for (const Expression::Use& use : step.operands) {
    if (use.source == source) visit(use.index);
  }
}

}  // namespace heddle::tensors
