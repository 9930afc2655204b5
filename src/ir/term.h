// Arithmetic on IR values in C++'s own notation, for passes that replace a node by a formula.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/emitter.h"
#include "ir/evaluate.h"

namespace heddle::ir {

/// A value. Computing with it appends nodes through its emitter.
class Term {
 public:
  Term(Emitter& out, ValueId id) : out_(&out), id_(id) {}

  Emitter& out() const { return *out_; }
  ValueId id() const { return id_; }
  Type type() const { return out_->type(id_); }
  DType dtype() const { return type().dtype; }
  int width() const { return 8 * size_of(dtype()); }

  /// A host number as a constant of this term's type. Integers wrap, and reals round.
  Term like(std::integral auto number) const {
    return constant(integer_bits(dtype(), static_cast<std::int64_t>(number)));
  }
  Term like(double number) const { return constant(real_bits(dtype(), number)); }
  static Term like(Term other) { return other; }

  Term cast(DType to) const { return {*out_, out_->cast(id_, to)}; }
  /// The same bits, as a dtype of the same size.
  Term bitcast(DType to) const { return {*out_, out_->bitcast(id_, {to, type().lanes})}; }
  Term as_signed() const;
  Term as_unsigned() const { return bitcast(bits_of(dtype())); }
  Term as_float() const { return bitcast(width() == 32 ? DType::f32 : DType::f64); }

 private:
  Term constant(std::uint64_t bits) const {
    return {*out_, out_->constant(type(), static_cast<std::int64_t>(bits))};
  }

  Emitter* out_;
  ValueId id_;
};

using Terms = std::vector<Term>;
Terms terms_of(Emitter& out, const Values& values);

/// A lane-by-lane operation.
Term apply(Op op, std::initializer_list<Term> operands);

template <class A, class B>
concept HasTerm = std::same_as<A, Term> || std::same_as<B, Term>;

/// Either operand may be a host number, which takes the other's type.
template <class A, class B>
  requires HasTerm<A, B>
Term apply(Op op, A a, B b) {
  if constexpr (std::same_as<A, Term>) {
    return apply(op, {a, a.like(b)});
  } else {
    return apply(op, {b.like(a), b});
  }
}

#define HEDDLE_BINARY(function, op, first, second) \
  template <class A, class B>                      \
    requires HasTerm<A, B>                         \
  Term function(A a, B b) {                        \
    return apply(Op::op, first, second);           \
  }
HEDDLE_BINARY(operator+, add, a, b)
HEDDLE_BINARY(operator-, subtract, a, b)
HEDDLE_BINARY(operator*, multiply, a, b)
HEDDLE_BINARY(operator/, divide, a, b)
HEDDLE_BINARY(operator&, bit_and, a, b)
HEDDLE_BINARY(operator|, bit_or, a, b)
HEDDLE_BINARY(operator^, bit_xor, a, b)
HEDDLE_BINARY(operator<<, shift_left, a, b)
HEDDLE_BINARY(operator>>, shift_right, a, b)
HEDDLE_BINARY(operator==, equal, a, b)
HEDDLE_BINARY(operator!=, not_equal, a, b)
HEDDLE_BINARY(operator<, less, a, b)
HEDDLE_BINARY(operator<=, less_equal, a, b)
HEDDLE_BINARY(operator>, less, b, a)
HEDDLE_BINARY(operator>=, less_equal, b, a)
HEDDLE_BINARY(min, min, a, b)
HEDDLE_BINARY(max, max, a, b)
HEDDLE_BINARY(multiply_high, multiply_high, a, b)
#undef HEDDLE_BINARY

inline Term operator-(Term x) { return apply(Op::negate, {x}); }
inline Term operator~(Term x) { return apply(Op::bit_not, {x}); }
inline Term abs(Term x) { return apply(Op::abs, {x}); }
inline Term fma(Term a, auto b, auto c) { return apply(Op::fma, {a, a.like(b), a.like(c)}); }

template <class A, class B>
  requires HasTerm<A, B>
Term select(Term condition, A if_true, B if_false) {
  if constexpr (std::same_as<A, Term>) {
    return apply(Op::select, {condition, if_true, if_true.like(if_false)});
  } else {
    return apply(Op::select, {condition, if_false.like(if_true), if_false});
  }
}

/// `usual`, with what `rare` gives in the lanes where `condition` holds. `rare` runs, in every
/// lane, only if there is one.
Terms replace_where(Term condition, const Terms& usual, const std::function<Terms()>& rare);

/// Applies `step` to each lane of `value` for as long as `test` holds in that lane.
Term iterate(Term value, const std::function<Term(Term)>& test,
             const std::function<Term(Term)>& step);

/// Replaces each lane-by-lane node by what `formula` makes of it and its operands, if anything.
/// Then tidies up, if that changed the kernel.
using Formula = std::function<std::optional<Term>(const Node&, std::span<const Term>)>;
void substitute(Kernel& kernel, const Formula& formula);

}  // namespace heddle::ir
