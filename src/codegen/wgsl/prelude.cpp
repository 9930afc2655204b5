#include "codegen/wgsl/arithmetic.h"

namespace heddle::codegen::wgsl {
namespace {

// WGSL lets a compiler reassociate, and take x * 0 and x - x for 0. It cannot through `held`,
// which may be applied twice without undoing itself. It cannot tell that `apart(x)` is x, held or
// not. Neither may test `zero`: NVIDIA's compiler then knows its value on one side of the test.
constexpr const char* kCommon = R"(var<private> zero: u32;
fn held(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | zero); }
fn apart(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) + zero); }
fn int(x: u32) -> i32 { return bitcast<i32>(x); }
)";

constexpr const char* kNativeLong = R"(alias Long = u64;
fn join(low: u32, high: u32) -> Long { return u64(low) | (u64(high) << 32u); }
fn low_word(x: Long) -> u32 { return u32(x); }
fn high_word(x: Long) -> u32 { return u32(x >> 32u); }
fn long_add(a: Long, b: Long) -> Long { return a + b; }
fn long_subtract(a: Long, b: Long) -> Long { return a - b; }
fn long_multiply(a: Long, b: Long) -> Long { return a * b; }
fn long_divide(a: Long, b: Long) -> Long { return a / b; }
fn long_equal(a: Long, b: Long) -> bool { return a == b; }
fn long_less(a: Long, b: Long) -> bool { return a < b; }
fn long_less_signed(a: Long, b: Long) -> bool { return bitcast<i64>(a) < bitcast<i64>(b); }
fn long_shift_left(a: Long, b: Long) -> Long { return a << (u32(b) & 63u); }
fn long_shift_right(a: Long, b: Long) -> Long { return a >> (u32(b) & 63u); }
fn long_shift_right_signed(a: Long, b: Long) -> Long {
  return bitcast<u64>(bitcast<i64>(a) >> (u32(b) & 63u));
}
)";

constexpr const char* kEmulatedLong = R"(alias Long = vec2<u32>;
fn join(low: u32, high: u32) -> Long { return Long(low, high); }
fn low_word(x: Long) -> u32 { return x.x; }
fn high_word(x: Long) -> u32 { return x.y; }
fn long_add(a: Long, b: Long) -> Long { return Long(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn long_subtract(a: Long, b: Long) -> Long { return Long(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
fn long_multiply(a: Long, b: Long) -> Long {
  let first = (a.x >> 16u) * (b.x & 0xffffu) + (((a.x & 0xffffu) * (b.x & 0xffffu)) >> 16u);
  let second = (a.x & 0xffffu) * (b.x >> 16u) + (first & 0xffffu);
  let carry = (a.x >> 16u) * (b.x >> 16u) + (first >> 16u) + (second >> 16u);
  return Long(a.x * b.x, carry + a.x * b.y + a.y * b.x);
}
fn long_equal(a: Long, b: Long) -> bool { return all(a == b); }
fn long_less(a: Long, b: Long) -> bool { return select((a.y < b.y), (a.x < b.x), a.y == b.y); }
fn long_less_signed(a: Long, b: Long) -> bool {
  return select((int(a.y) < int(b.y)), (a.x < b.x), a.y == b.y);
}
fn long_shift_left(a: Long, b: Long) -> Long {
  let by = b.x & 31u;
  let within = Long((a.x << by), (a.y << by) | ((a.x >> 1u) >> (31u - by)));
  return select(within, Long(0u, within.x), (b.x & 32u) != 0u);
}
fn long_shift_right(a: Long, b: Long) -> Long {
  let by = b.x & 31u;
  let within = Long((a.x >> by) | ((a.y << 1u) << (31u - by)), (a.y >> by));
  return select(within, Long(within.y, 0u), (b.x & 32u) != 0u);
}
fn long_shift_right_signed(a: Long, b: Long) -> Long {
  let signs = Long(bitcast<u32>(int(a.y) >> 31u));
  return long_shift_right(a ^ signs, b) ^ signs;
}
fn long_divide(a: Long, b: Long) -> Long {
  if (a.y | b.y) == 0u { return Long(a.x / b.x, 0u); }
  var quotient = Long();
  var rest = a;
  for (var bit = Long(63u, 0u); bit.x < 64u; bit.x--) {
    if !long_less(long_shift_right(rest, bit), b) {
      rest = long_subtract(rest, long_shift_left(b, bit));
      quotient |= long_shift_left(Long(1u, 0u), bit);
    }
  }
  return quotient;
}
)";

// The sum is rounded twice, which matters only where the first lands on a tie of the second. Such a
// sum has 25 bits or fewer, and is then moved a little towards what was lost.
constexpr const char* kSinglesInDoubles = R"(fn fused(a: f32, b: f32, c: f32) -> f32 {
  let product = held_f64(f64(a) * f64(b));
  let sum = held_f64(product + f64(c));
  let leads = abs(product) > abs(f64(c));
  let lost = select(product, f64(c), leads) - held_f64(sum - select(f64(c), product, leads));
  let scaled = held_f64(sum * 268435457.0lf);
  let is_short = held_f64(scaled - held_f64(scaled - sum)) == sum;
  let nudge = abs(sum) * select(-1e-12lf, 1e-12lf, lost > 0.0lf);
  return held(f32(select(sum, sum + nudge, is_short & (abs(lost) > 0.0lf))));
}
)";

constexpr const char* kDoubles =
    R"(fn real(x: Long) -> f64 { return bitcast<f64>(x | join(zero, zero)); }
fn held_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) + join(zero, zero)); }
)";

// Without u64 an f64 has no bits to hide. Where this test fails, it tells next to nothing of
// `zero`.
constexpr const char* kDoublesWithoutBits =
    "fn held_f64(x: f64) -> f64 { return select(x, 0.0lf, zero == 1u); }\n";

}  // namespace

std::string prelude(const WgslTraits& traits) {
  std::string text = kCommon;
  text += traits.i64 ? kNativeLong : kEmulatedLong;
  if (!traits.f64) return text;
  text += traits.i64 ? kDoubles : kDoublesWithoutBits;
  return text + kSinglesInDoubles;
}

}  // namespace heddle::codegen::wgsl
