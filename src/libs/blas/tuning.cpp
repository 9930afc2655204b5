// The tiled schedules as operations of the autotuner.
//
// The matrix-vector schedules are not among them. Their time is that of fetching weights from
// memory, and a timing that repeats one product would find those in the cache.
#include "libs/blas/tuning.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blas/problem.h"

namespace heddle::blas {
namespace {

autotune::Operand with_bucketed_rows(const View& view, autotune::Use use) {
  if (!view.defined()) return {};
  return {view, use, Shape{row_bucket(view.size(0)), view.size(1)}};
}

void run_tuned(const autotune::Operation& operation, const TunedSchedule& schedule,
               const Stream& stream, const Problem& problem) {
  using autotune::Use;
  if (!operation.active()) return schedule.run(stream, problem, 0);
  const Fusion& fusion = problem.fusion;
  const Target& target = stream.device().target();
  const autotune::Call call{
      .operands = {with_bucketed_rows(problem.out, Use::write),
                   with_bucketed_rows(problem.a, Use::read),
                   {problem.b},
                   {fusion.bias},
                   with_bucketed_rows(fusion.residual, Use::read)},
      .attributes = {fusion.alpha != 1 ? 1 : 0},
      .suits = [&](std::size_t candidate) { return schedule.offers(target, problem, candidate); }};
  operation.run(stream, call, [&](const autotune::Launch& launch) {
    const Fusion moved{.alpha = fusion.alpha, .bias = launch.view(3), .residual = launch.view(4)};
    // A trial, which writes to scratch memory, leaves out the tail and its stores. So a product has
    // one decision, whatever follows it.
    const bool is_trial = !launch.view(0).buffer().overlaps(problem.out.buffer());
    schedule.run(
        stream,
        {launch.view(0), launch.view(1), launch.view(2), moved, is_trial ? nullptr : problem.tail},
        launch.candidate);
  });
}

}  // namespace

std::int64_t row_bucket(std::int64_t rows) {
  // Powers of two up to a Hopper tile's height, then whole tiles, and at most eight in an octave.
  constexpr std::int64_t kTile = 128;
  const auto count = static_cast<std::uint64_t>(rows);
  if (rows <= kTile) return static_cast<std::int64_t>(std::bit_ceil(count));
  return round_up(rows, std::max(kTile, static_cast<std::int64_t>(std::bit_floor(count) / 8)));
}

void gemm_cpu(const Stream& stream, const Problem& problem) {
  static const autotune::Operation operation("gemm_cpu", kCpuSchedule.candidates());
  run_tuned(operation, kCpuSchedule, stream, problem);
}

void gemm_general(const Stream& stream, const Problem& problem) {
  static const autotune::Operation operation("gemm_general", kGeneralSchedule.candidates());
  run_tuned(operation, kGeneralSchedule, stream, problem);
}

void gemm_hopper(const Stream& stream, const Problem& problem) {
  static const autotune::Operation operation("gemm_hopper", kHopperSchedule.candidates());
  run_tuned(operation, kHopperSchedule, stream, problem);
}

}  // namespace heddle::blas
