// Chooses a product's schedule, and runs apart whatever that cannot fuse.
#include <heddle/dnn.h>

#include "base/fail.h"
#include "base/math.h"
#include "libs/blas/factors.h"
#include "libs/blas/problem.h"
#include "libs/pack.h"
#include "libs/schedule.h"
#include "libs/views.h"

namespace heddle::blas {
namespace {

// A tensor map has five axes.
constexpr int kMostBatchAxes = 3;
// Past this, decoding the weights once into memory costs less than doing so for each tile of rows.
constexpr std::int64_t kMostDecodingRows = 512;
// Up to this many rows for each expert, few have enough to repay a tile.
constexpr std::int64_t kMostRowsOfExpert = 2;

void run_each(std::string_view operation, const Stream& stream, const Problem& problem) {
  for (std::int64_t i = 0; i < problem.out.size(0); ++i) {
    Problem part = problem;
    for (View* view : {&part.out, &part.a, &part.b, &part.fusion.residual}) {
      if (view->defined()) *view = view->select(0, i);
    }
    run(operation, stream, std::move(part));
  }
}

/// Turns a product of a few columns into one of a few rows, where the fusion allows.
void prefer_few_rows(Problem& problem) {
  Fusion& fusion = problem.fusion;
  if (problem.n() > kMatvecRows || problem.m() <= kMatvecRows || problem.tail != nullptr ||
      problem.weights || problem.paired() || fusion.low_rank.a.defined() ||
      fusion.norm_weight.defined() || fusion.bias.defined())
    return;
  std::swap(problem.a, problem.b);
  std::swap(fusion.row_scales, fusion.column_scales);
  for (View* view : {&problem.out, &problem.a, &problem.b, &fusion.residual}) {
    if (view->defined()) *view = view->transpose(0, 1);
  }
}

void normalise_apart(const Stream& stream, Problem& problem) {
  Fusion& fusion = problem.fusion;
  if (!fusion.norm_weight.defined()) return;
  const View normalised = libs::scratch(stream, problem.a.dtype(), problem.a.shape());
  dnn::rms_norm(stream, normalised, problem.a, fusion.norm_weight, fusion.norm_epsilon);
  problem.a = normalised;
  fusion.norm_weight = {};
}

void multiply_low_rank_apart(const Stream& stream, Problem& problem) {
  const LowRank thin = std::exchange(problem.fusion.low_rank, {});
  if (!thin.a.defined()) return;
  problem.addend = libs::scratch(stream, DType::f32, {problem.m(), problem.n()});
  run("gemm", stream, {problem.addend, thin.a, thin.b, {}, {.tf32 = problem.options.tf32}});
}

/// A matrix-vector kernel fetches the weights from the L2 cache again for each row. With large ones
/// that costs more than the further kernels that tiles need.
bool repays_tiles(const Problem& problem) {
  constexpr double kEvenBytes = 128 << 20;
  const auto further = static_cast<double>(problem.m() - 1);
  const double bytes = 2 * static_cast<double>(problem.n()) * static_cast<double>(problem.k());
  return size_of(problem.b.dtype()) == 2 && libs::has_whole_vectors(problem.b.transpose(0, 1)) &&
         further * further * bytes > kEvenBytes;
}

/// False, with nothing queued, unless a matrix-vector schedule suits the problem.
bool run_matvec(const Stream& stream, Problem& problem, Schedule tiled) {
  if (problem.out.rank() > 2 || problem.grouping != Grouping::none || problem.k() == 0 ||
      !is_floating(problem.a.dtype()) || problem.options.splits > 1)
    return false;
  prefer_few_rows(problem);
  if (problem.m() > kMatvecRows || (tiled != Schedule::plain && repays_tiles(problem)))
    return false;
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  if (problem.weights || problem.b.stride(0) == 1) {
    (serial ? matvec_cpu : matvec_gpu)(stream, problem);
    return true;
  }
  // Tensor cores read such rows as quickly, and most often in one kernel.
  const bool tiles_suit = tiled != Schedule::plain && size_of(problem.b.dtype()) == 2 &&
                          libs::has_whole_vectors(problem.b);
  if (problem.b.stride(1) != 1 || tiles_suit) return false;
  normalise_apart(stream, problem);
  matvec_across(stream, problem);
  return true;
}

void run_tiled(const TunedSchedule& schedule, const Stream& stream, Problem& problem) {
  normalise_apart(stream, problem);
  if (&schedule != &kHopperSchedule || !continues_depth(problem))
    multiply_low_rank_apart(stream, problem);
  run_tuned(schedule, stream, problem);
}

/// Decoding every expert into memory would cost far more than reading each once for a row.
void run_experts(const Stream& stream, const Problem& problem, bool on_tensor_cores) {
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  if (on_tensor_cores && problem.weights->format == Format::nf4)
    return run_tuned(kQuantizedSchedule, stream, problem);
  if (problem.m() > kMostRowsOfExpert * problem.offsets.size(0) && (on_tensor_cores || serial))
    return run_tuned(serial ? kCpuSchedule : kQuantizedSchedule, stream, problem);
  (on_tensor_cores ? matvec_quantized : serial ? matvec_cpu : matvec_gpu)(stream, problem);
}

void run_decoded(std::string_view operation, const Stream& stream, Problem& problem) {
  const View decoded = libs::scratch(stream, problem.a.dtype(), {problem.n(), problem.k()});
  dequantize(stream, decoded, *std::exchange(problem.weights, std::nullopt));
  problem.b = decoded.transpose(0, 1);
  run(operation, stream, std::move(problem));
}

}  // namespace

int choose_parts(const Problem& problem, std::int64_t tiles, std::int64_t steps, std::int64_t slots,
                 std::int64_t overhead) {
  if (problem.options.splits > 0 || problem.grouping != Grouping::none)
    return std::max(problem.options.splits, 1);
  const std::int64_t parts = std::min(slots / tiles, steps / overhead);
  const bool pays = parts > 1 && ceil_div(steps, parts) + overhead < steps;
  return pays ? static_cast<int>(parts) : 1;
}

void run_in_parts(const Stream& stream, const Problem& problem, int parts,
                  const std::function<void(const Problem&)>& launch, bool takes_pairs) {
  if (parts == 1 && (takes_pairs || !problem.paired())) return launch(problem);
  Shape shape = problem.out.shape();
  shape.back() = problem.n();
  shape.insert(shape.begin(), parts);
  Problem bare = problem;
  const View sums = libs::scratch(stream, problem.sum_dtype(), shape);
  bare.out = parts == 1 ? sums.select(0, 0) : sums;
  bare.fusion = {};
  bare.addend = {};
  bare.tail = nullptr;
  bare.parts = parts;
  launch(bare);
  run_epilogue(stream, problem, sums);
}

void run(std::string_view operation, const Stream& stream, Problem problem) {
  const Target& target = stream.device().target();
  const bool serial = target.has(Feature::serial_blocks);
  const Schedule asked = problem.options.schedule;
  Schedule schedule = libs::choose_schedule(operation, target, asked, [&](Schedule candidate) {
    return tensor_core_objection(problem, candidate);
  });
  if (problem.m() == 0 || problem.n() == 0 || problem.matrices() == 0) return;
  if (problem.fusion.beta == 0) problem.fusion.residual = {};
  if (problem.grouping == Grouping::none && problem.out.rank() > 2)
    libs::merge_axes({&problem.out, &problem.a, &problem.b, &problem.fusion.residual}, 2, 0);
  if (problem.out.rank() > 2 + kMostBatchAxes) return run_each(operation, stream, problem);

  if (problem.m() <= kMatvecRows) multiply_low_rank_apart(stream, problem);
  if (problem.weights && problem.grouping != Grouping::none)
    return run_experts(stream, problem, schedule != Schedule::plain);
  if (problem.weights && schedule != Schedule::plain) {
    const bool general = libs::has_schedule(target, Schedule::general);
    if (asked == Schedule::automatic && general && problem.m() <= kMatvecRows &&
        problem.options.splits <= 1 && problem.weights->format != Format::nf4)
      return matvec_quantized(stream, problem);
    // The general schedule decodes in registers.
    if (asked == Schedule::general ||
        (asked == Schedule::automatic && problem.m() <= kMostDecodingRows && general)) {
      return run_tiled(kQuantizedSchedule, stream, problem);
    }
    return run_decoded(operation, stream, problem);
  }
  if ((asked == Schedule::automatic || asked == Schedule::plain) &&
      run_matvec(stream, problem, schedule))
    return;
  if (problem.weights && !serial) return run_decoded(operation, stream, problem);
  if (problem.k() == 0 || element_count(problem.b.shape()) == 0 ||
      (asked == Schedule::automatic && !repays_tensor_cores(problem)))
    schedule = Schedule::plain;
  const TunedSchedule& tiled = schedule == Schedule::hopper    ? kHopperSchedule
                               : schedule == Schedule::general ? kGeneralSchedule
                               : serial                        ? kCpuSchedule
                                                               : kPlainSchedule;
  run_tiled(tiled, stream, problem);
}

}  // namespace heddle::blas
