// Comparisons, tests, and the operators on bits.
#include "tensor/operators/declare.h"

namespace heddle::tensors {
namespace {

/// The kernel language takes a count modulo the width, where PyTorch shifts every bit out.
kernel::Value is_within_width(X count) {
  return (count >= 0) & (count < 8 * size_of(count.dtype()));
}

}  // namespace

constexpr Pointwise eq_op{"eq", Typing::predicate, [](X a, X b) { return a == b; }};
constexpr Pointwise ne_op{"ne", Typing::predicate, [](X a, X b) { return a != b; }};
constexpr Pointwise lt_op{"lt", Typing::predicate, [](X a, X b) { return a < b; }};
constexpr Pointwise le_op{"le", Typing::predicate, [](X a, X b) { return a <= b; }};
constexpr Pointwise gt_op{"gt", Typing::predicate, [](X a, X b) { return a > b; }};
constexpr Pointwise ge_op{"ge", Typing::predicate, [](X a, X b) { return a >= b; }};

constexpr Pointwise isnan_op{"isnan", Typing::predicate, [](X x) { return x != x; }};
constexpr Pointwise isinf_op{"isinf", Typing::predicate,
                             [](X x) { return isinf(is_float(x) ? x : cast(x, DType::f32)); }};
constexpr Pointwise isfinite_op{"isfinite", Typing::predicate, [](X x) {
                                  return isfinite(is_float(x) ? x : cast(x, DType::f32));
                                }};
constexpr Pointwise signbit_op{"signbit", Typing::predicate,
                               [](X x) { return is_float(x) ? signbit(x) : x < 0; }};

constexpr Pointwise logical_not_op{"logical_not", Typing::predicate, [](X x) { return x == 0; }};
constexpr Pointwise logical_and_op{"logical_and", Typing::predicate,
                                   [](X a, X b) { return (a != 0) & (b != 0); }};
constexpr Pointwise logical_or_op{"logical_or", Typing::predicate,
                                  [](X a, X b) { return (a != 0) | (b != 0); }};
constexpr Pointwise logical_xor_op{"logical_xor", Typing::predicate,
                                   [](X a, X b) { return (a != 0) ^ (b != 0); }};

// Bools are computed as integers, in which no complement is zero.
constexpr Pointwise bitwise_not_op =
    Pointwise{"bitwise_not", Typing::integral, [](X x) { return ~x; }}.refined_by(
        [](OperandSpan, DType dtype) {
          return dtype == DType::boolean ? &logical_not_op : nullptr;
        });
constexpr Pointwise bitwise_and_op{"bitwise_and", Typing::integral, [](X a, X b) { return a & b; }};
constexpr Pointwise bitwise_or_op{"bitwise_or", Typing::integral, [](X a, X b) { return a | b; }};
constexpr Pointwise bitwise_xor_op{"bitwise_xor", Typing::integral, [](X a, X b) { return a ^ b; }};
constexpr Pointwise bitwise_left_shift_op{"bitwise_left_shift", Typing::integral, [](X x, X count) {
                                            return select(is_within_width(count), x << count, 0);
                                          }};
constexpr Pointwise bitwise_right_shift_op{
    "bitwise_right_shift", Typing::integral, [](X x, X count) {
      return select(is_within_width(count), x >> count, -cast(x < 0, x.dtype()));
    }};

}  // namespace heddle::tensors
