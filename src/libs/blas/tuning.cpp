// The tiled schedules as operations of the autotuner.
//
// The matrix-vector schedules are not among them. Their time is that of fetching weights from
// memory, and a timing that repeats one product would find those in the cache.
#include "libs/blas/tuning.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/math.h"
#include "libs/blas/problem.h"

namespace heddle::blas {
namespace {

using autotune::Use;

autotune::Operand bucketed(const View& view, Use use, int axis) {
  if (!view.defined()) return {};
  Shape shape = view.shape();
  shape.end()[axis] = row_bucket(view.size(axis));
  return {view, use, shape};
}

const autotune::Operation& operation_of(const TunedSchedule& schedule) {
  static const auto& operations = *[] {
    auto* all = new std::map<const TunedSchedule*, autotune::Operation>;
    for (const TunedSchedule* each :
         {&kCpuSchedule, &kPlainSchedule, &kGeneralSchedule, &kHopperSchedule, &kQuantizedSchedule})
      all->try_emplace(each, each->name, each->candidates());
    return all;
  }();
  return operations.at(&schedule);
}

}  // namespace

std::int64_t row_bucket(std::int64_t rows) {
  // Powers of two up to a Hopper tile's height, then whole tiles, and at most eight in an octave.
  constexpr std::int64_t kTile = 128;
  const auto count = static_cast<std::uint64_t>(rows);
  if (rows <= kTile) return static_cast<std::int64_t>(std::bit_ceil(count));
  return round_up(rows, std::max(kTile, static_cast<std::int64_t>(std::bit_floor(count) / 8)));
}

void run_tuned(const TunedSchedule& schedule, const Stream& stream, const Problem& problem) {
  const autotune::Operation& operation = operation_of(schedule);
  if (!operation.active()) return schedule.run(stream, problem, 0);
  const Fusion& fusion = problem.fusion;
  const Target& target = stream.device().target();
  const QuantizedWeights weights = problem.weights.value_or(QuantizedWeights());
  const autotune::Call call{
      .operands = {bucketed(problem.out, Use::write, -2),
                   bucketed(problem.a, Use::read, -2),
                   {problem.weights ? weights.codes : problem.b},
                   {fusion.bias},
                   bucketed(fusion.residual, Use::read, -2),
                   {problem.offsets},
                   {weights.scales}},
      .attributes = {fusion.alpha != 1 ? 1 : 0, static_cast<int>(fusion.activation),
                     problem.options.splits, static_cast<int>(weights.format)},
      .suits = [&](std::size_t candidate) { return schedule.offers(target, problem, candidate); }};
  operation.run(stream, call, [&](const autotune::Launch& launch) {
    Problem moved = problem;
    moved.out = launch.view(0);
    moved.a = launch.view(1);
    (moved.weights ? moved.weights->codes : moved.b) = launch.view(2);
    moved.fusion.bias = launch.view(3);
    moved.fusion.residual = launch.view(4);
    // A trial, which writes to scratch memory, leaves out the tail and all other stores. So a
    // product has one decision, whatever follows it.
    if (!moved.out.buffer().overlaps(problem.out.buffer())) {
      moved.tail = nullptr;
      moved.fusion.halves = {};
    }
    schedule.run(stream, moved, launch.candidate);
  });
}

}  // namespace heddle::blas
