#include <heddle/kernel.h>
#include <heddle/prim.h>

#include <cmath>

#include "base/fail.h"

namespace heddle::prim {

using namespace kernel;

struct Operator::Own {
  Function combine;
  Operand<> identity;
};

Operator::Operator(Combine how) : how_(how) {
  HEDDLE_REQUIRE(how <= Combine::bit_xor, "operator: there is no Combine number {}",
                 static_cast<int>(how));
}

Operator::Operator(Function combine, const Operand<>& identity)
    : own_(std::make_shared<const Own>(Own{std::move(combine), identity})) {
  HEDDLE_REQUIRE(own_->combine != nullptr, "operator: the function is missing");
  HEDDLE_REQUIRE(
      identity.form == Operand<>::Form::integer || identity.form == Operand<>::Form::real,
      "operator: the identity must be a host number");
}

Value Operator::operator()(const Value& earlier, const Value& later) const {
  if (own_) {
    const Value result = own_->combine(earlier, later);
    HEDDLE_REQUIRE(result.type() == earlier.type(),
                   "operator: it was given scalars of {}, and must give one too", earlier.dtype());
    return result;
  }
  const auto keeping_nan = [&](const Value& takes_later) {
    return select(is_floating(later.dtype()) ? takes_later | isnan(later) : takes_later, later,
                  earlier);
  };
  switch (how_) {
    case Combine::add:
      return earlier + later;
    case Combine::multiply:
      return earlier * later;
    case Combine::min:
      return keeping_nan(later <= earlier);
    case Combine::max:
      return keeping_nan(later >= earlier);
    case Combine::bit_and:
      return earlier & later;
    case Combine::bit_or:
      return earlier | later;
    default:
      return earlier ^ later;
  }
}

Value Operator::identity(DType dtype) const {
  if (own_) return constant(dtype, own_->identity);
  const Value zero = constant(dtype, 0);
  if (how_ == Combine::multiply) return constant(dtype, 1);
  if (how_ == Combine::bit_and) return ~zero;
  if (how_ != Combine::min && how_ != Combine::max) return zero;
  if (is_floating(dtype)) return constant(dtype, how_ == Combine::min ? INFINITY : -INFINITY);
  const Value lowest = is_signed_integer(dtype) ? (zero + 1) << (8 * size_of(dtype) - 1) : zero;
  return how_ == Combine::min ? ~lowest : lowest;
}

}  // namespace heddle::prim
