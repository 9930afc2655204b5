// What every HIP kernel starts with. Parsing hiprtc's own header would take most of a compilation.
#include "codegen/hip/printer.h"

namespace heddle::codegen {

// `rounded` hides how a float was computed. Without it LLVM turns a product that is narrowed to f16
// into one v_fma_mix that adds +0, which rounds once instead of twice and loses the sign of a zero.
//
// A float is added atomically by a loop, since the instruction for it flushes subnormals on some
// GPUs and does nothing at all on fine-grained memory.
std::string_view HipPrinter::prelude() {
  return R"(#define HEDDLE_INLINE static inline __attribute__((device, always_inline))
#define __shared__ __attribute__((shared))
#define __align__(bytes) __attribute__((aligned(bytes)))
struct Grid { i32 first_block[3], block_count[3], shared_bytes; };
HEDDLE_INLINE u32 __float_as_uint(f32 x) { return __builtin_bit_cast(u32, x); }
HEDDLE_INLINE f32 __uint_as_float(u32 x) { return __builtin_bit_cast(f32, x); }
HEDDLE_INLINE i64 __double_as_longlong(f64 x) { return __builtin_bit_cast(i64, x); }
HEDDLE_INLINE f64 __longlong_as_double(i64 x) { return __builtin_bit_cast(f64, x); }
HEDDLE_INLINE i32 __mulhi(i32 a, i32 b) { return (i64)a * b >> 32; }
HEDDLE_INLINE u32 __umulhi(u32 a, u32 b) { return (u64)a * b >> 32; }
HEDDLE_INLINE i64 __mul64hi(i64 a, i64 b) { return (__int128)a * b >> 64; }
HEDDLE_INLINE u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
HEDDLE_INLINE i32 __popc(u32 x) { return __builtin_popcount(x); }
HEDDLE_INLINE i32 __popcll(u64 x) { return __builtin_popcountll(x); }
HEDDLE_INLINE i32 __clz(u32 x) { return x ? __builtin_clz(x) : 32; }
HEDDLE_INLINE i32 __clzll(u64 x) { return x ? __builtin_clzll(x) : 64; }
HEDDLE_INLINE u32 __brev(u32 x) { return __builtin_bitreverse32(x); }
HEDDLE_INLINE u64 __brevll(u64 x) { return __builtin_bitreverse64(x); }
template <class T> HEDDLE_INLINE bool is_minus_one(T x) { return x < 0 && x == (T)-1; }
template <class T> HEDDLE_INLINE T divide(T a, T b) { return b == 0 || is_minus_one(b) ? (T)(0 - (u64)a) : a / b; }
template <class T> HEDDLE_INLINE T remainder(T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; }
template <class T> HEDDLE_INLINE T rounded(T x) { asm("" : "+v"(x)); return x; }
template <class T> HEDDLE_INLINE T shuffle(T x, i32 lane) {
  i32 w[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(w, &x, sizeof(T));
  for (i32& word : w) word = __builtin_amdgcn_ds_bpermute(4 * lane, word);
  __builtin_memcpy(&x, w, sizeof(T));
  return x;
}
template <class T> HEDDLE_INLINE T first_lane(T x) {
  i32 w[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(w, &x, sizeof(T));
  for (i32& word : w) word = __builtin_amdgcn_readfirstlane(word);
  __builtin_memcpy(&x, w, sizeof(T));
  return x;
}
template <int scope, class U> HEDDLE_INLINE U compare_exchange(U* cell, U next, U old) {
  __hip_atomic_compare_exchange_strong(cell, &old, next, __ATOMIC_RELAXED, __ATOMIC_RELAXED, scope);
  return old;
}
template <int scope, class U, class T> HEDDLE_INLINE U add_float(U* cell, T term) {
  term = rounded(term);
  U old = __hip_atomic_load(cell, __ATOMIC_RELAXED, scope), tried;
  do {
    tried = old;
    old = compare_exchange<scope>(cell, __builtin_bit_cast(U, __builtin_bit_cast(T, old) + term), old);
  } while (old != tried);
  return old;
}
HEDDLE_INLINE u32 min(u32 a, u32 b) { return a < b ? a : b; }
HEDDLE_INLINE f32 fabsf(f32 x) { return rounded(__builtin_fabsf(x)); }
HEDDLE_INLINE f32 from_f16(u16 x) { return __builtin_bit_cast(_Float16, x); }
HEDDLE_INLINE u16 to_f16(f32 x) { return __builtin_bit_cast(u16, (_Float16)rounded(x)); }
HEDDLE_INLINE u32 to_f16x2(f32 a, f32 b) { return to_f16(a) | (u32)to_f16(b) << 16; }
HEDDLE_INLINE f32 from_bf16(u16 x) { return __uint_as_float((u32)x << 16); }
HEDDLE_INLINE u16 to_bf16(f32 x) { u32 b = __float_as_uint(x); return x != x ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16; }
HEDDLE_INLINE u32 to_bf16x2(f32 a, f32 b) { return to_bf16(a) | (u32)to_bf16(b) << 16; }
)";
}

}  // namespace heddle::codegen
