// How a length is cut into passes over memory, and each pass into stages in shared memory.
#pragma once

#include <memory>
#include <string>

#include <heddle/fft.h>

namespace heddle::fft {

/// The autotuner's choices.
struct Tiling {
  int largest_radix = 16;
  /// A block takes this many halves of its usual lines.
  int line_halves = 2;

  std::string name() const;
  friend bool operator==(const Tiling&, const Tiling&) = default;
};

/// What a block can hold.
struct Capacity {
  Capacity(const Target& target, DType real);

  int threads;
  int thread_points;
  int points;
};

/// One trip through memory, in which blocks transform whole lines of `length`.
struct Pass {
  int length;
  /// For a convolution, the stages then run again in reverse.
  std::vector<int> radices;
  /// [entries, 2]. For each stage but a transform's first, of radix `r` after those whose product
  /// is `done`: `root_of_unity(j * k, done * r)` at `(j - 1) * done + k`.
  View twiddles;
};

/// A length with a large prime factor is Bluestein's convolution of a longer, smooth `size`.
struct Plan {
  std::int64_t length;
  std::int64_t size;
  std::vector<Pass> passes;
  /// With several passes, `root_of_unity(k, size)` is `coarse[k >> kFineBits] * fine[the rest]`.
  View coarse;
  View fine;
  /// Of a convolution: [length, 2], and the transform of its kernel over `size`, [size, 2].
  View chirp;
  View spectrum;

  static constexpr int kFineBits = 10;

  bool is_fused() const { return chirp.defined() && passes.size() == 1; }
};

std::shared_ptr<const Plan> find_plan(const Stream& stream, DType real, std::int64_t length,
                                      int largest_radix);

/// Lines along the last axis but one, after one or more that the views share. The last has a real
/// part, or both parts.
struct Lines {
  View out;
  /// It may be shorter than the transform, or with `hermitian` than its first half.
  View x;
  bool hermitian = false;
  bool conjugates_input = false;
  bool conjugates_output = false;
  double scale = 1;
};

/// The forward transform of the plan's length.
void run_plan(const Stream& stream, const Plan& plan, const Lines& lines, const Tiling& tiling);

}  // namespace heddle::fft
