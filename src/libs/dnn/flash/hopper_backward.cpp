// Hopper's backward passes.
#include <algorithm>

#include "libs/dnn/flash/hopper.h"
#include "libs/knob.h"

namespace heddle::dnn::flash {

using namespace kernel;
using libs::Staging;

namespace {

// For the columns' sums. The consumers' turns take the barriers before it.
constexpr int kExchangeBarrier = 4;
// With two tiles of dS in turn, a step needs one barrier.
constexpr int kExchangeStages = 2;
// A warpgroup's share of a step's dQ is 64 by 64: two pieces of f32.
constexpr int kSumColumns = 64;
constexpr int kSumBuffers = 2;

class Backward {
 public:
  Backward(const HopperConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs), block_(config, inputs) {
    if (by_keys_) statistics_.emplace(block_.make_stages("statistics_tiles", config.column_stages));
    if (!inputs.has("column_sums")) return;
    exchange_.emplace(TileLayout{dtype_, tiling_.rows(), tiling_.columns}, kExchangeStages);
    sum_staging_.emplace(DType::f32, tiling_.consumers(), kSumBuffers);
  }

  void trace() {
    block_.trace([&](const Task& task, const auto& steps,
                     const auto& fetch_rows) { produce(task, steps, fetch_rows); },
                 [&](const Task& task, const auto& steps) { consume(task, steps); });
  }

 private:
  void for_each_step(const HopperBlock::Steps& steps,
                     const std::function<void(const Value& met, const Value& column)>& body) const {
    const Value end = steps.first_column + steps.count * tiling_.columns;
    for (const Value met : range(about_.heads_met()).unroll(1)) {
      for (const Value column : range(steps.first_column, end, tiling_.columns).unroll(1))
        body(met, column);
    }
  }

  void produce(const Task& task, const HopperBlock::Steps& steps,
               const std::function<void()>& fetch_rows) {
    for_each_step(steps, [&](const Value& met, const Value& column) {
      const Value head = about_.column_head(task, met);
      const MBarrier full =
          ring_.acquire(y_.layout().bytes() + (by_keys_ ? statistics_->layout().bytes() : 0));
      block_.fetch("y", y_.stage(ring_.stage()), task.batch, head, column, full);
      if (by_keys_) {
        inputs_.tensor_map("statistics_tiles")
            .load(statistics_->stage(ring_.stage()), {task.batch, head, 0, column}, full);
      }
      ring_.advance();
      const MBarrier second = second_ring_.acquire(y2_.layout().bytes());
      block_.fetch("y2", y2_.stage(second_ring_.stage()), task.batch, head, column, second);
      second_ring_.advance();
      // The last task may still use its rows, while these columns are already on their way.
      if_((met == 0) & (column == steps.first_column), fetch_rows);
    });
  }

  /// One kind of `row_statistics` for two registers. `own` has those of a thread's rows of queries.
  Value statistic(int kind, int index, const std::vector<Value>& own) const {
    if (!by_keys_) return own[2 * kind + row_of(index)];
    const SharedTile tile = statistics_->stage(ring_.stage());
    return tile.memory().load(tile.index(kind, Accumulator::column(index)), 2, {.aligned = true});
  }

  /// Calls `update` with each pair of registers and their statistic, which two rows may share.
  void for_each_pair(int registers, int kind, const std::vector<Value>& own,
                     const std::function<void(int, const Value&)>& update) const {
    for (int index = 0; index < registers; index += 4) {
      const Value upper = statistic(kind, index, own);
      update(index, upper);
      update(index + 2, by_keys_ ? upper : statistic(kind, index + 2, own));
    }
  }

  /// The columns' gradient needs dS of both warpgroups, which exchange it through shared memory.
  void share(const std::vector<Value>& slopes) const {
    const SharedTile own =
        exchange_->stage(exchange_stage_).rows(subgroup_index() * libs::kWarpRows, libs::kWarpRows);
    for (int i = 0; i < std::ssize(slopes); ++i)
      store_matrices(own.memory(), own.index(lane_index() & 15, 16 * i + (lane_index() >> 4) * 8),
                     slopes[i]);
    fence_async();
  }

  /// Each warpgroup takes half of the head, or with a narrow head half of the columns.
  bool splits_head() const { return tiling_.columns == kSumColumns; }
  Value half_start(bool of_head) const {
    return (subgroup_index() >> 2) * (of_head == splits_head() ? kSumColumns : 0);
  }

  void start_column_sums(const Accumulator& sums) {
    named_barrier(kExchangeBarrier, tiling_.consumers() * libs::kWarp);
    sums.fence();
    sums.wgmma(exchange_->stage(exchange_stage_).columns(half_start(false), 64),
               block_.all_rows().columns(half_start(true), kSumColumns), false, {true, true});
    Accumulator::commit();
    exchange_stage_ ^= 1;
  }

  void add_column_sums(const Accumulator& sums, const Task& task, const Value& met,
                       const Value& column) const {
    const Value row = column + half_start(false) + (subgroup_index() & 3) * libs::kWarpRows;
    sum_staging_->write(
        kSumColumns, [&](int index) { return libs::get_vector(sums, index, 2); },
        [&](const SharedTile& piece, int offset) {
          Staging::copy([&] {
            inputs_.tensor_map("column_sums")
                .add(piece,
                     {task.batch, about_.column_head(task, met), row, half_start(true) + offset});
          });
        });
  }

  static void start(const Accumulator& sums, const std::vector<Value>& left,
                    const SharedTile& right) {
    sums.fence();
    sums.wgmma(left, right, true, true);
    Accumulator::commit();
  }

  void start_scores(const Accumulator& sums, std::string_view rows,
                    const SharedTile& columns) const {
    sums.fence();
    sums.wgmma(block_.own_rows(rows), columns, false);
    Accumulator::commit();
  }

  void consume(const Task& task, const HopperBlock::Steps& steps) {
    const Value row = block_.first_row_of_subgroup(task);
    const Visible visible = about_.visible(row);
    const Exponent exponent = about_.exponent();
    std::vector<Value> own;
    for (int i = 0; i < 4 && !by_keys_; ++i)
      own.push_back(about_.statistic(i / 2, task, 0, row + libs::fragment_row(i % 2 * 2)));
    std::optional<Accumulator> first;
    std::optional<Accumulator> second;
    if (inputs_.has("out")) first.emplace(y_.layout().columns);
    if (inputs_.has("out2")) second.emplace(y2_.layout().columns);

    for_each_step(steps, [&](const Value& met, const Value& column) {
      const SharedTile y = y_.stage(ring_.stage());
      const SharedTile y2 = y2_.stage(second_ring_.stage());
      const Accumulator weights(tiling_.columns);
      const Accumulator slopes(first ? tiling_.columns : 8);
      ring_.wait_until_full();
      block_.begin_turn();
      start_scores(weights, "x", y);
      second_ring_.wait_until_full();
      if (first) start_scores(slopes, "x2", y2);
      block_.end_turn();
      weights.wait(first ? 1 : 0);
      about_.adjust(weights, task, met, row, column, visible);
      for_each_pair(weights.size(), 0, own, [&](int index, const Value& offset) {
        libs::set_vector(weights, index,
                         exponent.power(libs::get_vector(weights, index, 2), offset));
      });
      const bool early = second && ((config_.variant & 1) != 0 || !first);
      if (early) start(*second, as_operands(weights, dtype_), y2);
      if (first) {
        if ((config_.variant & 4) == 0) second_ring_.wait_until_full();
        slopes.wait(early ? 1 : 0);
        for_each_pair(slopes.size(), 1, own, [&](int index, const Value& mean) {
          libs::set_vector(
              slopes, index,
              libs::get_vector(weights, index, 2) * (libs::get_vector(slopes, index, 2) - mean));
        });
        const std::vector<Value> operands = as_operands(slopes, dtype_);
        const std::vector<Value> probabilities = as_operands(weights, dtype_);
        if (exchange_) share(operands);
        if ((config_.variant & 2) != 0) block_.begin_turn();
        if (second && !early) start(*second, probabilities, y2);
        if (exchange_) {
          const Accumulator sums(kSumColumns);
          start_column_sums(sums);
          start(*first, operands, y);
          sums.wait(1);
          second_ring_.release();
          add_column_sums(sums, task, met, column);
        } else {
          start(*first, operands, y);
        }
        if ((config_.variant & 2) != 0) block_.end_turn();
        first->wait(0);
      }
      if (second) second->wait(0);
      if (!exchange_) second_ring_.release();
      second_ring_.advance();
      subgroup_barrier();
      ring_.release();
      ring_.advance();
    });
    block_.release_rows();
    if (second)
      block_.store("out2", task, second->size(),
                   [&](int i) { return libs::get_vector(*second, i, 2); });
    if (!first) return;
    block_.store("out", task, first->size(),
                 [&](int i) { return libs::get_vector(*first, i, 2) * inputs_.scalar("scale"); });
  }

  const HopperConfig& config_;
  const libs::Inputs& inputs_;
  const HopperTiling& tiling_ = config_.tiling;
  HopperBlock block_;
  const Scores& about_ = block_.scores();
  const bool by_keys_ = about_.role() == Role::keys;
  const SharedTile y_ = block_.make_stages("y", config_.column_stages);
  const SharedTile y2_ = block_.make_stages("y2", config_.column_stages);
  const DType dtype_ = y_.layout().dtype;
  std::optional<SharedTile> statistics_;
  std::optional<SharedTile> exchange_;
  std::optional<Staging> sum_staging_;
  Variable exchange_stage_ = 0;
  libs::Pipeline ring_{config_.column_stages, tiling_.consumers(), 1};
  libs::Pipeline second_ring_{config_.column_stages, tiling_.consumers(), 1};
};

constexpr int kRevision = 1;
// The default is the first that fits.
constexpr auto kTilings = std::to_array<HopperTiling>({{2, 128, false},
                                                       {2, 64, false},
                                                       {2, 32, false},
                                                       {2, 128},
                                                       {2, 64},
                                                       {3, 64, false},
                                                       {3, 64},
                                                       {2, 80, false},
                                                       {2, 96, false}});

std::optional<HopperConfig> configure(const Target& target, const Pass& pass,
                                      const HopperTiling& tiling) {
  const int head = padded_size(pass.head_size());
  const int sums =
      (pass.out.defined() ? head : 0) + (pass.out2.defined() ? padded_size(pass.value_size()) : 0);
  const int registers = sums / 2 + tiling.columns + (pass.mask.defined() ? 48 : 32);
  if (registers > (tiling.warpgroups == 3 ? 160 : 240)) return std::nullopt;
  if (!pass.column_sums.defined()) return fit_stages(target, pass, tiling, 0);
  if (tiling.warpgroups != 2 || tiling.columns * head != 2 * 64 * kSumColumns) return std::nullopt;
  return fit_stages(target, pass, tiling,
                    kExchangeStages * 2 * tiling.rows() * tiling.columns +
                        Staging::bytes(tiling.consumers(), kSumBuffers));
}

std::optional<HopperConfig> plan(const Target& target, const Pass& pass, std::size_t candidate) {
  candidate = libs::knob(pass.role == Role::keys ? "K_KEYS" : "K_QUERIES", candidate);
  if (candidate > 0) return configure(target, pass, kTilings.at(candidate - 1));
  for (const HopperTiling& tiling : kTilings) {
    if (const auto config = configure(target, pass, tiling)) return config;
  }
  return std::nullopt;
}

std::vector<autotune::Candidate> list_tilings() {
  std::vector<autotune::Candidate> list{{"default", kRevision}};
  for (const HopperTiling& tiling : kTilings) list.push_back({tiling.name(), kRevision});
  return list;
}

bool offers_tiling(const Target& target, const Pass& pass, std::size_t candidate) {
  const std::optional<HopperConfig> config = plan(target, pass, candidate);
  return config && config != plan(target, pass, 0);
}

void run_backward(const Stream& stream, const Pass& pass, std::size_t candidate) {
  static libs::Family<HopperConfig> family(
      "attention_hopper_backward", [](const HopperConfig& config, const libs::Inputs& inputs) {
        Backward(config, inputs).trace();
      });
  const HopperConfig config = plan(stream.device().target(), pass, candidate).value();
  libs::Arguments arguments;
  if (pass.role == Role::keys)
    arguments.tensor_map("statistics_tiles",
                         {pass.statistics, {DType::f32, 2, config.tiling.columns, 0}});
  if (pass.column_sums.defined())
    arguments.tensor_map("column_sums", {pass.column_sums, Staging::layout(DType::f32)}, true);
  launch_hopper(family, stream, pass, config, arguments);
}

}  // namespace

const PassSchedule kHopperBackward{"attention_hopper_backward", list_tilings, offers_tiling,
                                   run_backward};

}  // namespace heddle::dnn::flash
