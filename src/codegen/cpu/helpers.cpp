// The portable form of each helper. prelude.h explains the placeholders.
#include <algorithm>

#include "codegen/cpu/prelude.h"

namespace heddle::codegen::cpu {
namespace {

constexpr Helper kHelpers[] = {
    {"bits", "u32", "$T m",
     "u32 r = 0; for (int i = 0; i < $N; ++i) r |= m[i] & 1u << i; return r;"},
    {"select", "$T", "$I m, $T a, $T b", "return ($T)(m & ($I)a | ~m & ($I)b);"},
    {"permute", "$T", "$T a, $B x",
     "$T r; for (int i = 0; i < $N; ++i) r[i] = a[x[i] & $N - 1]; return r;"},
    {"min", "$T", "$T a, $T b", "return @select(($I)(a < b) | ($I)(b != b), a, b);"},
    {"max", "$T", "$T a, $T b", "return @select(($I)(a > b) | ($I)(b != b), a, b);"},
    {"abs", "$T", "$T a", "return @select(($I)(a < 0), -a, a);"},
    {"fabs", "$T", "$T a", "return ($T)(($U)a << 1 >> 1);"},

    // The processor traps on a divisor of 0, and on the lowest number divided by -1.
    {"divide_scalar", "$T", "$T a, $T b",
     "return b == 0 ? 0 : ($T)-1 < 0 && b == ($T)-1 ? -a : a / b;"},
    {"divide", "$T", "$T a, $T b",
     R"($I negates = ($I)(b < 0) & ($I)(~b == 0);
  return @select(negates, -a, a / @select(negates | ($I)(b == 0), ($T){0} + 1, b));)"},

    {"count_ones_scalar", "$T", "$T a", "return __builtin_popcountll(a);"},
    {"leading_zeros_scalar", "$T", "$T a",
     "return a == 0 ? 8 * $S : __builtin_clzll(a) - (64 - 8 * $S);"},
    {"reverse_bits_scalar", "$T", "$T a", R"(u64 x = __builtin_bswap64(a);
  x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | x >> 4 & 0x0f0f0f0f0f0f0f0f;
  x = (x & 0x3333333333333333) << 2 | x >> 2 & 0x3333333333333333;
  x = (x & 0x5555555555555555) << 1 | x >> 1 & 0x5555555555555555;
  return x >> (64 - 8 * $S);)"},
    // Sums of neighbouring bits, pairs, nibbles and then bytes.
    {"count_ones", "$T", "$T a", R"($U x = ($U)a, ones = ~($U){0};
  x -= x >> 1 & ones / 3;
  x = (x & ones / 5) + (x >> 2 & ones / 5);
  x = x + (x >> 4) & ones / 17;
  for (int step = 8; step < 8 * $S; step *= 2) x += x >> step;
  return ($T)(x & 127);)"},
    {"leading_zeros", "$T", "$T a", R"($U x = ($U)a;
  for (int step = 1; step < 8 * $S; step *= 2) x |= x >> step;
  return @count_ones(($T)~x);)"},

    {"sqrt", "$T", "$T a",
     "for (int i = 0; i < $N; ++i) a[i] = $S == 4 ? __builtin_sqrtf(a[i]) : __builtin_sqrt(a[i]);"
     " return a;"},
    {"floor", "$T", "$T a",
     "for (int i = 0; i < $N; ++i) a[i] = $S == 4 ? __builtin_floorf(a[i]) : __builtin_floor(a[i]);"
     " return a;"},
    {"ceil", "$T", "$T a",
     "for (int i = 0; i < $N; ++i) a[i] = $S == 4 ? __builtin_ceilf(a[i]) : __builtin_ceil(a[i]);"
     " return a;"},
    {"round", "$T", "$T a",
     "for (int i = 0; i < $N; ++i) a[i] = $S == 4 ? __builtin_rintf(a[i]) : __builtin_rint(a[i]);"
     " return a;"},
    {"fma", "$T", "$T a, $T b, $T c", R"(for (int i = 0; i < $N; ++i)
    a[i] = $S == 4 ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]);
  return a;)"},

    {"load", "$T", "const void* p", "$T r; __builtin_memcpy(&r, p, sizeof r); return r;"},
    {"store", "void", "void* p, $T v", "__builtin_memcpy(p, &v, sizeof v);"},
    {"load_masked", "$T", "const void* p, $B m",
     R"(if (@bits.B(m) == (1u << $N) - 1) return @load(p);
  $T r = {0};
  for (int i = 0; i < $N; ++i) if (m[i]) r[i] = @load.E((const $E*)p + i);
  return r;)"},
    {"store_masked", "void", "void* p, $T v, $B m",
     R"(if (@bits.B(m) == (1u << $N) - 1) @store(p, v);
  else for (int i = 0; i < $N; ++i) if (m[i]) @store.E(($E*)p + i, v[i]);)"},
    {"gather_i32", "$T", "const void* p, $B x, $B m",
     "$T r = {0}; for (int i = 0; i < $N; ++i) if (m[i]) r[i] = @load.E((const $E*)p + x[i]);"
     " return r;"},
    {"gather_i64", "$T", "const void* p, $L x, $B m",
     "$T r = {0}; for (int i = 0; i < $N; ++i) if (m[i]) r[i] = @load.E((const $E*)p + x[i]);"
     " return r;"},
    {"scatter_i32", "void", "void* p, $B x, $T v, $B m",
     "for (int i = 0; i < $N; ++i) if (m[i]) @store.E(($E*)p + x[i], v[i]);"},
    {"scatter_i64", "void", "void* p, $L x, $T v, $B m",
     "for (int i = 0; i < $N; ++i) if (m[i]) @store.E(($E*)p + x[i], v[i]);"},

    // Conversions of 16-bit floats, for T = f32 vectors.
    {"widen", "$W", "$H h", "return __builtin_convertvector(h, $W);"},
    {"narrow", "$H", "$W w", "return __builtin_convertvector(w, $H);"},
    {"from_bf16", "$F", "$H h", "return ($F)(@widen(h) << 16);"},
    {"to_bf16", "$H", "$F x", R"($W w = ($W)x;
  return @narrow(@select.W(x != x, w | 0x400000, w + 0x7fff + (w >> 16 & 1)) >> 16);)"},
    // Scaling moves the exponent's bias, and makes a normal number of a subnormal one.
    {"from_f16", "$F", "$H h", R"($W w = @widen(h);
  $W size = ($W)(($F)((w & 0x7fff) << 13) * 0x1p112f) | ($W)((w & 0x7c00) == 0x7c00) & 0x7f800000;
  return ($F)(size | (w & 0x8000) << 16);)"},
    // Adding a half rounds to a multiple of 2^-24, the step between subnormal values.
    {"to_f16", "$H", "$F x", R"($B a = ($B)x & 0x7fffffff;
  $B r = a - 0x38000000 + 0xfff + (a >> 13 & 1) >> 13;
  r = @select.B(a < 0x38800000, ($B)(($F)a + 0.5f) - 0x3f000000, r);
  r = @select.B(a >= 0x47800000, (a > 0x7f800000) & 0x200 | 0x7c00, r);
  return @narrow(($W)r | ($W)x >> 16 & 0x8000);)"},

    // The same for 8 bits. e5m2 is the high half of an f16, and e4m3 has a NaN but no infinity.
    {"from_f8_e5m2", "$F", "$C c", "return @from_f16(__builtin_convertvector(c, $H) << 8);"},
    {"to_f8_e5m2", "$C", "$F x", R"($B a = ($B)x & 0x7fffffff;
  $B r = a - 0x38000000 + 0xfffff + (a >> 21 & 1) >> 21;
  r = @select.B(a < 0x38800000, ($B)(($F)a + 0x1p7f) - 0x43000000, r);
  r = @select.B(a >= 0x47800000, (a > 0x7f800000) & 2 | 0x7c, r);
  return __builtin_convertvector(@narrow(($W)r | ($W)x >> 24 & 0x80), $C);)"},
    {"from_f8_e4m3", "$F", "$C c", R"($W w = @widen(__builtin_convertvector(c, $H));
  $W size = ($W)(($F)((w & 0x7f) << 20) * 0x1p120f) | ($W)((w & 0x7f) == 0x7f) & 0x7fc00000;
  return ($F)(size | (w & 0x80) << 24);)"},
    {"to_f8_e4m3", "$C", "$F x", R"($B a = ($B)x & 0x7fffffff;
  $B r = a - 0x3c000000 + 0x7ffff + (a >> 20 & 1) >> 20;
  r = @select.B(a < 0x3c800000, ($B)(($F)a + 0x1p14f) - 0x46800000, r);
  r = (r | a >= 0x43f00000) & 0x7f;
  return __builtin_convertvector(@narrow(($W)r | ($W)x >> 24 & 0x80), $C);)"},
};

}  // namespace

const Helper* find_helper(std::string_view name) {
  const Helper* found = std::ranges::find(kHelpers, name, &Helper::name);
  return found == std::end(kHelpers) ? nullptr : found;
}

}  // namespace heddle::codegen::cpu
