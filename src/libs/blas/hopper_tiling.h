// How the Hopper schedule cuts a product.
#pragma once

#include "libs/blas/walk.h"

namespace heddle::blas {

/// Where the second tile of a cluster lies.
enum class Pairs : std::uint8_t { none, down, across };

struct HopperTiling {
  int rows;     ///< 64 for each consumer.
  int columns;  ///< A multiple of 64.
  Pairs pairs = Pairs::none;

  int cluster() const { return pairs == Pairs::none ? 1 : 2; }
  /// Whether the kernel can do the paired epilogue itself. Half of a tile must be whole pieces.
  bool takes_pairs(const Problem& problem) const {
    return problem.fusion.swiglu && columns % 128 == 0;
  }
  /// What a cluster takes at once.
  TileShape shape(const Problem& problem) const;

  friend bool operator==(const HopperTiling&, const HopperTiling&) = default;
};

struct HopperPlan {
  HopperTiling tiling;
  int parts;
};

// See `TunedSchedule`.
std::vector<autotune::Candidate> list_hopper_tilings();
bool offers_hopper_tiling(const Target& target, const Problem& problem, std::size_t candidate);
HopperPlan plan_hopper(const Target& target, const Problem& problem, std::size_t candidate);

}  // namespace heddle::blas
