// The kernels that convolve on the tensor cores. A tiling's cost is an estimate in a processor's
// cycles, and infinite where it does not fit.
#pragma once

#include "libs/dnn/conv/problem.h"

namespace heddle::dnn {

/// A stage of either is one swizzled row deep.
inline constexpr int kStageRowBytes = 128;

/// For the kernel that gathers patches, which takes any problem.
struct GatherTiling {
  bool by_warpgroups;  ///< With wgmma, which needs 16 bits here. Else with `mma`.
  int warpgroups;
  int strips;  ///< Of 64 rows, for each warpgroup.
  int columns;
  int resident;

  int rows() const { return warpgroups * strips * 64; }
  std::string name() const;
  double cost(const Target& target, const ConvProblem& problem) const;
  void run(const Stream& stream, const ConvProblem& problem) const;

  friend bool operator==(const GatherTiling&, const GatherTiling&) = default;
};

/// Whether the kernels below, which need Hopper, can cut it into boxes of pixels: it has two axes
/// of stride 1, and repeats no elements.
bool has_boxes(const ConvProblem& problem);

struct BoxTiling {
  int pixels;  ///< Of a box.
  /// Whether a block takes two boxes by 64 filters, rather than one by 128.
  bool pairs_boxes;

  std::string name() const;
  double cost(const Target& target, const ConvProblem& problem) const;
  void run(const Stream& stream, const ConvProblem& problem) const;

  friend bool operator==(const BoxTiling&, const BoxTiling&) = default;
};

/// For the weights' gradient, in 16 bits.
struct BoxGradientTiling {
  int pixels;

  std::string name() const;
  double cost(const Target& target, const ConvProblem& problem) const;
  void run(const Stream& stream, const ConvProblem& problem) const;

  friend bool operator==(const BoxGradientTiling&, const BoxGradientTiling&) = default;
};

}  // namespace heddle::dnn
