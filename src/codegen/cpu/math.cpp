// Elementary functions of f32 vectors, within about 2 ulp whether or not multiply-adds are fused.
// Each polynomial is a minimax fit on the range that the argument is reduced to. prelude.h explains
// the placeholders.
#include <algorithm>

#include "codegen/cpu/prelude.h"

namespace heddle::codegen::cpu {
namespace {

constexpr Helper kHelpers[] = {
    {"fill", "$T", "f32 x", "return x - ($T){0};"},
    {"with_sign", "$T", "$T size, $T x", "return ($T)(($U)size | ($U)x & 0x80000000u);"},

    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits. `scale` takes that
    // sum, and multiplies twice so that results may be subnormal or overflow.
    {"scale", "$T", "$T x, $T shifted", R"($I n = ($I)shifted - 0x4b400000;
  $I half = n >> 1;
  return x * ($T)(half + 127 << 23) * ($T)(n - half + 127 << 23);)"},
    // Lanes whose result is zero are computed at 0, because underflow is slow on some processors.
    // ln 2 is in two parts, the first so short that its product with n is exact.
    {"exp", "$T", "$T x", R"($I zero = x < -104.0f;
  x = @select(x > 89.0f, @fill(89.0f), ($T)(($I)x & ~zero));
  $T shifted = x * 1.44269504f + 0x1.8p23f;
  $T n = shifted - 0x1.8p23f;
  $T r = x - n * 0x1.62e4p-1f - n * 1.42860682e-6f;
  $T p = 0.49999994f + r * (0.166665211f + r * (0.0416682661f + r * (0.0083686756f
      + r * 0.00138207432f)));
  return ($T)(($I)@scale(1.0f + (r + r * r * p), shifted) & ~zero);)"},
    {"exp2", "$T", "$T x", R"($I zero = x < -151.0f;
  x = @select(x > 129.0f, @fill(129.0f), ($T)(($I)x & ~zero));
  $T shifted = x + 0x1.8p23f;
  $T r = x - (shifted - 0x1.8p23f);
  $T p = 0.693147182f + r * (0.240226477f + r * (0.0555035956f + r * (0.00961849932f
      + r * (0.00133909704f + r * 0.000153293106f))));
  return ($T)(($I)@scale(1.0f + r * p, shifted) & ~zero);)"},

    // x = 2^e (1 + f), with 1 + f within a factor of sqrt(2) of 1. Returns log(1 + f) - f.
    {"log_parts", "$T", "$T x, $T* e, $T* fraction", R"($I tiny = x < 0x1p-126f;
  $I bits = ($I)@select(tiny, x * 0x1p23f, x);
  $I exponent = bits - 0x3f3504f3 >> 23;
  $T f = *fraction = ($T)(bits - (exponent << 23)) - 1.0f;
  *e = __builtin_convertvector(exponent - (tiny & 23), $T);
  $T p = 0.333333313f + f * (-0.250008196f + f * (0.200012386f + f * (-0.166234002f
      + f * (0.142016709f + f * (-0.131598547f + f * (0.12761572f + f * -0.0763476789f))))));
  return f * f * (f * p - 0.5f);)"},
    {"log_edges", "$T", "$T x, $T y", R"(y = @select(x < __builtin_inff(), y, x);
  y = @select(x == 0.0f, @fill(-__builtin_inff()), y);
  return @select(x < 0.0f, @fill(__builtin_nanf("")), y);)"},
    {"log", "$T", "$T x", R"($T e, f, rest = @log_parts(x, &e, &f);
  return @log_edges(x, e * 0x1.62e4p-1f + (f + (rest + e * 1.42860682e-6f)));)"},
    {"log2", "$T", "$T x", R"($T e, f, rest = @log_parts(x, &e, &f);
  return @log_edges(x, e + (f + (rest + (f + rest) * 0.442695041f)));)"},

    {"tanh", "$T", "$T x", R"($T a = @fabs(x), s = a * a;
  $T p = -0.333332837f + s * (0.133314863f + s * (-0.0537431724f + s * (0.0206497088f
      + s * -0.00571620278f)));
  $T far = 1.0f - 2.0f / (@exp(@select(a > 10.0f, @fill(20.0f), a + a)) + 1.0f);
  return @with_sign(@select(a < 0.625f, a + a * (s * p), far), x);)"},
    // From 1 on, the polynomial is log(1 - erf).
    {"erf", "$T", "$T x", R"($T a = @fabs(x), s = a * a;
  $T p = 0.128379166f + s * (-0.376126289f + s * (0.112836182f + s * (-0.026855126f
      + s * (0.00519073382f + s * (-0.000803076138f + s * 7.92036808e-5f)))));
  $T t = @select(a > 4.0f, @fill(4.0f), a) - 1.0f;
  $T q = -1.84960556f + t * (-2.63896298f + t * (-0.843168676f + t * (-0.0412792936f
      + t * (0.0094845295f + t * (-0.00150612753f + t * 9.6969874e-5f)))));
  return @with_sign(@select(a < 1.0f, a + a * p, 1.0f - @exp(q)), x);)"},

    // sin(x + turns * pi / 2). Multiples of pi / 2 come off in f64, exactly enough below 2^19.
    {"sine", "$T", "$T x, int turns", R"(if (@bits.B(@fabs(x) > 0x1p19f)) {
    for (int i = 0; i < $N; ++i) x[i] = turns ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
    return x;
  }
  $T shifted = x * 0.636619772f + 0x1.8p23f;
  $D n = __builtin_convertvector(shifted - 0x1.8p23f, $D);
  $D exact = __builtin_convertvector(x, $D) - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34;
  $T r = __builtin_convertvector(exact, $T), s = r * r;
  $T p = 1.0f + s * (-0.166666672f + s * (0.00833336636f + s * (-0.000198467591f
      + s * 2.76283458e-6f)));
  $T q = 1.0f + s * (-0.5f + s * (0.0416666232f + s * (-0.00138863106f + s * 2.43285667e-5f)));
  $I quadrant = ($I)shifted + turns;
  return ($T)(($I)@select((quadrant & 1) != 0, q, r * p) ^ (quadrant & 2) << 30);)"},
    {"sin", "$T", "$T x", "return @sine(x, 0);"},
    {"cos", "$T", "$T x", "return @sine(x, 1);"},
};

}  // namespace

const Helper* find_math_helper(std::string_view name) {
  const Helper* found = std::ranges::find(kHelpers, name, &Helper::name);
  return found == std::end(kHelpers) ? nullptr : found;
}

}  // namespace heddle::codegen::cpu
