// The one list of library kernels. A `Family` that is not in it does not compile, and the tests
// walk it: each kernel must run on `check` and compile for every target that it is meant for.
#pragma once

#include <array>
#include <string_view>

#include "libs/schedule.h"

namespace heddle::libs {

/// The devices that a kernel is written for.
enum class For : std::uint8_t { any, cpu, gpu, general, hopper };

struct ListedKernel {
  std::string_view name;
  For devices;
  /// Whether the `optim` layer has it, whose own tests then launch it.
  bool is_optimizers = false;

  bool suits(const Target& target) const {
    if (devices == For::hopper) return has_schedule(target, Schedule::hopper);
    if (devices == For::general) return has_schedule(target, Schedule::general);
    return devices == For::any || (devices == For::cpu) == target.has(Feature::serial_blocks);
  }
};

inline constexpr auto kKernels = std::to_array<ListedKernel>({
    {"gemm_hopper", For::hopper},
    {"gemm_general", For::general},
    {"gemm_quantized", For::general},
    {"gemm_plain", For::gpu},
    {"gemm_cpu", For::cpu},
    {"gemm_epilogue", For::any},
    {"gemm_groups", For::any},
    {"swiglu_backward", For::hopper},
    {"pack", For::gpu},
    {"copy", For::any},
    {"copy_turning", For::cpu},
    {"pack_codes", For::any},
    {"pack_blocks", For::any},
    {"dequantize", For::gpu},
    {"dequantize_cpu", For::cpu},
    {"matvec", For::gpu},
    {"matvec_quantized", For::general},
    {"matvec_cpu", For::cpu},
    {"matvec_across", For::any},
    {"vector_sums", For::any},
    {"vector_total", For::any},
    {"vector_update", For::any},
    {"trsm", For::any},
    {"attention_hopper", For::hopper},
    {"attention_hopper_backward", For::hopper},
    {"attention_general", For::general},
    {"attention_plain", For::gpu},
    {"attention_cpu", For::cpu},
    {"attention_band", For::any},
    {"attention_order", For::hopper},
    {"attention_statistics", For::any},
    {"paged_general", For::general},
    {"paged_runs", For::general},
    {"paged_plain", For::gpu},
    {"paged_cpu", For::cpu},
    {"paged_merge", For::any},
    {"paged_validate", For::any},
    {"cache_slots", For::any},
    {"delta_steps", For::any},
    {"delta_prepare", For::general},
    {"delta_sweep", For::general},
    {"delta_gradients", For::general},
    {"delta_validate", For::any},
    {"gathered_general", For::general},
    {"gathered_general_scores", For::general},
    {"gathered_general_backward", For::general},
    {"gathered_plain", For::any},
    {"gathered_plain_scores", For::any},
    {"gathered_plain_backward", For::any},
    {"gathered_validate", For::any},
    {"select_merge", For::any},
    {"compress", For::any},
    {"compress_backward", For::any},
    {"store_compressed", For::any},
    {"turn_pairs", For::any},
    {"hyper_read", For::any},
    {"hyper_mix", For::any},
    {"hyper_dots", For::any},
    {"hyper_gates", For::any},
    {"hyper_gates_backward", For::any},
    {"convolve_history", For::any},
    {"place_heads", For::any},
    {"resolve_tokens", For::any},
    {"adjust_logits", For::any},
    {"truncate_logits", For::any},
    {"count_tokens", For::any},
    {"embedding", For::any},
    {"normalize_rows", For::any},
    {"class_loss", For::any},
    {"class_targets", For::any},
    {"element_loss", For::any},
    {"channel_stretches", For::any},
    {"channel_columns", For::gpu},
    {"channel_moments", For::any},
    {"normalize_channels", For::any},
    {"window_tables", For::any},
    {"windows", For::any},
    {"conv_boxes", For::hopper},
    {"conv_box_gradient", For::hopper},
    {"conv_hopper", For::hopper},
    {"conv_general", For::general},
    {"conv_plain", For::gpu},
    {"conv_cpu", For::cpu},
    {"conv_add_parts", For::gpu},
    {"conv_direct", For::any},
    {"conv_direct_gradient", For::any},
    {"route", For::any},
    {"dispatch_plan", For::any},
    {"dispatch_rows", For::any},
    {"expert_gates", For::any},
    {"rotary_angles", For::any},
    {"rotate", For::any},
    {"compact_count", For::any},
    {"compact_total", For::any},
    {"compact_write", For::any},
    {"indexed", For::gpu},
    {"indexed_cpu", For::cpu},
    {"scatter_clear", For::gpu},
    {"scatter_elect", For::gpu},
    {"sweep_along", For::gpu},
    {"sweep_across", For::any},
    {"scan_scaling", For::any},
    {"sort_short", For::any},
    {"sort_count", For::any},
    {"sort_move", For::any},
    {"topk_leaders", For::any},
    {"topk_pick", For::any},
    {"searchsorted", For::any},
    {"histogram", For::any},
    {"unique_marks", For::any},
    {"unique_runs", For::any},
    {"fft", For::any},
    {"sparse_rebase", For::any},
    {"sparse_entries", For::any},
    {"sparse_keys", For::any},
    {"sparse_compress", For::any},
    {"sparse_pieces", For::any},
    {"sparse_marks", For::gpu},
    {"sparse_widen", For::any},
    {"sparse_partners", For::any},
    {"sparse_products", For::any},
    {"sparse_multiply", For::any},
    {"sparse_sample", For::any},
    {"sparse_gather", For::any},
    {"sparse_scatter", For::any},
    {"spmv", For::gpu},
    {"spmv_first_rows", For::gpu},
    {"spmm", For::any},
    {"spmm_long_rows", For::any},
    {"sddmm", For::any},
    {"philox", For::any},
    {"random_next", For::any},
    {"random_fill", For::any},
    {"multinomial_shares", For::any},
    {"multinomial_picks", For::any},
    {"sample_parts", For::any},
    {"sample_winner", For::any},
    {"optimizer_update", For::any, true},
    {"optimizer_apply", For::any, true},
    {"accumulate_gradients", For::any, true},
    {"check_weight", For::any, true},
    {"gradient_squares", For::any, true},
    {"scale_gradients", For::any, true},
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
