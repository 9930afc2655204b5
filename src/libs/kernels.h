// The one list of library kernels. A `Family` that is not in it does not compile, and the tests
// walk it: each kernel must run on `check` and compile for every target that it is meant for.
#pragma once

#include <array>
#include <string_view>

#include <heddle/ir.h>

namespace heddle::libs {

/// The devices that a kernel is written for.
enum class Schedule : std::uint8_t { any, cpu, gpu, hopper };

struct ListedKernel {
  std::string_view name;
  Schedule schedule;

  bool suits(const Target& target) const {
    if (schedule == Schedule::hopper) return target.has(Feature::warpgroup_matrix);
    return schedule == Schedule::any ||
           (schedule == Schedule::cpu) == target.has(Feature::serial_blocks);
  }
};

inline constexpr auto kKernels = std::to_array<ListedKernel>({
    {"gemm_hopper", Schedule::hopper},  {"gemm_general", Schedule::gpu},
    {"gemm_cpu", Schedule::cpu},        {"gemm_epilogue", Schedule::any},
    {"gemm_batched", Schedule::gpu},    {"gemm_batched_cpu", Schedule::cpu},
    {"matvec", Schedule::gpu},          {"matvec_cpu", Schedule::cpu},
    {"paged_attention", Schedule::gpu}, {"attention_cpu", Schedule::cpu},
    {"cache_slots", Schedule::any},     {"advance", Schedule::any},
    {"embedding", Schedule::any},       {"rms_norm", Schedule::any},
    {"rotary_angles", Schedule::any},   {"rotate", Schedule::any},
    {"compact_count", Schedule::any},   {"compact_total", Schedule::any},
    {"compact_write", Schedule::any},   {"indexed", Schedule::gpu},
    {"indexed_cpu", Schedule::cpu},     {"scatter_clear", Schedule::gpu},
    {"scatter_elect", Schedule::gpu},   {"philox", Schedule::any},
    {"sample_parts", Schedule::any},    {"sample_winner", Schedule::any},
});

/// A name from that list. Any other is a compile error.
class KernelName {
 public:
  consteval KernelName(const char* name) {
    while (index_ < kKernels.size() && kKernels[index_].name != name) ++index_;
    if (index_ == kKernels.size()) add_this_name_to_kKernels_in_libs_kernels_h();
  }

  /// Gives the text to the one family that has it. Throws `InternalError` for a second, which could
  /// hide from the tests behind the first.
  std::string_view claim() const;

 private:
  static void add_this_name_to_kKernels_in_libs_kernels_h();

  std::size_t index_ = 0;
};

}  // namespace heddle::libs
