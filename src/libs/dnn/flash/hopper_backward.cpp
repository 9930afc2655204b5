// Hopper's backward passes. The warpgroups run apart, so one's exponentials fall during the other's
// products.
#include "libs/dnn/flash/hopper.h"

namespace heddle::dnn::flash {

using namespace kernel;

namespace {

class Backward {
 public:
  Backward(const HopperConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs), block_(config, inputs) {}

  void trace() {
    block_.trace([&](const Task& task, const auto& steps,
                     const auto& fetch_rows) { produce(task, steps, fetch_rows); },
                 [&](const Task& task, const auto& steps) { consume(task, steps); });
  }

 private:
  void for_each_step(const HopperBlock::Steps& steps,
                     const std::function<void(const Value& met, const Value& column)>& body) const {
    const int width = config_.tiling.columns;
    const Value end = steps.first_column + steps.count * width;
    for (const Value met : range(about_.heads_met()).unroll(1)) {
      for (const Value column : range(steps.first_column, end, width).unroll(1)) body(met, column);
    }
  }

  void produce(const Task& task, const HopperBlock::Steps& steps,
               const std::function<void()>& fetch_rows) {
    for_each_step(steps, [&](const Value& met, const Value& column) {
      const Value head = about_.column_head(task, met);
      const MBarrier full = ring_.acquire(y_.layout().bytes() + y2_.layout().bytes() +
                                          (statistics_ ? statistics_->layout().bytes() : 0));
      block_.fetch("y", y_.stage(ring_.stage()), task.batch, head, column, full);
      block_.fetch("y2", y2_.stage(ring_.stage()), task.batch, head, column, full);
      if (statistics_) {
        inputs_.tensor_map("statistics_tiles")
            .load(statistics_->stage(ring_.stage()), {task.batch, head, 0, column}, full);
      }
      ring_.advance();
      // The last task may still use its rows, while these columns are already on their way.
      if_((met == 0) & (column == steps.first_column), fetch_rows);
    });
  }

  /// Replaces each pair of registers. `update` is given its index, and one kind of its queries'
  /// `row_statistics`: from `own` where those are the rows.
  void update_pairs(const Registers& registers, int kind, const std::vector<Value>& own,
                    const std::function<Value(int, const Value&)>& update) const {
    for (int index = 0; index < registers.size(); index += 4) {
      std::optional<Value> shared;
      if (statistics_) {
        const SharedTile tile = statistics_->stage(ring_.stage());
        shared.emplace(
            tile.memory().load(tile.index(kind, Accumulator::column(index)), 2, {.aligned = true}));
      }
      for (int row = 0; row < 2; ++row)
        libs::set_vector(registers, index + 2 * row,
                         update(index + 2 * row, shared ? *shared : own[2 * kind + row]));
    }
  }

  static void start_sums(const Accumulator& sums, const std::vector<Value>& left,
                         const SharedTile& right) {
    sums.fence();
    sums.wgmma(left, right, true, true);
    Accumulator::commit();
  }

  void consume(const Task& task, const HopperBlock::Steps& steps) {
    const DType dtype = y_.layout().dtype;
    const Value row = block_.first_row_of_subgroup(task);
    const Exponent exponent = about_.exponent();
    std::vector<Value> own;
    for (int i = 0; i < 4 && !statistics_; ++i)
      own.push_back(about_.statistic(i / 2, task, 0, row + libs::fragment_row(i % 2 * 2)));
    const Span whole = about_.seen_by_all(row);
    std::optional<Accumulator> first;
    std::optional<Accumulator> second;
    if (inputs_.has("out")) first.emplace(y_.layout().columns);
    if (inputs_.has("out2")) second.emplace(y2_.layout().columns);

    for_each_step(steps, [&](const Value& met, const Value& column) {
      const SharedTile y = y_.stage(ring_.stage());
      const SharedTile y2 = y2_.stage(ring_.stage());
      const Accumulator weights(config_.tiling.columns);
      const Accumulator slopes(config_.tiling.columns);
      ring_.wait_until_full();
      block_.start_scores(weights, "x", y);
      if (first) block_.start_scores(slopes, "x2", y2);
      weights.wait(first ? 1 : 0);
      about_.adjust(weights, task, met, row, column, whole);
      update_pairs(weights, 0, own, [&](int index, const Value& offset) {
        return exponent.power(libs::get_vector(weights, index, 2), offset);
      });
      if (first) {
        // This ends at once, but ptxas would move the next wait above the exponentials without it.
        ring_.wait_until_full();
        slopes.wait(0);
        update_pairs(slopes, 1, own, [&](int index, const Value& mean) {
          return libs::get_vector(weights, index, 2) * (libs::get_vector(slopes, index, 2) - mean);
        });
      }
      const std::vector<Value> second_left = as_operands(weights, dtype);
      const std::vector<Value> first_left = first ? as_operands(slopes, dtype) : second_left;
      // In the other order, ptxas starts on the weights early, and runs out of registers.
      if (first) start_sums(*first, first_left, y);
      if (second) start_sums(*second, second_left, y2);
      if (second) second->wait(0);
      if (first) first->wait(0);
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
  HopperBlock block_;
  const Scores& about_ = block_.scores();
  const SharedTile y_ = block_.make_stages("y", config_.column_stages);
  const SharedTile y2_ = block_.make_stages("y2", config_.column_stages);
  const std::optional<SharedTile> statistics_ =
      about_.role() == Role::keys
          ? std::optional(block_.make_stages("statistics_tiles", config_.column_stages))
          : std::nullopt;
  libs::Pipeline ring_{config_.column_stages, config_.tiling.consumers(), 1};
};

// The default is the first that fits.
constexpr auto kBackwardTilings =
    std::to_array<HopperTiling>({{2, 128}, {2, 96}, {2, 64}, {2, 32}});

std::optional<HopperConfig> configure_backward(const Target& target, const Pass& pass,
                                               const HopperTiling& tiling) {
  const int sums = (pass.out.defined() ? padded_size(pass.head_size()) : 0) +
                   (pass.out2.defined() ? padded_size(pass.value_size()) : 0);
  // A mask's values, and the columns' statistics, are loaded well before their use.
  const int loaded = (pass.mask.defined() ? tiling.columns * 3 / 4 : 0) +
                     (pass.role == Role::keys ? tiling.columns / 4 : 0);
  return fit_stages(target, pass, tiling, sums / 2 + tiling.columns + loaded);
}

using BackwardTilings = Choices<kBackwardTilings, configure_backward>;

void run_backward(const Stream& stream, const Pass& pass, std::size_t candidate) {
  static libs::Family<HopperConfig> family(
      "attention_hopper_backward", [](const HopperConfig& config, const libs::Inputs& inputs) {
        Backward(config, inputs).trace();
      });
  const HopperConfig config =
      BackwardTilings::plan(stream.device().target(), pass, candidate).value();
  libs::Arguments arguments;
  if (pass.role == Role::keys)
    arguments.tensor_map("statistics_tiles",
                         {pass.statistics, {DType::f32, 2, config.tiling.columns, 0}});
  launch_hopper(family, stream, pass, config, arguments);
}

}  // namespace

const PassSchedule kHopperBackward{"attention_hopper_backward", BackwardTilings::list,
                                   BackwardTilings::offers, run_backward};

}  // namespace heddle::dnn::flash
