// Clang's builtins for AMD GPUs, on the host. It goes before a kernel's source, which is unchanged.
#pragma once

#include "contract.h"

alignas(1024) unsigned char shared[stand_in::kSharedBytes];

namespace stand_in {

Machine* machine;

/// Whatever a lane offered. One that has no thread reads as zero.
template <class T>
T take(const Offer& offer) {
  T value{};
  if (offer.present) __builtin_memcpy(&value, offer.bytes, sizeof(T));
  return value;
}

template <class T>
const Offer* exchange(const char* instruction, const T& value) {
  static_assert(sizeof(T) <= sizeof(Offer::bytes));
  return machine->exchange(instruction, &value, sizeof(T));
}

inline void require_waves_of(int size) {
  if (machine->wave_size != size) machine->fail("it uses an instruction of the other wave size");
}

inline int permute(int byte, int value) {
  return take<int>(exchange("ds_bpermute", value)[byte / 4 % machine->wave_size]);
}

inline unsigned long long ballot(int size, bool vote) {
  require_waves_of(size);
  const Offer* votes = exchange("ballot", vote);
  unsigned long long mask = 0;
  for (int i = 0; i < size; ++i) mask |= (take<bool>(votes[i]) ? 1ULL : 0) << i;
  return mask;
}

inline float widen(_Float16 x) { return x; }
inline float widen(short x) { return __builtin_bit_cast(float, static_cast<unsigned>(x) << 16); }

/// Where A[i][k] and B[k][i] are, and which row of D a register holds, as AMD's matrix instruction
/// calculator gives them.
struct Mfma {
  static constexpr int kWave = 64;
  static int input_lane(int i, int k) { return 16 * (k / 4) + i; }
  static int input_element(int k) { return k % 4; }
  static int row(int lane, int index) { return 4 * (lane / 16) + index; }
};
struct Wmma {
  static constexpr int kWave = 32;
  // Lanes i and i + 16 both hold it. Each half of the wave reads the other, so that both count.
  static int input_lane(int i, int /*k*/) { return machine->lane < 16 ? i + 16 : i; }
  static int input_element(int k) { return k; }
  static int row(int lane, int index) { return 2 * index + lane / 16; }
};

template <class Layout, class Fragment, class Sums>
Sums multiply(Fragment a, Fragment b, Sums sums) {
  struct Pair {
    Fragment a, b;
  };
  require_waves_of(Layout::kWave);
  const Offer* offers = exchange("a matrix product", Pair{a, b});
  if (!offers[Layout::kWave - 1].present) machine->fail("a part of a wave multiplies matrices");
  for (int index = 0; index < 256 / Layout::kWave; ++index) {
    for (int k = 0; k < 16; ++k) {
      const auto left =
          take<Pair>(offers[Layout::input_lane(Layout::row(machine->lane, index), k)]);
      const auto right = take<Pair>(offers[Layout::input_lane(machine->lane % 16, k)]);
      sums[index] +=
          widen(left.a[Layout::input_element(k)]) * widen(right.b[Layout::input_element(k)]);
    }
  }
  return sums;
}

/// The approximating instructions take subnormals, going in and coming out, as zeros.
inline float flush(float x) { return __builtin_fabsf(x) < 0x1p-126F ? x * 0 : x; }

template <class T>
T reverse(T x) {
  T reversed = 0;
  for (unsigned i = 0; i < 8 * sizeof(T); ++i) reversed = reversed << 1 | (x >> i & 1);
  return reversed;
}

/// Threads take turns, so every update is atomic.
template <class T, class Next>
T update(T* cell, T operand, Next next) {
  const T old = *cell;
  *cell = next(old, operand);
  return old;
}

template <class T>
T read(const void* argument) {
  T value;
  __builtin_memcpy(&value, argument, sizeof(T));
  return value;
}

template <auto Function>
struct Entry;
template <class... Parameters, void (*Function)(Parameters...)>
struct Entry<Function> {
  struct Call {
    explicit Call(Parameters... arguments) { Function(arguments...); }
  };
  // Braces evaluate in order.
  static void run(const void* const* next) { Call{read<Parameters>(*next++)...}; }
  static constexpr unsigned long kBytes[] = {sizeof(Parameters)...};
  static constexpr Kernel kKernel{run, sizeof...(Parameters), kBytes, &machine, shared};
};

}  // namespace stand_in

#define STAND_IN_EXPORT(function)                                                    \
  extern "C" [[gnu::visibility("default")]] const stand_in::Kernel stand_in_kernel = \
      stand_in::Entry<function>::kKernel;

#define asm(...)
#define __builtin_bitreverse32(x) stand_in::reverse(x)
#define __builtin_bitreverse64(x) stand_in::reverse(x)

#define __builtin_amdgcn_workitem_id_x() stand_in::machine->thread[0]
#define __builtin_amdgcn_workitem_id_y() stand_in::machine->thread[1]
#define __builtin_amdgcn_workitem_id_z() stand_in::machine->thread[2]
#define __builtin_amdgcn_workgroup_id_x() stand_in::machine->block[0]
#define __builtin_amdgcn_workgroup_id_y() stand_in::machine->block[1]
#define __builtin_amdgcn_workgroup_id_z() stand_in::machine->block[2]

#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_s_barrier() stand_in::machine->barrier()
#define __builtin_amdgcn_wave_barrier() stand_in::exchange("wave_barrier", 0)
#define __builtin_amdgcn_ds_bpermute stand_in::permute
#define __builtin_amdgcn_readfirstlane(x) \
  stand_in::take<int>(*stand_in::exchange("readfirstlane", x))
#define __builtin_amdgcn_ballot_w32(x) stand_in::ballot(32, x)
#define __builtin_amdgcn_ballot_w64(x) stand_in::ballot(64, x)

#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) \
  stand_in::multiply<stand_in::Mfma>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k __builtin_amdgcn_mfma_f32_16x16x16f16
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 stand_in::multiply<stand_in::Wmma>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 stand_in::multiply<stand_in::Wmma>

#define __builtin_amdgcn_rcpf(x) stand_in::flush(1 / stand_in::flush(x))
#define __builtin_amdgcn_sqrtf(x) __builtin_sqrtf(stand_in::flush(x))
#define __builtin_amdgcn_rsqf(x) static_cast<float>(1 / __builtin_sqrt(stand_in::flush(x)))
#define __builtin_amdgcn_exp2f(x) stand_in::flush(__builtin_exp2f(x))
#define __builtin_amdgcn_logf(x) __builtin_log2f(stand_in::flush(x))

#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5
#define STAND_IN_UPDATE(cell, x, next) \
  stand_in::update(cell, x, [](auto a, auto b) { return next; })
#define __hip_atomic_load(cell, ...) (stand_in::machine->yield(), *(cell))
#define __hip_atomic_exchange(cell, x, ...) STAND_IN_UPDATE(cell, x, b)
#define __hip_atomic_fetch_add(cell, x, ...) STAND_IN_UPDATE(cell, x, 0ULL + a + b)
#define __hip_atomic_fetch_min(cell, x, ...) STAND_IN_UPDATE(cell, x, a < b ? a : b)
#define __hip_atomic_fetch_max(cell, x, ...) STAND_IN_UPDATE(cell, x, a < b ? b : a)
#define __hip_atomic_fetch_and(cell, x, ...) STAND_IN_UPDATE(cell, x, a& b)
#define __hip_atomic_fetch_or(cell, x, ...) STAND_IN_UPDATE(cell, x, a | b)
#define __hip_atomic_fetch_xor(cell, x, ...) STAND_IN_UPDATE(cell, x, a ^ b)
#define __hip_atomic_compare_exchange_strong(cell, old, next, success, failure, scope) \
  __atomic_compare_exchange_n(cell, old, next, false, success, failure)
