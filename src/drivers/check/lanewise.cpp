// Loops that the compiler can vectorise for the common operations, and `ir::evaluate` for the rest.
#include "drivers/check/lanewise.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#include "ir/evaluate.h"

namespace heddle::drivers::check {
namespace {

using ir::Op;
using Loop = Lanewise::Loop;
using Bool = std::uint8_t;

void evaluate_each(const Lanewise& how, void* out, const void* a, const void* b, const void* c,
                   int count) {
  const std::size_t input_bytes = size_of(how.input);
  const std::size_t result_bytes = size_of(how.result);
  const std::array<const void*, 3> operands{a, b, c};
  for (int i = 0; i < count; ++i) {
    std::array<std::uint64_t, 3> bits{};
    for (int j = 0; j < 3; ++j) {
      std::memcpy(&bits[j], static_cast<const std::byte*>(operands[j]) + i * input_bytes,
                  input_bytes);
    }
    const std::uint64_t result = ir::evaluate(how.op, how.input, how.result, bits);
    std::memcpy(static_cast<std::byte*>(out) + i * result_bytes, &result, result_bytes);
  }
}

/// Applies a function of one or two `T`, which has no state, and stores what it gives as `Result`.
template <class T, class Result = T, class Function>
Loop each(Function /*function*/) {
  return [](const Lanewise&, void* out, const void* a, const void* b, const void*, int count) {
    const auto* x = static_cast<const T*>(a);
    const auto* y = static_cast<const T*>(b);
    for (int i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Function, T, T>) {
        static_cast<Result*>(out)[i] = static_cast<Result>(Function{}(x[i], y[i]));
      } else {
        static_cast<Result*>(out)[i] = static_cast<Result>(Function{}(x[i]));
      }
    }
  };
}

template <class T>
void select_each(const Lanewise&, void* out, const void* a, const void* b, const void* c,
                 int count) {
  for (int i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(b)[i];
    const T if_false = static_cast<const T*>(c)[i];
    static_cast<T*>(out)[i] = static_cast<const Bool*>(a)[i] != 0 ? if_true : if_false;
  }
}

#ifdef __x86_64__
// Without the instruction each element is a call to the library, which `evaluate_each` makes too.
[[gnu::target("fma")]]
#endif
void fma_each(const Lanewise&, void* out, const void* a, const void* b, const void* c, int count) {
  for (int i = 0; i < count; ++i) {
    static_cast<float*>(out)[i] =
        __builtin_fmaf(static_cast<const float*>(a)[i], static_cast<const float*>(b)[i],
                       static_cast<const float*>(c)[i]);
  }
}

bool host_has_fma() {
#ifdef __x86_64__
  return __builtin_cpu_supports("fma") != 0;
#else
  return true;
#endif
}

template <class T>
Loop comparison(Op op) {
  if (op == Op::equal) return each<T, Bool>(std::equal_to<T>());
  if (op == Op::not_equal) return each<T, Bool>(std::not_equal_to<T>());
  if (op == Op::less) return each<T, Bool>(std::less<T>());
  return op == Op::less_equal ? each<T, Bool>(std::less_equal<T>()) : nullptr;
}

template <class T>
Loop on_integers(Op op) {
  using Bits = std::make_unsigned_t<T>;
  constexpr Bits kCountMask = 8 * sizeof(T) - 1;
  static constexpr auto traps = [](T b) { return b == 0 || (std::is_signed_v<T> && b == T(-1)); };
  switch (op) {
    case Op::add:
      return each<Bits>(std::plus<Bits>());
    case Op::subtract:
      return each<Bits>(std::minus<Bits>());
    case Op::multiply:
      return each<Bits>(std::multiplies<Bits>());
    case Op::divide:
      return each<T>([](T a, T b) { return traps(b) ? T(Bits(a) * Bits(b)) : a / b; });
    case Op::remainder:
      return each<T>([](T a, T b) { return traps(b) ? 0 : a % b; });
    case Op::min:
      return each<T>([](T a, T b) { return a < b ? a : b; });
    case Op::max:
      return each<T>([](T a, T b) { return a < b ? b : a; });
    case Op::bit_and:
      return each<Bits>(std::bit_and<Bits>());
    case Op::bit_or:
      return each<Bits>(std::bit_or<Bits>());
    case Op::bit_xor:
      return each<Bits>(std::bit_xor<Bits>());
    case Op::bit_not:
      return each<Bits>(std::bit_not<Bits>());
    case Op::shift_left:
      return each<Bits>([](Bits a, Bits b) { return a << (b & kCountMask); });
    case Op::shift_right:
      return each<T>([](T a, T b) { return a >> (b & kCountMask); });
    case Op::multiply_high: {
      __extension__ using Wide = std::conditional_t<std::is_signed_v<T>, __int128, __uint128_t>;
      return each<T>([](T a, T b) { return static_cast<Wide>(a) * b >> 8 * sizeof(T); });
    }
    default:
      return comparison<T>(op);
  }
}

Loop on_bools(Op op) {
  if (op == Op::bit_and) return each<Bool>(std::bit_and<Bool>());
  if (op == Op::bit_or) return each<Bool>(std::bit_or<Bool>());
  return op == Op::bit_not ? each<Bool>([](Bool a) { return a ^ 1U; }) : nullptr;
}

Loop on_floats(Op op) {
  switch (op) {
    case Op::add:
      return each<float>(std::plus<float>());
    case Op::subtract:
      return each<float>(std::minus<float>());
    case Op::multiply:
      return each<float>(std::multiplies<float>());
    case Op::divide:
      return each<float>(std::divides<float>());
    case Op::negate:
      return each<float>(std::negate<float>());
    case Op::fma:
      return host_has_fma() ? fma_each : nullptr;
    case Op::min:
      return each<float>([](float a, float b) { return std::fmin(a, b); });
    case Op::max:
      return each<float>([](float a, float b) { return std::fmax(a, b); });
    case Op::exp:
      return each<float>([](float a) { return std::exp(a); });
    case Op::exp2:
    case Op::fast_exp2:
      return each<float>([](float a) { return std::exp2(a); });
    case Op::log:
      return each<float>([](float a) { return std::log(a); });
    default:
      return comparison<float>(op);
  }
}

std::uint16_t to_bf16(std::uint32_t bits) {
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return (is_nan ? bits | 0x7fff0000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

std::uint16_t to_f16(std::uint32_t bits) {
  constexpr std::uint32_t kSmallestNormal = 0x38800000;
  const std::uint32_t size = bits & 0x7fffffff;
  // Adding a half, whose last place is f16's, rounds a subnormal.
  const std::uint32_t code =
      size < kSmallestNormal
          ? std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000
          : (size - kSmallestNormal + 0x800fff + (size >> 13 & 1)) >> 13;
  return (size > 0x7f800000 ? 0x7fff : std::min(code, 0x7c00U)) | (bits >> 16 & 0x8000);
}

void widen_each(const Lanewise& how, void* out, const void* a, const void*, const void*,
                int count) {
  const float* values = narrow_values(how.input);
  for (int i = 0; i < count; ++i)
    static_cast<float*>(out)[i] = values[static_cast<const std::uint16_t*>(a)[i]];
}

template <class T>
Loop integer_cast(DType to) {
  const auto same = [](T a) { return a; };
  if (to == DType::i32 || to == DType::u32) return each<T, std::uint32_t>(same);
  if (to == DType::i64 || to == DType::u64) return each<T, std::uint64_t>(same);
  return to == DType::f32 ? each<T, float>(same) : nullptr;
}

template <class T>
Loop from_integers(Op op, DType result) {
  return op == Op::cast ? integer_cast<T>(result) : on_integers<T>(op);
}

Loop fast_loop(Op op, DType input, DType result) {
  if (op == Op::select) {
    return std::array{select_each<std::uint8_t>, select_each<std::uint16_t>,
                      select_each<std::uint32_t>, select_each<std::uint64_t>}
        .at(std::countr_zero(static_cast<unsigned>(size_of(result))));
  }
  switch (input) {
    case DType::boolean:
      return op == Op::cast ? integer_cast<Bool>(result) : on_bools(op);
    case DType::i32:
      return from_integers<std::int32_t>(op, result);
    case DType::u32:
      return from_integers<std::uint32_t>(op, result);
    case DType::i64:
      return from_integers<std::int64_t>(op, result);
    case DType::u64:
      return from_integers<std::uint64_t>(op, result);
    case DType::f16:
    case DType::bf16:
      return result == DType::f32 ? widen_each : nullptr;
    case DType::f32:
      if (result == DType::bf16)
        return each<std::uint32_t, std::uint16_t>([](std::uint32_t a) { return to_bf16(a); });
      if (result == DType::f16)
        return each<std::uint32_t, std::uint16_t>([](std::uint32_t a) { return to_f16(a); });
      return on_floats(op);
    default:
      return nullptr;
  }
}

template <DType kDType>
const float* tabulated() {
  // Never destroyed, as a static destructor may launch a kernel.
  static const auto* const table = [] {
    auto* values = new std::vector<float>(1 << 8 * size_of(kDType));
    for (std::size_t code = 0; code < values->size(); ++code) {
      (*values)[code] = is_floating(kDType) ? static_cast<float>(ir::as_real(kDType, code))
                                            : static_cast<float>(ir::as_integer(kDType, code));
    }
    return values;
  }();
  return table->data();
}

}  // namespace

Lanewise::Lanewise(Op op, DType input, DType result)
    : op(op), input(input), result(result), loop(fast_loop(op, input, result)) {
  if (loop == nullptr) loop = evaluate_each;
}

const float* narrow_values(DType dtype) {
  using enum DType;
  if (size_of(dtype) == 2) return dtype == f16 ? tabulated<f16>() : tabulated<bf16>();
  if (dtype == i8) return tabulated<i8>();
  return dtype == f8_e4m3 ? tabulated<f8_e4m3>() : tabulated<f8_e5m2>();
}

}  // namespace heddle::drivers::check
