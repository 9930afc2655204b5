// From the IR to WGSL, in the dialect that wgpu compiles for Vulkan.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace heddle::codegen {

/// What a shader may count on, beyond the little that WGSL promises. The rest is emulated.
struct WgslTraits {
  bool i64 = false;
  bool f64 = false;       ///< Values of f64 use it only with `i64`, which gives their bits.
  bool f16 = false;       ///< Conversions round to nearest even, and keep subnormals.
  bool fma32 = false;     ///< `fma` rounds once.
  bool fma64 = false;     ///< The same for f64.
  bool divide32 = false;  ///< Division and `sqrt` round correctly.
  bool divide64 = false;  ///< The same for f64.
  /// Arithmetic takes f32's subnormal numbers for zero. This is only reported, and not emulated.
  bool flushes32 = false;
  /// The adapter ends a thread's loops early after so many trips, so shaders watch for that.
  bool loop_limit = false;
  /// At most 32. The adapter's own subgroups may be any multiple of it.
  int subgroup_size = 1;
};

/// A target with the least limits that WebGPU allows. Its architecture lists the traits, as in
/// "wgsl+i64+f16".
Target wgsl_target(const WgslTraits& traits = {});
WgslTraits wgsl_traits(const Target& target);

/// What a shader fixes, and only a launch knows.
struct WgslLayout {
  struct Buffer {
    int owner;  ///< The parameter whose binding it uses. Overlapping buffers have to share one.
    bool writable;

    friend auto operator<=>(const Buffer&, const Buffer&) = default;
  };
  std::vector<Buffer> buffers;  ///< One for each parameter; a scalar's is ignored.
  std::int64_t dynamic_shared_bytes = 0;

  friend auto operator<=>(const WgslLayout&, const WgslLayout&) = default;
};
/// The layout for buffers that lie apart.
WgslLayout separate_buffers(const ir::Kernel& kernel);

/// The 32-bit words of the uniform buffer at binding 0.
struct WgslArguments {
  static constexpr int kZero = 0;    ///< A zero that no compiler can see.
  static constexpr int kKernel = 1;  ///< Not zero: what the shader writes to report a problem.
  static constexpr int kDynamicSharedBytes = 2;
  static constexpr int kFirstBlock = 3;  ///< Three words: where this dispatch lies in the grid.
  static constexpr int kBlockCount = 6;  ///< Three words.
  /// Two words each: a scalar's bits, or a buffer's offset in its binding and size, in elements.
  static constexpr int kParameters = 9;

  static constexpr int words(std::size_t parameters) {
    return (kParameters + 2 * static_cast<int>(parameters) + 3) / 4 * 4;
  }
};

/// The words of a buffer that all of a device's shaders share. They start as zeros.
struct WgslStatus {
  static constexpr int kLoopsCut = 0;
  static constexpr int kOddSubgroups = 1;
  static constexpr int kFirstLock = 4;
  static constexpr int kLocks = 256;
  static constexpr int kWords = kFirstLock + kLocks;
};

/// A shader whose entry point is `main`.
struct WgslProgram {
  std::string source;
  /// Bindings 1 and on. Each starts and ends at a multiple of 16 bytes.
  std::vector<WgslLayout::Buffer> bindings;
  bool uses_status = false;  ///< Whether the status buffer follows those.
  bool takes_locks = false;  ///< Whether a thread may spin until one of another block has run.
};

/// For an optimised kernel that the target supports. Throws `UnsupportedError` where it uses more
/// than `Target::max_buffers`.
WgslProgram wgsl_program(const ir::Kernel& kernel, const Target& target, const WgslLayout& layout);

/// A shader of one block that rewrites the words at binding 1, from which the traits are learnt.
class WgslProbe {
 public:
  /// It finds no more than is claimed, but for `loop_limit`.
  explicit WgslProbe(const WgslTraits& claimed);

  WgslProgram program() const;
  const std::vector<std::uint32_t>& input() const { return input_; }
  WgslTraits traits(std::span<const std::uint32_t> output) const;

 private:
  WgslTraits claimed_;
  std::vector<std::uint32_t> input_;
};

}  // namespace heddle::codegen
