#include "libs/blas/hopper_tiling.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/math.h"
#include "libs/tuner.h"

namespace heddle::blas {
namespace {

constexpr int kHopperRevision = 4;
// Each block's share of a common factor is whole swizzled rows, whichever way that lies.
constexpr auto kHopperTilings = std::to_array<HopperTiling>({{128, 256, Pairs::down},
                                                             {128, 256, Pairs::across},
                                                             {128, 256},
                                                             {128, 192, Pairs::across},
                                                             {128, 192},
                                                             {128, 128, Pairs::down},
                                                             {128, 128},
                                                             {128, 64},
                                                             {64, 256},
                                                             {64, 128},
                                                             {64, 64}});

bool can_run(const Target& target, const Problem& problem, const HopperTiling& tiling) {
  if (tiling.pairs == Pairs::none) return true;
  if (!target.has(Feature::clusters)) return false;
  return tiling.pairs == Pairs::down ? problem.m() > tiling.rows : problem.n() > tiling.columns;
}

struct Estimate {
  HopperPlan plan;
  double cycles;
};

/// The constants are fitted to an H100's times for the shapes of `bench/sweep.py`.
Estimate estimate(const Target& target, const Problem& problem, const HopperTiling& tiling) {
  // A stage's multiplication takes 2 cycles a column and warpgroup, unless its rows of 128 bytes
  // take longer to come through shared memory or from the L2 cache. Fewer of those also save power.
  const double warpgroups = tiling.rows / 64.0;
  const auto rows = static_cast<double>(std::min<std::int64_t>(tiling.rows, problem.m()));
  const double fetched = rows / (tiling.pairs == Pairs::across ? 2 : 1) +
                         tiling.columns / (tiling.pairs == Pairs::down ? 2.0 : 1.0);
  const double step = std::max({2 * warpgroups * tiling.columns,
                                1.5 * warpgroups * (64 + tiling.columns), 1.8 * fetched}) +
                      0.1 * fetched;
  const double epilogue = 300 + 2.5 * warpgroups * tiling.columns;
  constexpr double kLaunchCycles = 4000;

  const TileShape shape = tiling.shape(problem);
  const std::int64_t groups = problem.grouping == Grouping::depth ? problem.matrices() : 1;
  const std::int64_t steps = ceil_div(problem.k(), shape.depth * groups);
  const std::int64_t tiles = shape.count(problem);
  const std::int64_t slots = target.processors / tiling.cluster();
  // Memory gives each processor 13 bytes a cycle.
  const double per_byte = static_cast<double>(problem.matrices()) / (13.0 * target.processors);
  const double reading = per_byte * 128 * static_cast<double>((problem.m() + problem.n()) * steps);
  const auto with = [&](int parts) -> Estimate {
    const auto rounds = static_cast<double>(ceil_div(tiles * parts, slots));
    const double products =
        rounds * (static_cast<double>(ceil_div(steps, parts)) * step + epilogue);
    const double summing =
        parts == 1 && (!problem.paired() || tiling.takes_pairs(problem))
            ? 0
            : kLaunchCycles + per_byte * 8 * parts * static_cast<double>(problem.m() * problem.n());
    return {{tiling, parts},
            std::max(products, reading) + 0.4 * std::min(products, reading) + summing};
  };
  constexpr int kShortestPart = 4;
  const int most = choose_parts(problem, tiles, steps, slots, kShortestPart);
  if (problem.options.splits > 0) return with(most);
  return std::ranges::min({with(1), with((most + 1) / 2), with(most)}, {}, &Estimate::cycles);
}

}  // namespace

TileShape HopperTiling::shape(const Problem& problem) const {
  // 132 tiles in a band of 16 are nearly a square, which has the least operands to fetch.
  const int down = pairs == Pairs::down ? 2 : 1;
  return {std::int64_t{rows} * down, std::int64_t{columns} * (pairs == Pairs::across ? 2 : 1),
          128 / size_of(problem.a.dtype()), 16 / down};
}

std::vector<autotune::Candidate> list_hopper_tilings() {
  constexpr std::array kSuffixes{"", "_pairs_down", "_pairs_across"};
  return libs::candidates_of(kHopperTilings, kHopperRevision, [&](const HopperTiling& tiling) {
    return fmt::format("{}x{}{}", tiling.rows, tiling.columns,
                       kSuffixes.at(static_cast<int>(tiling.pairs)));
  });
}

bool offers_hopper_tiling(const Target& target, const Problem& problem, std::size_t candidate) {
  const HopperTiling& tiling = kHopperTilings.at(candidate - 1);
  return can_run(target, problem, tiling) && tiling != plan_hopper(target, problem, 0).tiling;
}

HopperPlan plan_hopper(const Target& target, const Problem& problem, std::size_t candidate) {
  if (candidate > 0) return estimate(target, problem, kHopperTilings.at(candidate - 1)).plan;
  Estimate best = estimate(target, problem, kHopperTilings.back());
  for (const HopperTiling& tiling : kHopperTilings) {
    // Blocks that wait for one another lose more on groups of uneven sizes than they save.
    if (!can_run(target, problem, tiling) ||
        (tiling.cluster() > 1 && problem.grouping == Grouping::rows))
      continue;
    const Estimate next = estimate(target, problem, tiling);
    if (next.cycles < best.cycles) best = next;
  }
  return best.plan;
}

}  // namespace heddle::blas
