// Convolution on the tensor cores, for any geometry.
//
// A block's threads gather the patches into a ring of stages by asynchronous copies, which write
// the padding's zeros too. Then wgmma or `mma` multiplies a stage.
#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "base/math.h"
#include "libs/dnn/conv/tensor_cores.h"
#include "libs/fragments.h"
#include "libs/nest.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;
using libs::FactorTile;

namespace {

// So many threads copy a row of a stage.
constexpr int kRowPieces = kStageRowBytes / 16;
constexpr int kMostConvStages = 6;

ConvTile tile_of(const GatherTiling& tiling, DType dtype) {
  return {tiling.rows(), tiling.columns, kStageRowBytes / size_of(dtype)};
}

int count_stages(const GatherTiling& tiling, const Target& target) {
  // Each resident block sets aside a KiB of the processor's shared memory.
  const int room = (target.shared_bytes + 1024) / tiling.resident - 1024;
  return std::min(room / ((tiling.rows() + tiling.columns) * kStageRowBytes), kMostConvStages);
}

struct GatherConfig {
  GatherTiling tiling;
  int stages;

  friend bool operator==(const GatherConfig&, const GatherConfig&) = default;
};

class GatherProduct {
 public:
  GatherProduct(const GatherConfig& config, const libs::Inputs& inputs)
      : config_(config),
        tile_(tile_of(config.tiling, inputs.array("x").dtype())),
        work_(inputs, tile_) {
    for (int i = 0; i < config.tiling.strips; ++i) {
      if (config.tiling.by_warpgroups) accumulators_.emplace_back(tile_.columns);
      sums_.push_back(config.tiling.by_warpgroups ? Registers(accumulators_.back())
                                                  : Registers(DType::f32, tile_.columns / 2));
    }
    for (int first = 0; first < tile_.rows; first += turned_ ? panel_ : rows_at_once_)
      own_rows_.push_back(work_.of_row(work_.first_row + first + (turned_ ? piece_ : row_)));
  }

  void trace() const {
    // No part is empty. But if ptxas saw a way around the loop, it would serialise the products.
    return_if(!(work_.depth_begin < work_.depth_end));
    // A block that has its processor to itself keeps one stage's multiplication in flight.
    const int behind =
        config_.tiling.by_warpgroups && config_.tiling.resident == 1 && config_.stages > 3 ? 1 : 0;
    const int ahead = config_.stages - 1 - behind;
    for (int stage = 0; stage < ahead; ++stage) fetch(stage, work_.depth_begin + stage * panel_);
    Variable reading = 0;
    Variable writing = ahead;
    for (const Value k : range(work_.depth_begin, work_.depth_end, panel_).unroll(1)) {
      copy_wait(ahead - 1);
      if (config_.tiling.by_warpgroups) fence_async();
      barrier();
      if (config_.tiling.by_warpgroups) start_multiplying(reading, k > work_.depth_begin);
      fetch(writing, k + ahead * panel_);
      if (!config_.tiling.by_warpgroups) multiply(reading);
      for (const Accumulator& sums : accumulators_) sums.wait(behind);
      for (Variable* stage : {&reading, &writing})
        *stage = select(*stage == config_.stages - 1, 0, *stage + 1);
    }
    for (const Accumulator& sums : accumulators_) sums.wait(0);
    for (int i = 0; i < config_.tiling.strips; ++i) store(i);
  }

 private:
  FactorTile make_stages(int side) const {
    return {SharedTile(FactorTile::layout(work_.x.dtype(), side, panel_, turned_), config_.stages),
            turned_};
  }

  /// The swizzle repeats every eight rows, so a thread's pieces lie at constant distances.
  void copy(const SharedTile& tile, const Value& first, int down, int across,
            const libs::Array& from, const Value& index, const Value& valid) const {
    copy_async(tile.memory(), first + (down * panel_ + across / panel_ * tile.panel_step()),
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
    for (int down = 0; down < panel_; down += rows_at_once_) {
      const ConvWork::Line pixel = work_.pixel(k + down + row_);
      for (int i = 0; i < std::ssize(own_rows_); ++i) {
        const auto [index, inside] = work_.element(pixel, own_rows_[i]);
        copy(a, a.index(row_, piece_), down, i * panel_, work_.x, index, inside & pixel.exists);
      }
      const Value filter = work_.first_filter + piece_;
      const Value start = work_.factor.select(pixel.at).index({filter});
      for (int across = 0; across < tile_.columns; across += panel_) {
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
    for (const Value k : range(0, panel_, libs::mma_depth(work_.x.dtype())).unroll(2)) {
      std::vector<Value> left;
      left.reserve(sums_.size());
      for (int i = 0; i < std::ssize(sums_); ++i)
        left.push_back(libs::rounded_to_tf32(a_.stage(stage).left(own_row(i), k)));
      for (int column = 0; column < tile_.columns; column += 16) {
        const auto [low, high] = b_.stage(stage).right(column, k);
        const std::array right{libs::rounded_to_tf32(low), libs::rounded_to_tf32(high)};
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
  const ConvTile tile_;
  const int panel_ = tile_.depth;  // A stage's depth and a panel's width, in elements.
  const ConvWork work_;
  const bool turned_ = work_.sums_pixels;  // Whether the depth runs down the stages' rows.
  const FactorTile a_ = make_stages(tile_.rows);
  const FactorTile b_ = make_stages(tile_.columns);
  const int copiers_ = static_cast<int>(std::bit_floor<unsigned>(block_size()));
  const int rows_at_once_ = copiers_ / kRowPieces;
  const Value row_ = thread_index() / kRowPieces;
  const Value piece_ = thread_index() % kRowPieces * (panel_ / kRowPieces);
  std::vector<Accumulator> accumulators_;
  std::vector<Registers> sums_;
  std::vector<ConvWork::Line> own_rows_;
};

void trace_gathering(const GatherConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  GatherProduct(config, inputs).trace();
}

}  // namespace

std::string GatherTiling::name() const {
  return fmt::format("{}x{}_by_{}_x{}", rows(), columns, warpgroups, resident);
}

// Fitted to an H200.
double GatherTiling::cost(const Target& target, const ConvProblem& problem) const {
  // Three warpgroups have too few registers to gather pixels.
  if (count_stages(*this, target) < 2 ||
      (warpgroups == 3 && (problem.sums_pixels || problem.axes() == 3 ||
                           libs::counter_for(problem.x.buffer().size()) != DType::i32)))
    return INFINITY;
  const ConvTile tile = tile_of(*this, problem.x.dtype());
  const std::int64_t parts = count_parts(problem, tile, std::int64_t{target.processors} * resident);
  const std::int64_t blocks = parts * problem.groups() * ceil_div(problem.rows(), tile.rows) *
                              ceil_div(problem.filters(), tile.columns);
  const double area = tile.rows * tile.columns;
  const double step = (area / 55 + 2.2 * (tile.rows + tile.columns)) * (by_warpgroups ? 1 : 2);
  const double ends = (2000 + area * (problem.sums_pixels ? 0.6 : 0.1)) / resident;
  const auto steps = static_cast<double>(ceil_div(problem.depth(), parts * tile.depth));
  const auto each = static_cast<double>(ceil_div(blocks, target.processors));
  const bool packs = !problem.sums_pixels && !libs::has_whole_vectors(problem.weights);
  // A lone block has nothing to hide its waits behind.
  return steps * std::max(each * step, 0.8 * step + 380) + each * ends +
         (packs ? packing_cost(problem.weights) : 0);
}

void GatherTiling::run(const Stream& stream, const ConvProblem& problem) const {
  static libs::Family<GatherConfig> hopper("conv_hopper", trace_gathering);
  static libs::Family<GatherConfig> general("conv_general", trace_gathering);
  const Target& target = stream.device().target();
  const View factor = problem.sums_pixels
                          ? with_whole_rows(stream, problem.image)
                          : libs::moved_last(with_whole_rows(stream, problem.weights), 1);
  run_tiles(stream, problem, factor, tile_of(*this, problem.x.dtype()),
            std::int64_t{target.processors} * resident,
            [&](const libs::Arguments& arguments, std::int64_t blocks) {
              (by_warpgroups ? hopper : general)
                  .launch(
                      stream, {*this, count_stages(*this, target)},
                      {.block = warpgroups * libs::kWarpgroupThreads, .resident_blocks = resident},
                      {.blocks = blocks}, arguments);
            });
}

}  // namespace heddle::dnn
