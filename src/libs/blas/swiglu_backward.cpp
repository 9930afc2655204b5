// A warpgroup walks down a strip of columns in square tiles. It turns each into gradients where it
// lies in shared memory, and multiplies those by the thin matrices while they are copied out. The
// sums down the columns stay in its registers; those along the rows are stored for each strip.
#include "libs/blas/swiglu_backward.h"

#include <algorithm>
#include <array>

#include "base/math.h"
#include "libs/blas/problem.h"
#include "libs/fragments.h"
#include "libs/pack.h"
#include "libs/pipeline.h"
#include "libs/schedule.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kSide = 64;
constexpr int kWalkers = 2;
constexpr int kMostTileStages = 3;
// The registers that a thread has for its sums.
constexpr int kSumRegisters = 192;
// Narrower strips would store more sums than the other kernels of this work would read.
constexpr int kNarrowestStrip = 2;
constexpr int kWidestStrip = 4;

// The left half, the right one, and the gradient of `h`, whose place `h` takes.
constexpr std::array<std::string_view, 3> kWideTiles{"left", "right", "h_gradient"};
constexpr std::array<std::string_view, 2> kGradientTiles{"left_gradient", "right_gradient"};
constexpr std::array<std::string_view, 2> kUpTiles{"left_up", "right_up"};
constexpr std::array<std::string_view, 3> kColumnSums{"left_sums", "right_sums", "h_sums"};

struct SwigluConfig {
  int rank;
  int next_rank;
  int tiles;  ///< Across a strip.
  int stages;

  friend bool operator==(const SwigluConfig&, const SwigluConfig&) = default;
};

std::optional<SwigluConfig> configure_strips(const Target& target, std::int64_t rank,
                                             std::int64_t next_rank) {
  const std::int64_t first = round_up(rank, 8);
  const std::int64_t next = round_up(next_rank, 8);
  const std::int64_t tiles =
      std::min<std::int64_t>((kSumRegisters - first / 2) / (first + next / 2), kWidestStrip);
  if (tiles < kNarrowestStrip) return std::nullopt;
  constexpr int kRowBytes = 2 * kSide;
  constexpr int kBarrierBytes = 2048;
  const std::int64_t room = target.shared_bytes - kBarrierBytes - 2 * tiles * first * kRowBytes;
  const std::int64_t stages = room / (kWalkers * (3 * kSide + first + next) * kRowBytes);
  if (stages < 2) return std::nullopt;
  return SwigluConfig{static_cast<int>(first), static_cast<int>(next), static_cast<int>(tiles),
                      static_cast<int>(std::min<std::int64_t>(stages, kMostTileStages))};
}

class StripWalk {
 public:
  StripWalk(const SwigluConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void trace() {
    if_(thread_index() == 0, [&] {
      for (int i = 0; i <= up_barrier(); ++i) full_[i].init(1);
      fence_async();
    });
    barrier();
    release_next();
    await_previous();
    if_(thread_index() == 0, [&] { fetch_up(); });
    if_(leads_, [&] {
      for (int item = 0; item < config_.stages - 1; ++item) fetch(item, item);
    });
    std::vector<Accumulator> columns;
    columns.reserve(3 * config_.tiles);
    for (int i = 0; i < 3 * config_.tiles; ++i)
      columns.emplace_back(i % 3 == 2 ? config_.next_rank : config_.rank);
    full_[up_barrier()].wait(0);
    for (const Value step : range(steps_).unroll(1)) {
      const Accumulator rows(config_.rank);
      for (int tile = 0; tile < config_.tiles; ++tile)
        take(step, tile, rows, std::span(columns).subspan(3 * tile, 3));
      store_sums("row_sums", block_index(0), first_row(step), inputs_.scalar("rows"), rows);
    }
    for (int i = 0; i < std::ssize(columns); ++i) {
      store_sums(kColumnSums.at(i % 3), share_, first_column(i / 3), inputs_.scalar("columns"),
                 columns[i]);
    }
    if_(leads_, [] { tensor_store_wait(); });
  }

 private:
  /// The stages of all the walkers.
  int slots() const { return kWalkers * config_.stages; }
  int up_barrier() const { return slots(); }
  Value first_row(const Value& step) const { return (step * shares_ + share_) * kSide; }
  Value first_column(const Value& tile) const {
    return (block_index(0) * config_.tiles + tile) * kSide;
  }
  SharedTile make_stages(std::string_view name, int count) const {
    return SharedTile(inputs_.tensor_map(name).layout(), count);
  }
  SharedTile wide(int matrix, const Value& slot) const { return wide_.stage(3 * slot + matrix); }

  void fetch_up() const {
    const MBarrier full = full_[up_barrier()];
    full.arrive_expecting(2 * config_.tiles * up_.layout().bytes());
    for (int i = 0; i < 2 * config_.tiles; ++i)
      inputs_.tensor_map(kUpTiles.at(i % 2)).load(up_.stage(i), {0, first_column(i / 2)}, full);
  }

  /// Items count the tiles of each step in turn.
  void fetch(const Value& item, const Value& stage) const {
    if_(item < steps_ * config_.tiles, [&] {
      const Value slot = walker_ * config_.stages + stage;
      const Value row = first_row(item / config_.tiles);
      const Value column = first_column(item % config_.tiles);
      const MBarrier full = full_[slot];
      full.arrive_expecting(3 * wide_.layout().bytes() + reduced_.layout().bytes() +
                            next_thin_.layout().bytes());
      for (int i = 0; i < 3; ++i)
        inputs_.tensor_map(kWideTiles.at(i)).load(wide(i, slot), {row, column}, full);
      inputs_.tensor_map("reduced").load(reduced_.stage(slot), {0, row}, full);
      inputs_.tensor_map("next_thin").load(next_thin_.stage(slot), {0, row}, full);
    });
  }

  void differentiate(const Value& slot) const {
    constexpr int kLanes = 8;
    const Value thread = thread_index() % libs::kWarpgroupThreads;
    for (int row = 0; row < kSide; row += libs::kWarpgroupThreads * kLanes / kSide) {
      std::vector<Value> places;
      std::vector<Value> given;
      for (int i = 0; i < 3; ++i) {
        places.push_back(wide(i, slot).index(row + thread / kLanes, thread % kLanes * kLanes));
        given.push_back(
            cast(wide_.memory().load(places[i], kLanes, {.aligned = true}), DType::f32));
      }
      const Value sigmoid = fast::reciprocal(1 + exp(-given[0]));
      const Value silu = given[0] * sigmoid;
      const std::array results{given[2] * given[1] * (sigmoid + silu * (1 - sigmoid)),
                               given[2] * silu, silu * given[1]};
      for (int i = 0; i < 3; ++i)
        wide_.memory().store(places[i], cast(results.at(i), wide_.layout().dtype),
                             {.aligned = true});
    }
  }

  void take(const Value& step, int tile, const Accumulator& rows,
            std::span<const Accumulator> columns) {
    const Value slot = walker_ * config_.stages + place_.stage();
    full_[slot].wait(place_.parity());
    differentiate(slot);
    fence_async();
    named_barrier(1 + walker_, libs::kWarpgroupThreads);
    if_(leads_, [&] {
      for (int i = 0; i < 2; ++i) {
        inputs_.tensor_map(kGradientTiles.at(i))
            .store(wide(i, slot), {first_row(step), first_column(tile)});
      }
      tensor_store_commit();
      // Past that barrier, only the last item's copies can still be reading its stage.
      tensor_store_wait(1);
      fetch(step * config_.tiles + (tile + config_.stages - 1), place_.previous_stage());
    });
    rows.fence();
    for (const Accumulator& sums : columns) sums.fence();
    for (int i = 0; i < 2; ++i) rows.wgmma(wide(i, slot), up_.stage(2 * tile + i));
    for (int i = 0; i < 3; ++i)
      columns[i].wgmma(wide(i, slot), (i < 2 ? reduced_ : next_thin_).stage(slot), true,
                       {.a = true});
    Accumulator::commit();
    rows.wait(0);
    for (const Accumulator& sums : columns) sums.wait(0);
    place_.advance();
  }

  void store_sums(std::string_view name, const Value& part, const Value& first, const Value& end,
                  const Accumulator& sums) const {
    for (int i = 0; i < sums.size(); i += 2) {
      const Value row = first + Accumulator::row(i);
      inputs_.array(name).store({part, row, Accumulator::column(i)}, libs::get_vector(sums, i, 2),
                                {.when = row < end, .aligned = true});
    }
  }

  const SwigluConfig& config_;
  const libs::Inputs& inputs_;
  const SharedTile wide_ = make_stages(kWideTiles[0], 3 * slots());
  const SharedTile reduced_ = make_stages("reduced", slots());
  const SharedTile next_thin_ = make_stages("next_thin", slots());
  const SharedTile up_ = make_stages(kUpTiles[0], 2 * config_.tiles);
  /// One for each walker's stages, and then one for `up_`.
  const MBarrier full_{up_barrier() + 1};
  const Value walker_ = subgroup_index() >> 2;
  const Value leads_ = thread_index() % libs::kWarpgroupThreads == 0;
  /// The walkers of a strip take its rows of tiles in turn.
  const Value shares_ = block_count(1) * kWalkers;
  const Value share_ = block_index(1) * kWalkers + walker_;
  const Value steps_ = (inputs_.scalar("row_tiles") - share_ + shares_ - 1) / shares_;
  libs::RingPlace place_{config_.stages};
};

/// `parts` may have further columns.
void add_parts(const Stream& stream, const View& out, const View& parts) {
  run_epilogue(stream, {out, out, out}, parts.narrow(2, 0, out.size(1)));
}

}  // namespace

bool has_swiglu_backward(const Target& target, DType dtype, std::int64_t rows, std::int64_t columns,
                         std::int64_t rank, std::int64_t next_rank) {
  return libs::has_schedule(target, Schedule::hopper) && is_floating(dtype) &&
         size_of(dtype) == 2 && std::min({rows, columns, rank, next_rank}) > 0 &&
         std::max(rows, columns) <= 1 << 29 && columns % 8 == 0 &&
         configure_strips(target, rank, next_rank);
}

void swiglu_backward(const Stream& stream, const SwigluGradients& gradients,
                     const SwigluInputs& inputs) {
  static libs::Family<SwigluConfig> family(
      "swiglu_backward", [](const SwigluConfig& config, const libs::Inputs& bound) {
        StripWalk(config, bound).trace();
      });
  const Target& target = stream.device().target();
  const DType dtype = inputs.halves.dtype();
  const std::int64_t rows = inputs.h_gradient.size(0);
  const std::int64_t columns = inputs.h_gradient.size(1);
  const SwigluConfig config =
      configure_strips(target, inputs.up.size(1), inputs.next_thin.size(1)).value();
  const std::int64_t strips = ceil_div(columns, config.tiles * kSide);
  const std::int64_t row_tiles = ceil_div(rows, kSide);
  const std::int64_t blocks =
      std::clamp<std::int64_t>(target.processors / strips, 1, ceil_div(row_tiles, kWalkers));
  const View row_sums = libs::scratch(stream, DType::f32, {strips, rows, config.rank});
  const View up_sums =
      libs::scratch(stream, DType::f32, {blocks * kWalkers, 2 * columns, config.rank});
  const View h_sums =
      libs::scratch(stream, DType::f32, {blocks * kWalkers, columns, config.next_rank});

  libs::Arguments arguments;
  const auto bind = [&](std::string_view name, const View& view, int height,
                        bool writable = false) {
    arguments.tensor_map(name, {view, {dtype, height, kSide}}, writable);
  };
  const auto turned = [&](const View& thin) {
    return libs::pack(stream, thin.transpose(0, 1), dtype);
  };
  const View up = turned(inputs.up);
  for (int i = 0; i < 2; ++i) {
    bind(kWideTiles.at(i), inputs.halves.narrow(1, i * columns, columns), kSide);
    bind(kGradientTiles.at(i), gradients.halves.narrow(1, i * columns, columns), kSide, true);
    bind(kUpTiles.at(i), up.narrow(1, i * columns, columns), config.rank);
    arguments.out(kColumnSums.at(i), up_sums.narrow(1, i * columns, columns));
  }
  bind(kWideTiles[2], inputs.h_gradient, kSide);
  const View reduced = turned(inputs.reduced);
  const View next_thin = turned(inputs.next_thin);
  bind("reduced", reduced, config.rank);
  bind("next_thin", next_thin, config.next_rank);
  arguments.out(kColumnSums[2], h_sums).out("row_sums", row_sums);
  arguments.count("rows", rows).count("columns", columns).count("row_tiles", row_tiles);
  family.launch(stream, config, {.block = kWalkers * libs::kWarpgroupThreads, .resident_blocks = 1},
                {.blocks = {strips, blocks}}, arguments);
  add_parts(stream, gradients.reduced, row_sums);
  add_parts(stream, gradients.up, up_sums);
  add_parts(stream, gradients.next_down.transpose(0, 1), h_sums);
}

}  // namespace heddle::blas
