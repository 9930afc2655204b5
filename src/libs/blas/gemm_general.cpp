// The schedule for tensor cores before and after Hopper, and for f64 on all of them.
//
// A block takes one tile. All its threads keep a ring of stages filled by asynchronous copies, and
// each subgroup loads the fragments of one step while it multiplies those of the step before.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/math.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/factors.h"
#include "libs/blas/walk.h"
#include "libs/fragments.h"
#include "libs/tuner.h"

namespace heddle::blas {

using namespace kernel;
using libs::FactorTile;
using libs::kWarpRows;

namespace {

struct GeneralTiling {
  int rows;
  int columns;
  // A subgroup's.
  int warp_rows;
  int warp_columns;
  int depth_bytes = 128;

  int threads() const { return rows / warp_rows * (columns / warp_columns) * libs::kWarp; }
  int stage_bytes() const { return (rows + columns) * depth_bytes; }
  /// How many blocks the registers of a processor hold.
  int resident(DType sums) const {
    const int registers = warp_rows * warp_columns / libs::kWarp * size_of(sums) / 4;
    return std::clamp((registers > 64 ? 256 : 384) / threads(), 1, 3);
  }

  friend bool operator==(const GeneralTiling&, const GeneralTiling&) = default;
};

struct GeneralConfig {
  GeneralTiling tiling;
  int stages;
  Transposed transposed;

  friend bool operator==(const GeneralConfig&, const GeneralConfig&) = default;
};

class GeneralGemm {
 public:
  GeneralGemm(const GeneralConfig& config, const libs::Inputs& inputs, const Work& work)
      : config_(config), inputs_(inputs), work_(work) {
    for (int row = 0; row < tiling_.warp_rows; row += kWarpRows)
      sums_.emplace_back(ir::sum_dtype(dtype_), tiling_.warp_columns / 2);
  }

  void trace() const {
    const int stages = config_.stages;
    for (int stage = 0; stage + 1 < stages; ++stage) {
      fetch(stage, work_.k_begin + stage * depth_, 0, 1);
      copy_commit();
    }
    if (dtype_ == DType::f64) {
      multiply_in_turn();
    } else {
      multiply_ahead();
    }
    copy_wait();

    const Epilogue epilogue(inputs_, work_.out);
    for (int i = 0; i < std::ssize(sums_); ++i) {
      epilogue.store_fragments(sums_[i], work_.row + own_row_ + i * kWarpRows,
                               work_.column + own_column_, work_.row_end);
    }
  }

 private:
  int steps() const { return depth_ / libs::mma_depth(dtype_); }
  Value following(const Value& stage) const {
    return select(stage == config_.stages - 1, 0, stage + 1);
  }

  void multiply_ahead() const {
    const int stages = config_.stages;
    copy_wait(stages - 2);
    barrier();
    Variable reading = 0;
    Variable writing = stages - 1;
    const std::vector<Value> first = load_fragments(0, 0);
    std::vector<Variable> fragments(first.begin(), first.end());
    for (const Value k : range(work_.k_begin, work_.k_end, depth_).unroll(1)) {
      for (int step = 0; step < steps(); ++step) {
        if (step + 1 == steps()) {
          copy_commit();
          copy_wait(stages - 2);
          barrier();
          writing = reading;
          reading = following(reading);
        }
        const std::vector<Value> next = load_fragments(reading, (step + 1) % steps());
        if (step + 1 < steps()) fetch(writing, k + (stages - 1) * depth_, step, steps() - 1);
        multiply({fragments.begin(), fragments.end()});
        for (std::size_t i = 0; i < next.size(); ++i) fragments[i] = next[i];
      }
    }
  }

  /// Fragments of f64 leave no registers for a second set, and their products are slow enough to
  /// hide another subgroup's loads.
  void multiply_in_turn() const {
    const int stages = config_.stages;
    Variable reading = 0;
    Variable writing = stages - 1;
    for (const Value k : range(work_.k_begin, work_.k_end, depth_).unroll(1)) {
      copy_wait(stages - 2);
      barrier();
      for (int step = 0; step < steps(); ++step) {
        const std::vector<Value> fragments = load_fragments(reading, step);
        fetch(writing, k + (stages - 1) * depth_, step, steps());
        multiply(fragments);
      }
      copy_commit();
      writing = reading;
      reading = following(reading);
    }
  }

  FactorTile make_stages(int side, bool transposed) const {
    return {SharedTile(FactorTile::layout(dtype_, side, depth_, transposed), config_.stages),
            transposed};
  }

  void fetch(const Value& stage, const Value& k, int part, int parts) const {
    const auto copy = [&](const FactorTile& stages, const libs::Array& matrix, const Value& first,
                          const Value& end) {
      using libs::Corner;
      libs::copy_matrix(
          stages.tile.stage(stage), matrix, stages.transposed ? Corner{k, first} : Corner{first, k},
          stages.transposed ? Corner{work_.k_end, end} : Corner{end, work_.k_end}, part, parts);
    };
    copy(a_, inputs_.array("a").select(work_.a), work_.row, work_.row_end);
    copy(b_, inputs_.array("b").select(work_.b), work_.column,
         cast(inputs_.scalar("n"), DType::i32));
  }

  /// Those of `a`, and then those of `b`.
  std::vector<Value> load_fragments(const Value& stage, int step) const {
    const int k = step * libs::mma_depth(dtype_);
    std::vector<Value> fragments;
    for (int row = 0; row < tiling_.warp_rows; row += kWarpRows)
      fragments.push_back(libs::rounded_to_tf32(a_.stage(stage).left(own_row_ + row, k)));
    for (int column = 0; column < tiling_.warp_columns; column += 16) {
      for (const Value& half : b_.stage(stage).right(own_column_ + column, k))
        fragments.push_back(libs::rounded_to_tf32(half));
    }
    return fragments;
  }

  /// Back and forth, so that each instruction shares an operand with the one before.
  void multiply(const std::vector<Value>& fragments) const {
    const int rows = static_cast<int>(sums_.size());
    for (int j = 0; j < tiling_.warp_columns / 8; ++j) {
      for (int n = 0; n < rows; ++n) {
        const int i = j % 2 == 0 ? n : rows - 1 - n;
        libs::add_product(sums_[i], 8 * j, fragments[i], fragments[rows + j]);
      }
    }
  }

  const GeneralConfig& config_;
  const libs::Inputs& inputs_;
  const Work& work_;
  const GeneralTiling& tiling_ = config_.tiling;
  const DType dtype_ = inputs_.array("a").dtype();
  const int depth_ = tiling_.depth_bytes / size_of(dtype_);
  const FactorTile a_ = make_stages(tiling_.rows, config_.transposed.a);
  const FactorTile b_ = make_stages(tiling_.columns, config_.transposed.b);
  const Value own_row_ = subgroup_index() % (tiling_.rows / tiling_.warp_rows) * tiling_.warp_rows;
  const Value own_column_ =
      subgroup_index() / (tiling_.rows / tiling_.warp_rows) * tiling_.warp_columns;
  std::vector<Registers> sums_;
};

void trace_general(const GeneralConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Walk walk(inputs, DType::i32);
  if (inputs.has("row_groups")) return_if(block_index() >= walk.count());
  GeneralGemm(config, inputs, walk.at(block_index())).trace();
}

constexpr int kGeneralRevision = 3;
constexpr int kFewestStages = 3;
constexpr int kMostGeneralStages = 6;
// Largest first. Sums of f64 take twice the registers, so they have those of narrow subgroups.
constexpr auto kGeneralTilings = std::to_array<GeneralTiling>({{128, 256, 64, 64},
                                                               {128, 256, 64, 64, 64},
                                                               {128, 128, 64, 64, 64},
                                                               {128, 128, 64, 32},
                                                               {64, 128, 32, 64},
                                                               {64, 64, 32, 32},
                                                               {32, 64, 16, 32},
                                                               {16, 64, 16, 16}});

struct GeneralPlan {
  GeneralTiling tiling;
  int stages;
  int resident;
  int parts;
  double cost;
};

TileShape shape_of(const GeneralTiling& tiling, const Problem& problem) {
  const DType dtype = multiplied_dtype(problem.a.dtype(), Schedule::general);
  return {tiling.rows, tiling.columns, tiling.depth_bytes / size_of(dtype)};
}

std::optional<GeneralPlan> estimate(const Target& target, const Problem& problem,
                                    const GeneralTiling& tiling) {
  const bool doubles = problem.sum_dtype() == DType::f64;
  if (doubles && (tiling.warp_rows * tiling.warp_columns > 64 * 32 || tiling.depth_bytes < 128))
    return std::nullopt;
  // Each resident block sets aside a KiB of the processor's shared memory.
  const auto stages_for = [&](int blocks) {
    return ((target.shared_bytes + 1024) / blocks - 1024) / tiling.stage_bytes();
  };
  int resident = tiling.resident(problem.sum_dtype());
  while (resident > 1 && stages_for(resident) < kFewestStages) --resident;
  const int stages = std::min(stages_for(resident), kMostGeneralStages);
  if (stages < kFewestStages) return std::nullopt;

  // The cycles of 128 bytes of K, where a processor is full: the tensor cores', and what waiting
  // for fragments and for copies adds.
  const double warps = static_cast<double>(tiling.threads()) / libs::kWarp;
  const double products = tiling.rows * tiling.columns / (doubles ? 8.0 : 24.0);
  const double step = (products + 0.4 * warps * (tiling.warp_rows + tiling.warp_columns) +
                       1.0 * (tiling.rows + tiling.columns)) *
                      (tiling.depth_bytes < 128 ? 1.05 : 1.0) * (warps * resident < 8 ? 1.3 : 1.0);
  const TileShape shape = shape_of(tiling, problem);
  const std::int64_t groups = problem.grouping == Grouping::depth ? problem.matrices() : 1;
  const std::int64_t steps = ceil_div(problem.k() * tiling.depth_bytes, shape.depth * groups * 128);
  const std::int64_t tiles = shape.count(problem);
  const double part_cycles = 5000 + tiling.rows * tiling.columns / 4.0;
  const int parts = choose_parts(problem, tiles, steps, std::int64_t{target.processors} * resident,
                                 static_cast<std::int64_t>(part_cycles / step / resident) + 1);
  const auto blocks = static_cast<double>(ceil_div(tiles * parts, target.processors));
  const double idleness = std::min<double>(blocks, resident) * warps < 8 ? 1.3 : 1.0;
  const double cost = blocks * static_cast<double>(ceil_div(steps, parts) + 2) * step * idleness;
  return GeneralPlan{tiling, stages, resident, parts, cost + (parts > 1 ? part_cycles : 0)};
}

std::optional<GeneralPlan> plan_general(const Target& target, const Problem& problem,
                                        std::size_t candidate) {
  if (candidate > 0) return estimate(target, problem, kGeneralTilings.at(candidate - 1));
  std::optional<GeneralPlan> best;
  for (const GeneralTiling& tiling : kGeneralTilings) {
    const std::optional<GeneralPlan> next = estimate(target, problem, tiling);
    if (next && (!best || next->cost < best->cost)) best = next;
  }
  return best;
}

std::vector<autotune::Candidate> list_general_tilings() {
  return libs::candidates_of(kGeneralTilings, kGeneralRevision, [](const GeneralTiling& tiling) {
    return fmt::format("{}x{}x{}B_by_{}x{}", tiling.rows, tiling.columns, tiling.depth_bytes,
                       tiling.warp_rows, tiling.warp_columns);
  });
}

bool offers_general_tiling(const Target& target, const Problem& problem, std::size_t candidate) {
  const std::optional<GeneralPlan> plan = plan_general(target, problem, candidate);
  return plan && plan->tiling != plan_general(target, problem, 0).value().tiling;
}

void run_general(const Stream& stream, const Problem& whole, std::size_t candidate) {
  static libs::Family<GeneralConfig> family("gemm_general", trace_general);
  const GeneralPlan plan = plan_general(stream.device().target(), whole, candidate).value();
  const Factors factors = Factors::prepare(stream, whole, Schedule::general);
  run_in_parts(stream, whole, plan.parts, [&](const Problem& problem) {
    libs::Arguments arguments;
    arguments.in("a", factors.a.view).in("b", factors.b.view);
    Epilogue::bind_fragments(arguments, problem);
    const std::int64_t tiles =
        Walk::bind(stream, arguments, problem, shape_of(plan.tiling, problem));
    family.launch(stream, {plan.tiling, plan.stages, {factors.a.transposed, factors.b.transposed}},
                  {.block = plan.tiling.threads(), .resident_blocks = plan.resident},
                  {.blocks = tiles}, arguments);
  });
}

}  // namespace

const TunedSchedule kGeneralSchedule{"gemm_general", list_general_tilings, offers_general_tiling,
                                     run_general};

}  // namespace heddle::blas
