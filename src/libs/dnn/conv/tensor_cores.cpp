// The Hopper and the general schedule, for f16 and bf16.
//
// A block's threads gather the patches into a ring of stages by asynchronous copies, which write
// the padding's zeros too. The two schedules differ only in how they multiply a stage.
#include <fmt/format.h>

#include <bit>

#include "base/math.h"
#include "libs/dnn/conv/problem.h"
#include "libs/fragments.h"
#include "libs/nest.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;
using libs::FactorTile;

namespace {

// A stage's depth and a panel's width, in elements: 128 bytes, which 8 threads copy.
constexpr int kPanel = 64;
constexpr int kPiece = 8;
constexpr int kGroupThreads = 128;
constexpr int kMostConvStages = 6;
constexpr int kTensorCoreRevision = 1;

struct GatherTiling {
  int warpgroups;
  int strips;  // Of 64 rows, for each warpgroup.
  int columns;
  int resident;

  ConvTile tile() const { return {warpgroups * strips * 64, columns, kPanel}; }
  int stages(const Target& target) const {
    // Each resident block sets aside a KiB of the processor's shared memory.
    const int room = (target.shared_bytes + 1024) / resident - 1024;
    return std::min(room / ((tile().rows + columns) * kPanel * 2), kMostConvStages);
  }
  std::string name() const {
    return fmt::format("{}x{}_by_{}_x{}", tile().rows, columns, warpgroups, resident);
  }

  friend bool operator==(const GatherTiling&, const GatherTiling&) = default;
};

constexpr auto kHopperGathers = std::to_array<GatherTiling>(
    {{3, 1, 256, 1}, {2, 1, 256, 1}, {2, 1, 128, 2}, {1, 3, 64, 2}, {1, 2, 64, 3}, {1, 1, 64, 4}});
constexpr auto kGeneralGathers = std::to_array<GatherTiling>(
    {{2, 2, 128, 1}, {2, 1, 128, 1}, {2, 2, 64, 1}, {1, 2, 64, 2}, {1, 1, 64, 2}});

struct GatherConfig {
  GatherTiling tiling;
  int stages;
  bool by_warpgroups;

  friend bool operator==(const GatherConfig&, const GatherConfig&) = default;
};

class GatherProduct {
 public:
  GatherProduct(const GatherConfig& config, const libs::Inputs& inputs)
      : config_(config), work_(inputs, tile_) {
    for (int i = 0; i < config.tiling.strips; ++i) {
      if (config.by_warpgroups) accumulators_.emplace_back(tile_.columns);
      sums_.push_back(config.by_warpgroups ? Registers(accumulators_.back())
                                           : Registers(DType::f32, tile_.columns / 2));
    }
    for (int first = 0; first < tile_.rows; first += turned_ ? kPanel : rows_at_once_)
      own_rows_.push_back(work_.of_row(work_.first_row + first + (turned_ ? piece_ : row_)));
  }

  void trace() const {
    // No part is empty. But if ptxas saw a way around the loop, it would serialise the products.
    return_if(!(work_.depth_begin < work_.depth_end));
    // A block that has its processor to itself keeps one stage's multiplication in flight.
    const int behind =
        config_.by_warpgroups && config_.tiling.resident == 1 && config_.stages > 3 ? 1 : 0;
    const int ahead = config_.stages - 1 - behind;
    for (int stage = 0; stage < ahead; ++stage) fetch(stage, work_.depth_begin + stage * kPanel);
    Variable reading = 0;
    Variable writing = ahead;
    for (const Value k : range(work_.depth_begin, work_.depth_end, kPanel).unroll(1)) {
      copy_wait(ahead - 1);
      if (config_.by_warpgroups) fence_async();
      barrier();
      if (config_.by_warpgroups) start_multiplying(reading, k > work_.depth_begin);
      fetch(writing, k + ahead * kPanel);
      if (!config_.by_warpgroups) multiply(reading);
      for (const Accumulator& sums : accumulators_) sums.wait(behind);
      for (Variable* stage : {&reading, &writing})
        *stage = select(*stage == config_.stages - 1, 0, *stage + 1);
    }
    for (const Accumulator& sums : accumulators_) sums.wait(0);
    for (int i = 0; i < config_.tiling.strips; ++i) store(i);
  }

 private:
  FactorTile make_stages(int side) const {
    return {SharedTile(FactorTile::layout(work_.x.dtype(), side, kPanel, turned_), config_.stages),
            turned_};
  }

  /// The swizzle repeats every eight rows, so a thread's pieces lie at constant distances.
  static void copy(const SharedTile& tile, const Value& first, int down, int across,
                   const libs::Array& from, const Value& index, const Value& valid) {
    copy_async(tile.memory(), first + (down * kPanel + across / kPanel * tile.panel_step()),
               from.memory(), index, 16, valid);
  }

  void fetch(const Value& stage, const Value& k) const {
    const Value copies = copiers_ == block_size() ? Value(true) : thread_index() < copiers_;
    if_(copies & (k < work_.depth_end), [&] {
      const SharedTile a = a_.tile.stage(stage);
      const SharedTile b = b_.tile.stage(stage);
      if (turned_) return fetch_pixels(a, b, k);
      fetch_columns(a, b, k);
    });
    copy_commit();
  }

  void fetch_columns(const SharedTile& a, const SharedTile& b, const Value& k) const {
    const ConvWork::Line column = work_.column(k + piece_);
    for (int i = 0; i < std::ssize(own_rows_); ++i) {
      const auto [index, inside] = work_.element(own_rows_[i], column);
      copy(a, a.index(row_, piece_), i * rows_at_once_, 0, work_.x, index, inside & column.exists);
    }
    // Filters are shuffled within each 32, so that a thread's sums are for 8 neighbours.
    const Value filter = work_.first_filter + row_;
    const Value start = work_.factor.select(column.at).index({filter});
    const Value step = work_.factor.select(column.at).stride(0);
    for (int down = 0; down < tile_.columns; down += rows_at_once_) {
      const Value row = row_ + down % 32;
      const Value place = (row & 6) * 4 + (row >> 3) * 2 + (row & 1);
      copy(b, b.index(place, piece_), down / 32 * 32, 0, work_.factor, start + down * step,
           column.exists & (down < work_.filters - filter));
    }
  }

  void fetch_pixels(const SharedTile& a, const SharedTile& b, const Value& k) const {
    for (int down = 0; down < kPanel; down += rows_at_once_) {
      const ConvWork::Line pixel = work_.pixel(k + down + row_);
      for (int i = 0; i < std::ssize(own_rows_); ++i) {
        const auto [index, inside] = work_.element(pixel, own_rows_[i]);
        copy(a, a.index(row_, piece_), down, i * kPanel, work_.x, index, inside & pixel.exists);
      }
      const Value filter = work_.first_filter + piece_;
      const Value start = work_.factor.select(pixel.at).index({filter});
      for (int across = 0; across < tile_.columns; across += kPanel) {
        copy(b, b.index(row_, piece_), down, across, work_.factor, start + across,
             pixel.exists & (across < work_.filters - filter));
      }
    }
  }

  Value strip_row(int strip) const {
    return ((subgroup_index() >> 2) * config_.tiling.strips + strip) * 64;
  }
  Value own_row(int strip) const {
    return strip_row(strip) + (subgroup_index() & 3) * libs::kWarpRows;
  }

  void start_multiplying(const Value& stage, const Value& accumulate) const {
    for (const Accumulator& sums : accumulators_) sums.fence();
    for (int i = 0; const Accumulator& sums : accumulators_)
      sums.wgmma(a_.stage(stage).part(strip_row(i++), 64), b_.tile.stage(stage), accumulate,
                 {turned_, turned_});
    Accumulator::commit();
  }

  void multiply(const Value& stage) const {
    for (const Value k : range(0, kPanel, 16).unroll(2)) {
      std::vector<Value> left;
      left.reserve(sums_.size());
      for (int i = 0; i < std::ssize(sums_); ++i)
        left.push_back(a_.stage(stage).left(own_row(i), k));
      for (int column = 0; column < tile_.columns; column += 16) {
        const std::array<Value, 2> right = b_.stage(stage).right(column, k);
        for (int i = 0; i < std::ssize(sums_); ++i) {
          for (int half = 0; half < 2; ++half)
            libs::add_product(sums_[i], column + 8 * half, left[i], right.at(half));
        }
      }
    }
  }

  void store(int strip) const {
    const int pairs = turned_ ? 1 : 4;
    for (int half = 0; half < 2; ++half) {
      const auto write =
          work_.storer(work_.first_row + own_row(strip) + libs::fragment_row(2 * half));
      for (int column = 0; column < tile_.columns; column += 8 * pairs) {
        std::vector<Value> sums;
        sums.reserve(pairs);
        for (int i = 0; i < pairs; ++i)
          sums.push_back(libs::get_vector(sums_[strip], column / 2 + 4 * i + 2 * half, 2));
        write(work_.first_filter + column + (lane_index() & 3) * (2 * pairs), concatenate(sums));
      }
    }
  }

  const GatherConfig& config_;
  const ConvTile tile_ = config_.tiling.tile();
  const ConvWork work_;
  const bool turned_ = work_.sums_pixels;  // Whether the depth runs down the stages' rows.
  const FactorTile a_ = make_stages(tile_.rows);
  const FactorTile b_ = make_stages(tile_.columns);
  const int copiers_ = static_cast<int>(std::bit_floor<unsigned>(block_size()));
  const int rows_at_once_ = copiers_ / (kPanel / kPiece);
  const Value row_ = thread_index() / (kPanel / kPiece);
  const Value piece_ = thread_index() % (kPanel / kPiece) * kPiece;
  std::vector<Accumulator> accumulators_;
  std::vector<Registers> sums_;
  std::vector<ConvWork::Line> own_rows_;
};

void trace_gathering(const GatherConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  GatherProduct(config, inputs).trace();
}

/// In cycles of a processor, fitted to an H200.
double gathering_cost(const Target& target, const ConvProblem& problem,
                      const GatherTiling& tiling) {
  const ConvTile tile = tiling.tile();
  const std::int64_t parts =
      count_parts(problem, tile, std::int64_t{target.processors} * tiling.resident);
  const std::int64_t blocks = parts * problem.groups() * ceil_div(problem.rows(), tile.rows) *
                              ceil_div(problem.filters(), tile.columns);
  const double area = tile.rows * tile.columns;
  const double step = area / 55 + 2.2 * (tile.rows + tile.columns);
  const double ends = (2000 + area * (problem.sums_pixels ? 0.4 : 0.1)) / tiling.resident;
  const auto steps = static_cast<double>(ceil_div(problem.depth(), parts * kPanel));
  return static_cast<double>(ceil_div(blocks, target.processors)) * (steps * step + ends);
}

}  // namespace

void convolve_on_tensor_cores(const Stream& stream, const ConvProblem& problem, Schedule schedule) {
  static libs::Family<GatherConfig> hopper("conv_hopper", trace_gathering);
  static libs::Family<GatherConfig> general("conv_general", trace_gathering);
  static const libs::Tuner<GatherTiling> hopper_tuner("conv_hopper", kHopperGathers,
                                                      kTensorCoreRevision);
  static const libs::Tuner<GatherTiling> general_tuner("conv_general", kGeneralGathers,
                                                       kTensorCoreRevision);
  const Target& target = stream.device().target();
  const bool by_warpgroups = schedule == Schedule::hopper;
  const auto fits = [&](const GatherTiling& tiling) {
    // Three warpgroups have too few registers to gather pixels.
    return tiling.stages(target) >= 2 &&
           (tiling.warpgroups < 3 || (!problem.sums_pixels && problem.axes() < 3 &&
                                      libs::counter_for(problem.x.buffer().size()) == DType::i32));
  };
  const auto tilings =
      by_warpgroups ? std::span<const GatherTiling>(kHopperGathers) : kGeneralGathers;
  const GatherTiling usual = std::ranges::min(tilings, {}, [&](const GatherTiling& tiling) {
    return std::pair(!fits(tiling), gathering_cost(target, problem, tiling));
  });
  const auto launch = [&](const GatherTiling& tiling,
                          const std::vector<autotune::Operand>& operands) {
    const ConvProblem moved = problem.moved(operands);
    const View factor = moved.sums_pixels
                            ? with_whole_rows(stream, moved.image)
                            : libs::moved_last(with_whole_rows(stream, moved.weights), 1);
    run_tiles(
        stream, moved, factor, tiling.tile(), std::int64_t{target.processors} * tiling.resident,
        [&](const libs::Arguments& arguments, std::int64_t blocks) {
          (by_warpgroups ? hopper : general)
              .launch(
                  stream, {tiling, tiling.stages(target), by_warpgroups},
                  {.block = tiling.warpgroups * kGroupThreads, .resident_blocks = tiling.resident},
                  {.blocks = blocks}, arguments);
        });
  };
  (by_warpgroups ? hopper_tuner : general_tuner).run(stream, problem.call(), usual, fits, launch);
}

}  // namespace heddle::dnn
