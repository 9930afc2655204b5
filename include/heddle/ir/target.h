#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle {

/// A capability that some devices lack.
enum class Feature : std::uint8_t {
  /// A block runs on one core. The fastest kernels then have one thread a block and use vectors of
  /// `Target::vector_bytes`.
  serial_blocks,
  /// Matrix multiply-add by a subgroup, and loads of its fragments (`mma.sync`, `ldmatrix`).
  subgroup_matrix,
  /// Copies from global to shared memory that run behind the thread (`cp.async`).
  async_copy,
  /// Barriers for a part of a block.
  named_barriers,
  /// Tile copies by descriptor, and the barriers that count their bytes (TMA, `mbarrier`).
  tensor_copy,
  /// Matrix multiply-add by four subgroups, and register budgets (`wgmma`, `setmaxnreg`).
  warpgroup_matrix,
  /// Groups of blocks that run together.
  clusters,
  /// A kernel can start while the one before it finishes.
  dependent_launch,
  /// Adding and multiplying two f16 or bf16 lanes at once, without widening them.
  packed_halves,
  /// A 16 x 16 matrix multiply-add by a subgroup of 64 (MFMA, on AMD's CDNA).
  wave64_matrix,
  /// The same by a subgroup of 32 (WMMA, as on AMD's RDNA 3).
  wave32_matrix,
  /// Blocks start in the order of their indices and keep running, so one may wait for an earlier
  /// one.
  ordered_blocks,
};
inline constexpr int kFeatureCount = 12;

std::string_view to_string(Feature feature);
/// The inverse of `to_string`. Throws `ValueError` for any other text.
Feature parse_feature(std::string_view name);

/// What a device can do. Choose a schedule by its features and sizes, never by its names.
struct Target {
  std::string backend;       ///< Such as "cpu", "cuda" or "webgpu".
  std::string architecture;  ///< Such as "sm_90a".
  int processors = 1;        ///< Multiprocessors, or the host threads in use.
  int subgroup_size = 1;
  int max_block_threads = 1024;
  int shared_bytes = 0;      ///< The most shared memory that one block can have.
  int vector_bytes = 16;     ///< The widest access, which on a CPU is the widest register.
  int vector_registers = 0;  ///< With `serial_blocks`: how many such registers a core has.
  std::int64_t l1_bytes = 0;
  std::int64_t l2_bytes = 0;  ///< For one core with `serial_blocks`, else for the device.
  std::uint32_t features = 0;
  /// Whether an index out of bounds is reported: on `check`, and with `HEDDLE_CHECK_BOUNDS`.
  bool checks_bounds = false;
  int max_buffers = 0;  ///< The most buffers that a kernel can use; 0 where there is no such limit.
  std::int64_t max_buffer_bytes = 0;  ///< The largest that one of them can be; 0 likewise.

  bool has(Feature feature) const { return ((features >> static_cast<int>(feature)) & 1U) != 0; }
  void set(Feature feature, bool present = true) {
    const std::uint32_t bit = 1U << static_cast<int>(feature);
    features = present ? features | bit : features & ~bit;
  }
  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace heddle
