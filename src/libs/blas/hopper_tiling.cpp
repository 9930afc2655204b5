#include "libs/blas/hopper_tiling.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/math.h"
#include "libs/knob.h"

namespace heddle::blas {
namespace {

constexpr int kRevision = 2;
// Each block's share of a common factor is whole swizzled rows, whichever way that lies.
constexpr auto kTilings = std::to_array<HopperTiling>({{128, 256, Pairs::down},
                                                       {128, 256, Pairs::across},
                                                       {128, 256},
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

/// The constants are an H100's.
Estimate estimate(const Target& target, const Problem& problem, const HopperTiling& tiling) {
  // A stage's multiplication takes 2 cycles a column and warpgroup. Its rows of 128 bytes come through
  // shared memory at one a cycle, and from the L2 cache in 2.5. Fewer of those also save power.
  const int warpgroups = tiling.rows / 64;
  const double fetched = static_cast<double>(std::min<std::int64_t>(tiling.rows, problem.m())) / (tiling.pairs == Pairs::across ? 2 : 1) +
                         tiling.columns / (tiling.pairs == Pairs::down ? 2.0 : 1.0);
  const double step = std::max({2.0 * warpgroups * tiling.columns, 1.0 * warpgroups * (64 + tiling.columns), 2.5 * fetched}) + 0.2 * fetched;
  const double epilogue = 600 + 4.0 * warpgroups * tiling.columns;

  const TileShape shape = tiling.shape(problem);
  const std::int64_t groups = problem.grouping == Grouping::depth ? problem.matrices() : 1;
  const std::int64_t steps = ceil_div(problem.k(), shape.depth * groups);
  const std::int64_t tiles = shape.count(problem);
  const std::int64_t slots = target.processors / tiling.cluster();
  constexpr double kLaunchCycles = 4000;
  const int parts = choose_parts(problem, tiles, steps, slots, static_cast<std::int64_t>(kLaunchCycles / step) + 1);
  const auto rounds = static_cast<double>(ceil_div(tiles * parts, slots));
  const double products = rounds * (static_cast<double>(ceil_div(steps, parts)) * step + epilogue);
  // Memory gives each processor 13 bytes a cycle.
  const double per_byte = static_cast<double>(problem.matrices()) / (13.0 * target.processors);
  const double reading = per_byte * 128 * static_cast<double>((problem.m() + problem.n()) * steps);
  const double summing = parts == 1 ? 0 : kLaunchCycles + per_byte * 4 * parts * static_cast<double>(problem.m() * problem.n());
  return {{tiling, parts}, std::max(products, reading) + 0.1 * std::min(products, reading) + summing};
}

}  // namespace

TileShape HopperTiling::shape(const Problem& problem) const {
  // 132 tiles in a band of 16 are nearly a square, which has the least operands to fetch.
  const int down = pairs == Pairs::down ? 2 : 1;
  return {std::int64_t{rows} * down, std::int64_t{columns} * (pairs == Pairs::across ? 2 : 1),
          128 / size_of(problem.a.dtype()), libs::knob("K_BAND", 16) / down};
}

std::vector<autotune::Candidate> list_hopper_tilings() {
  constexpr std::array kSuffixes{"", "_pairs_down", "_pairs_across"};
  std::vector<autotune::Candidate> list{{"default", kRevision}};
  for (const auto& [rows, columns, pairs] : kTilings) {
    list.push_back(
        {fmt::format("{}x{}{}", rows, columns, kSuffixes.at(static_cast<int>(pairs))), kRevision});
  }
  return list;
}

bool offers_hopper_tiling(const Target& target, const Problem& problem, std::size_t candidate) {
  const HopperTiling& tiling = kTilings.at(candidate - 1);
  return can_run(target, problem, tiling) && tiling != plan_hopper(target, problem, 0).tiling;
}

HopperPlan plan_hopper(const Target& target, const Problem& problem, std::size_t candidate) {
  candidate = libs::knob("K_HOPPER", candidate);
  if (candidate > 0) return estimate(target, problem, kTilings.at(candidate - 1)).plan;
  Estimate best = estimate(target, problem, kTilings.back());
  for (const HopperTiling& tiling : kTilings) {
    // Blocks that wait for one another lose more on groups of uneven sizes than they save.
    if (!can_run(target, problem, tiling) || (tiling.cluster() > 1 && problem.grouping == Grouping::rows)) continue;
    const Estimate next = estimate(target, problem, tiling);
    if (next.cycles < best.cycles) best = next;
  }
  return best.plan;
}

}  // namespace heddle::blas
