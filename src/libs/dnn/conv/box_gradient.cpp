// The weights' gradient from boxes of pixels, for up to 3 x 3 taps.
//
// A block sums a part of the boxes for 64 filters by 64 channels, and a warpgroup takes a column of
// taps. Its box of the input, seen at each tap's shift, gives the panels of one wide wgmma.
#include <fmt/format.h>

#include <cmath>

#include "libs/dnn/conv/box_cut.h"
#include "libs/fragments.h"
#include "libs/pipeline.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr int kGradientSide = 64;
constexpr int kMostGradientTaps = 3;

struct BoxGradientConfig {
  int pixels;
  int line_rows;
  int tap_lines;
  int tap_columns;

  int input_rows() const { return pixels + (tap_lines - 1) * line_rows; }
  int stage_bytes() const { return (pixels + tap_columns * input_rows()) * kStageRowBytes; }
  int stages(const Target& target) const {
    return std::min((target.shared_bytes - kBoxBarrierBytes) / stage_bytes(), kMostBoxStages);
  }

  friend bool operator==(const BoxGradientConfig&, const BoxGradientConfig&) = default;
};

class BoxGradient {
 public:
  BoxGradient(const BoxGradientConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void trace() {
    release_next();
    await_previous();
    // No part is empty. But if ptxas saw a way around the loop, it would serialise the products.
    return_if(!(begin_ < end_));
    if_(
        subgroup_index() >= consumers_,
        [&] { if_(thread_index() == libs::kWarp * consumers_, [&] { produce(); }); },
        [&] { consume(); });
  }

 private:
  auto own_boxes() const { return range(begin_, end_).unroll(1); }

  /// A line is a panel, so that panel `i` begins `i` lines down and runs on through the others.
  SharedTile input(const Operand<>& column, int panels, int rows) const {
    return x_.stage(ring_.stage() * config_.tap_columns + column)
        .columns(0, panels * kGradientSide)
        .rows(0, rows);
  }

  void produce() {
    const std::vector<Value> origin = inputs_.scalars("origin");
    for (const Value box : own_boxes()) {
      const libs::Coordinates at = BoxCut::place(inputs_, box);
      const MBarrier full = ring_.acquire(config_.stage_bytes());
      inputs_.tensor_map("image").load(image_.stage(ring_.stage()),
                                       {place_[1], at[0], at[1], at[2], first_filter_}, full);
      for (int i = 0; i < config_.tap_columns; ++i) {
        const Value left = at[1] + origin[1] + i * inputs_.scalars("dilation")[1];
        inputs_.tensor_map("x").load(input(i, 1, config_.input_rows()),
                                     {place_[1], at[0] + origin[0], left, at[2], first_channel_},
                                     full);
      }
      ring_.advance();
    }
  }

  void consume() {
    const Value tap_column = subgroup_index() >> 2;
    const Accumulator sums(config_.tap_lines * kGradientSide);
    for (const Value box : own_boxes()) {
      ring_.wait_until_full();
      sums.fence();
      sums.wgmma(image_.stage(ring_.stage()), input(tap_column, config_.tap_lines, config_.pixels),
                 box > begin_, {true, true});
      Accumulator::commit();
      sums.wait(1);
      if_(box > begin_, [&] { ring_.release_previous(); });
      ring_.advance();
    }
    sums.wait(0);
    const libs::Array part = inputs_.array("parts").select({place_.data(), 2});
    constexpr int kTapRegisters = kGradientSide / 2;
    for (int i = 0; i < sums.size(); i += 2) {
      const Value filter = first_filter_ + Accumulator::row(i);
      const Value channel = first_channel_ + Accumulator::column(i % kTapRegisters);
      const Value exists =
          (filter < inputs_.scalar("filters")) & (channel < inputs_.scalar("channels"));
      part.store({filter, i / kTapRegisters, tap_column, channel}, libs::get_vector(sums, i, 2),
                 {.when = exists, .aligned = true});
    }
  }

  const BoxGradientConfig& config_;
  const libs::Inputs& inputs_;
  const int consumers_ = config_.tap_columns * 4;
  const int stages_ = config_.stages(target());
  const SharedTile image_{inputs_.tensor_map("image").layout(), stages_};
  const SharedTile x_ = SharedTile({image_.layout().dtype, config_.line_rows,
                                    config_.input_rows() / config_.line_rows* kGradientSide},
                                   (stages_ * config_.tap_columns));
  /// The part, the group, and the tile of filters and of channels.
  const libs::Coordinates place_ = libs::unravel(inputs_, "tiles", block_index());
  const Value first_filter_ = place_[2] * kGradientSide;
  const Value first_channel_ = place_[3] * kGradientSide;
  const Value begin_ = place_[0] * inputs_.scalar("part_boxes");
  const Value end_ = min(begin_ + inputs_.scalar("part_boxes"), inputs_.scalar("box_count"));
  libs::Pipeline ring_{stages_, consumers_, 1};
};

struct BoxGradientPlan {
  BoxGradientConfig config{};
  BoxCut cut{};
  std::int64_t part_boxes = 0;
  double cost = INFINITY;
};

BoxGradientPlan plan_box_gradient(int pixels, const Target& target, const ConvProblem& problem) {
  const View& image = problem.image;
  const std::int64_t tiles = problem.groups() * ceil_div(problem.filters(), kGradientSide) *
                             ceil_div(problem.x.size(-1), kGradientSide);
  BoxGradientPlan best;
  for_each_cut(pixels, [&](const BoxCut& cut) {
    // A pixel past the edge has no gradient, but its zero could meet an infinite input.
    if (image.size(2) % cut.lines != 0 || image.size(3) % cut.columns != 0) return;
    const BoxGradientConfig config{pixels, cut.line_rows(),
                                   static_cast<int>(problem.weights.size(2)),
                                   static_cast<int>(problem.weights.size(3))};
    const std::int64_t boxes = cut.count(image);
    if (config.stages(target) < 3 || boxes >= 1 << 30) return;
    const std::int64_t part_boxes =
        std::min(ceil_div(boxes, std::max<std::int64_t>(target.processors / tiles, 1)),
                 kMostPartPixels / pixels);
    // Fitted to an H200.
    const int taps = config.tap_lines * config.tap_columns;
    const double step = std::max(2.0 * pixels * taps, config.stage_bytes() / kFetchedBytes) + 40;
    const std::int64_t parts = ceil_div(boxes, part_boxes);
    const double ends = 2000 + taps * (parts > 1 ? 1700 : 900);
    const double cost = static_cast<double>(ceil_div(tiles * parts, target.processors)) *
                        (static_cast<double>(part_boxes) * step + ends);
    if (cost < best.cost) best = {config, cut, part_boxes, cost};
  });
  return best;
}

}  // namespace

std::string BoxGradientTiling::name() const { return fmt::format("boxes_of_{}", pixels); }

double BoxGradientTiling::cost(const Target& target, const ConvProblem& problem) const {
  if (!problem.sums_pixels || problem.dilation[0] != 1 ||
      std::max(problem.weights.size(2), problem.weights.size(3)) > kMostGradientTaps)
    return INFINITY;
  return plan_box_gradient(pixels, target, problem).cost;
}

void BoxGradientTiling::run(const Stream& stream, const ConvProblem& problem) const {
  static libs::Family<BoxGradientConfig> family(
      "conv_box_gradient", [](const BoxGradientConfig& config, const libs::Inputs& inputs) {
        BoxGradient(config, inputs).trace();
      });
  const auto [config, cut, part_boxes, cost] =
      plan_box_gradient(pixels, stream.device().target(), problem);
  const View& x = problem.x;
  const std::int64_t boxes = cut.count(problem.image);
  const Shape tiles{ceil_div(boxes, part_boxes), problem.groups(),
                    ceil_div(problem.filters(), kGradientSide),
                    ceil_div(x.size(-1), kGradientSide)};
  const bool in_place = tiles[0] == 1 && libs::has_whole_vectors(problem.weights);
  const View parts = in_place ? libs::with_axis(problem.weights, 0)
                              : libs::scratch(stream, DType::f32,
                                              {tiles[0], tiles[1], problem.filters(),
                                               config.tap_lines, config.tap_columns, x.size(-1)});
  libs::Arguments arguments;
  arguments.tensor_map("x", cut.tiles(x, kGradientSide, config.tap_lines - 1));
  arguments.tensor_map("image", cut.tiles(with_whole_rows(stream, problem.image), kGradientSide));
  arguments.out("parts", parts).count("filters", problem.filters()).count("channels", x.size(-1));
  arguments.count("part_boxes", part_boxes).count("box_count", boxes);
  problem.bind_geometry(arguments);
  cut.bind(arguments, problem.image);
  libs::bind_shape(arguments, "tiles", tiles);
  family.launch(
      stream, config,
      {.block = config.tap_columns * libs::kWarpgroupThreads + libs::kWarp, .resident_blocks = 1},
      {.blocks = element_count(tiles)}, arguments);
  if (!in_place) add_parts(stream, problem, parts);
}

}  // namespace heddle::dnn
