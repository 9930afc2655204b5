// Convolution from boxes of pixels, which reads the input once for each column of taps.
//
// The filters are the rows of the product, so that 64 of them still make a wide wgmma. Blocks stay
// resident; in each, two threads feed a ring of boxes and a ring of taps to two warpgroups.
#include <fmt/format.h>

#include <cmath>

#include "libs/dnn/conv/box_cut.h"
#include "libs/fragments.h"
#include "libs/pipeline.h"

namespace heddle::dnn {

using namespace kernel;
using libs::FactorTile;

namespace {

constexpr int kOwnFilters = 64;
constexpr int kBoxConsumers = 8;  // Subgroups.
constexpr int kLongestCopy = 256;

struct BoxConfig {
  BoxTiling tiling;
  int halo;  // In rows of shared memory.
  int box_stages;
  int tap_stages;
  bool turned;  // Whether the weights have their filters last.

  int boxes() const { return tiling.pairs_boxes ? 2 : 1; }
  int filters() const { return 2 * kOwnFilters / boxes(); }
  int box_bytes() const { return boxes() * (tiling.pixels + halo) * kStageRowBytes; }
  int tap_bytes() const { return filters() * kStageRowBytes; }

  friend bool operator==(const BoxConfig&, const BoxConfig&) = default;
};

class BoxProduct {
 public:
  BoxProduct(const BoxConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void trace() {
    release_next();
    await_previous();
    if_(
        subgroup_index() >= kBoxConsumers,
        [&] {
          if_(thread_index() == libs::kWarp * kBoxConsumers, [&] { fetch_boxes(); });
          if_(thread_index() == libs::kWarp * (kBoxConsumers + 1), [&] { fetch_taps(); });
        },
        [&] { consume(); });
  }

 private:
  struct Work {
    Value group;
    Value first_box;
    Value first_filter;
  };

  void for_each_tile(const std::function<void(const Work&)>& body) const {
    for (const Value tile : range(cast(block_index(), DType::i32), inputs_.scalar("tile_count"),
                                  cast(block_count(), DType::i32))
                                .unroll(1)) {
      const libs::Coordinates at = libs::unravel(inputs_, "tiles", tile);
      body({at[0], at[1] * config_.boxes(), at[2] * config_.filters()});
    }
  }

  /// Gives the first channel of a stage, and the column of taps.
  void for_each_column(const std::function<void(const Value&, const Value&)>& body) const {
    for (const Value channel : range(0, inputs_.scalar("channels"), depth_).unroll(1)) {
      for (const Value column : range(taps_[1]).unroll(1)) body(channel, column);
    }
  }

  SharedTile box_stage(const Operand<>& which) const {
    return x_.stage(box_ring_.stage() * config_.boxes() + which);
  }

  void fetch_boxes() {
    for_each_tile([&](const Work& work) {
      const std::array places{BoxCut::place(inputs_, work.first_box),
                              BoxCut::place(inputs_, work.first_box + 1)};
      for_each_column([&](const Value& channel, const Value& column) {
        const MBarrier full = box_ring_.acquire(config_.box_bytes());
        const Value left = inputs_.scalar("left") + column * inputs_.scalar("column_step");
        for (int i = 0; i < config_.boxes(); ++i) {
          const libs::Coordinates& at = places.at(i);
          inputs_.tensor_map("x").load(
              box_stage(i),
              {work.group, at[0] + inputs_.scalar("top"), at[1] + left, at[2], channel}, full);
        }
        box_ring_.advance();
      });
    });
  }

  void fetch_taps() {
    for_each_tile([&](const Work& work) {
      for_each_column([&](const Value& channel, const Value& column) {
        for (const Value line : range(taps_[0]).unroll(1)) {
          const std::vector<Value> corner{work.group, line, column,
                                          config_.turned ? channel : work.first_filter,
                                          config_.turned ? work.first_filter : channel};
          inputs_.tensor_map("weights").load(weights_.tile.stage(tap_ring_.stage()), corner,
                                             tap_ring_.acquire(config_.tap_bytes()));
          tap_ring_.advance();
        }
      });
    });
  }

  void multiply(const Accumulator& sums) {
    Variable line = 0;
    // Were there a way around the loop, ptxas would serialise the products.
    for (const Value step : range(max(inputs_.scalar("steps"), 1)).unroll(1)) {
      box_ring_.wait_until_full();
      tap_ring_.wait_until_full();
      const Value shift = inputs_.scalar("first_shift") + line * inputs_.scalar("shift_step");
      sums.fence();
      sums.wgmma(weights_.stage(tap_ring_.stage()).part(own_filter_, kOwnFilters),
                 box_stage(own_box_).rows(shift, config_.tiling.pixels), step > 0,
                 {.a = config_.turned});
      Accumulator::commit();
      sums.wait(1);
      if_(step > 0, [&] {
        tap_ring_.release_previous();
        if_(line == 0, [&] { box_ring_.release_previous(); });
      });
      tap_ring_.advance();
      line = select(line == taps_[0] - 1, 0, line + 1);
      if_(line == 0, [&] { box_ring_.advance(); });
    }
    sums.wait(0);
    tap_ring_.release_previous();
    box_ring_.release_previous();
  }

  /// Turns the sums into pixels by filters.
  void stage(const SharedTile& tile, const Accumulator& sums, const Value& group,
             const Value& first_filter) const {
    std::vector<Value> biases;
    for (int half = 0; half < 2 && inputs_.has("bias"); ++half) {
      const Value filter = first_filter + Accumulator::row(2 * half);
      biases.push_back(inputs_.array("bias").load_f32(
          {group, filter}, 1, {.when = filter < inputs_.scalar("filters")}));
    }
    const auto result = [&](int index, int lanes) {
      const Value sum = libs::get_vector(sums, index, lanes);
      return cast(biases.empty() ? sum : sum + biases[index / 2 % 2], dtype_);
    };
    for (int first = 0; first < sums.size(); first += 8) {
      const SharedTile pixels = tile.rows(2 * first, 16);
      if (dtype_ == DType::f32) {
        for (int i = 0; i < 8; ++i)
          pixels.memory()[pixels.index(Accumulator::column(i), Accumulator::row(i))] =
              result(first + i, 1);
        continue;
      }
      std::vector<Value> pairs;
      for (int i = 0; i < 8; i += 2) pairs.push_back(result(first + i, 2));
      const Value lane = lane_index();
      store_matrices(pixels.memory(),
                     pixels.index((lane >> 4) * 8 + (lane & 7),
                                  (subgroup_index() & 3) * libs::kWarpRows + (lane & 8)),
                     concatenate(pairs), true);
    }
  }

  void consume() {
    const Accumulator sums(config_.tiling.pixels);
    const SharedTile tile = staging_.stage(warpgroup_);
    const Value leads = (thread_index() & (libs::kWarpgroupThreads - 1)) == 0;
    const auto meet = [&] { named_barrier(warpgroup_ + 1, libs::kWarpgroupThreads); };
    for_each_tile([&](const Work& work) {
      multiply(sums);
      const Value filter = work.first_filter + own_filter_;
      if_(leads, [] { tensor_store_wait(); });
      meet();
      stage(tile, sums, work.group, filter);
      fence_async();
      meet();
      if_(leads, [&] {
        const libs::Coordinates at = BoxCut::place(inputs_, work.first_box + own_box_);
        inputs_.tensor_map("out").store(tile, {work.group, at[0], at[1], at[2], filter});
        tensor_store_commit();
      });
    });
    if_(leads, [] { tensor_store_wait(); });
  }

  const BoxConfig& config_;
  const libs::Inputs& inputs_;
  const SharedTile x_{inputs_.tensor_map("x").layout(), (config_.box_stages * config_.boxes())};
  const FactorTile weights_{SharedTile(inputs_.tensor_map("weights").layout(), config_.tap_stages),
                            config_.turned};
  const SharedTile staging_{inputs_.tensor_map("out").layout(), 2};
  const DType dtype_ = x_.layout().dtype;
  const int depth_ = x_.layout().columns;
  const std::vector<Value> taps_ = inputs_.scalars("taps");
  const Value warpgroup_ = subgroup_index() >> 2;
  const Value own_box_ = config_.tiling.pairs_boxes ? warpgroup_ : Value(0);
  const Value own_filter_ = config_.tiling.pairs_boxes ? Value(0) : warpgroup_ * kOwnFilters;
  libs::Pipeline box_ring_{config_.box_stages, kBoxConsumers, 1};
  libs::Pipeline tap_ring_{config_.tap_stages, kBoxConsumers, 1};
};

/// How a tiling cuts a problem.
struct BoxPlan {
  BoxConfig config{};
  BoxCut cut{};
  std::int64_t tiles = 0;
  double cost = INFINITY;
};

/// Shares the room between the rings, so that they last equally long. False if it is too small.
bool find_stages(BoxConfig& config, const Target& target, const ConvProblem& problem) {
  const int room = target.shared_bytes - kBoxBarrierBytes -
                   2 * config.tiling.pixels * kOwnFilters * size_of(problem.x.dtype());
  for (int stages = kMostBoxStages; stages >= 2; --stages) {
    config.box_stages = stages;
    config.tap_stages =
        std::min((room - stages * config.box_bytes()) / config.tap_bytes(), kMostBoxStages);
    const std::int64_t as_long = (stages - 2) * problem.weights.size(2) + 2;
    if (config.tap_stages >= std::min<std::int64_t>(as_long, kMostBoxStages)) return true;
  }
  return false;
}

std::int64_t count_steps(const ConvProblem& problem) {
  return ceil_div(problem.x.size(-1) * size_of(problem.x.dtype()), kStageRowBytes) *
         problem.weights.size(2) * problem.weights.size(3);
}

/// Fitted to an H200.
double estimate(const BoxPlan& plan, const Target& target, const ConvProblem& problem) {
  const BoxConfig& config = plan.config;
  const double bytes = config.tap_bytes() + static_cast<double>(config.box_bytes()) /
                                                static_cast<double>(problem.weights.size(2));
  // A row that the channels' end cuts takes twice as long to copy.
  const std::int64_t row = problem.x.size(-1) * size_of(problem.x.dtype());
  const double slowing =
      row % kStageRowBytes == 0 ? 1 : 1 + 1.0 / static_cast<double>(ceil_div(row, kStageRowBytes));
  const double step = std::max(4.0 * config.tiling.pixels, slowing * bytes / kFetchedBytes);
  const double tile = static_cast<double>(count_steps(problem)) * step + 4.0 * config.tiling.pixels;
  return static_cast<double>(ceil_div(plan.tiles, target.processors)) * tile + 4000 +
         4.0 * config.tiling.pixels;
}

/// A transposed convolution's weights have their filters last, and wgmma can turn 16 bits.
View turned_weights(const ConvProblem& problem) {
  return libs::permuted(problem.weights, {0, 2, 3, 4, 1});
}
bool can_turn(const ConvProblem& problem) {
  return size_of(problem.x.dtype()) == 2 && problem.weights.stride(1) == 1 &&
         libs::has_whole_vectors(turned_weights(problem));
}

bool is_stored_by_copies(const View& image) {
  return libs::has_whole_vectors(image) && TiledView::accepts(image);
}

BoxPlan plan_boxes(const BoxTiling& tiling, const Target& target, const ConvProblem& problem) {
  const std::int64_t halo = (problem.weights.size(2) - 1) * std::abs(problem.dilation[0]);
  BoxPlan best;
  std::int64_t fewest = 1 << 29;
  for_each_cut(tiling.pixels, [&](const BoxCut& cut) {
    // A later cut has no smaller a halo.
    const std::int64_t boxes = cut.count(problem.image);
    if (boxes >= fewest || cut.lines + halo > kLongestCopy) return;
    fewest = boxes;
    BoxPlan plan{{tiling, static_cast<int>(halo) * cut.line_rows()}, cut};
    plan.tiles = problem.groups() * ceil_div(problem.filters(), plan.config.filters()) *
                 ceil_div(boxes, plan.config.boxes());
    if (plan.tiles >= 1 << 30 || !find_stages(plan.config, target, problem)) return;
    plan.cost = estimate(plan, target, problem);
    if (plan.cost < best.cost) best = plan;
  });
  return best;
}

}  // namespace

bool has_boxes(const ConvProblem& problem) {
  if (problem.axes() != 2 || problem.stride[0] != 1 || problem.stride[1] != 1) return false;
  // This one is copied into whole rows if it must be, and keeps its repeats.
  const View& factor = problem.sums_pixels ? problem.image : problem.weights;
  for (int axis = 0; axis < factor.rank(); ++axis) {
    if (factor.stride(axis) <= 0 && factor.size(axis) > 1) return false;
  }
  return TiledView::accepts(problem.x);
}

std::string BoxTiling::name() const {
  return fmt::format(pairs_boxes ? fmt::runtime("boxes_2x{}x64") : fmt::runtime("boxes_{}x128"),
                     pixels);
}

double BoxTiling::cost(const Target& target, const ConvProblem& problem) const {
  if (problem.sums_pixels) return INFINITY;
  const bool packs = !libs::has_whole_vectors(problem.weights) && !can_turn(problem);
  return plan_boxes(*this, target, problem).cost + (packs ? packing_cost(problem.weights) : 0) +
         (is_stored_by_copies(problem.image) ? 0 : packing_cost(problem.image));
}

void BoxTiling::run(const Stream& stream, const ConvProblem& problem) const {
  static libs::Family<BoxConfig> family("conv_boxes",
                                        [](const BoxConfig& config, const libs::Inputs& inputs) {
                                          BoxProduct(config, inputs).trace();
                                        });
  const Target& target = stream.device().target();
  auto [config, cut, tiles, cost] = plan_boxes(*this, target, problem);
  const DType dtype = problem.x.dtype();
  const int depth = kStageRowBytes / size_of(dtype);
  const int line = cut.line_rows();
  TiledView x = cut.tiles(problem.x, depth, config.halo / line);
  x.rounds_to_tf32 = dtype == DType::f32;

  config.turned = can_turn(problem);
  const View weights =
      config.turned ? turned_weights(problem)
                    : libs::permuted(with_whole_rows(stream, problem.weights), {0, 2, 3, 1, 4});
  const bool in_place = is_stored_by_copies(problem.image);
  const Shape padded =
      libs::resized(problem.image.shape(), -1, round_up(problem.filters(), 16 / size_of(dtype)));
  const View out = in_place ? problem.image : libs::scratch(stream, dtype, padded);

  libs::Arguments arguments;
  arguments.tensor_map("x", x).tensor_map("out", cut.tiles(out, kOwnFilters), true);
  arguments.tensor_map("weights",
                       {weights, FactorTile::layout(dtype, config.filters(), depth, config.turned),
                        x.rounds_to_tf32});
  arguments.in("bias", problem.bias).count("filters", problem.filters());

  // The taps of a transposed convolution run upwards.
  const int first_shift = problem.dilation[0] < 0 ? config.halo : 0;
  arguments.count("top", problem.origin[0] - first_shift / line).count("first_shift", first_shift);
  arguments.count("shift_step", config.halo > 0 ? problem.dilation[0] * line : 0);
  arguments.count("left", problem.origin[1]).count("column_step", problem.dilation[1]);
  arguments.count("taps", problem.weights.size(2)).count("taps", problem.weights.size(3));
  arguments.count("channels", problem.x.size(-1)).count("steps", count_steps(problem));
  cut.bind(arguments, problem.image);
  libs::bind_shape(arguments, "tiles",
                   {problem.groups(), ceil_div(cut.count(problem.image), config.boxes()),
                    ceil_div(problem.filters(), config.filters())});
  family.launch(stream, config, {.block = libs::kWarp * (kBoxConsumers + 2), .resident_blocks = 1},
                {.blocks = std::min<std::int64_t>(tiles, target.processors)},
                arguments.count("tile_count", tiles));
  if (!in_place) libs::copy(stream, problem.image, out.narrow(4, 0, problem.filters()));
}

}  // namespace heddle::dnn
