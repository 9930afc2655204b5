// The reference semantics of lane-by-lane operations. A scalar is its bits, zero-extended.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ir/operations.h"

namespace heddle::ir {

/// Wraps into an integer type, rounds into a floating one, or compares with 0 for bool.
std::uint64_t integer_bits(DType dtype, std::int64_t value);
/// Rounds into a floating type.
std::uint64_t real_bits(DType dtype, double value);

/// The value of a bool or an integer; a u64 wraps.
std::int64_t as_integer(DType dtype, std::uint64_t bits);
double as_real(DType dtype, std::uint64_t bits);

/// The number in decimal, with the digits that identify it.
std::string number_text(DType dtype, std::uint64_t bits);

/// One lane of a lanewise operation. `input` is the type of its last operand.
std::uint64_t evaluate(Op op, DType input, DType result, std::span<const std::uint64_t> operands);

}  // namespace heddle::ir
