// Hopper's forward pass. Each step starts the next tile's scores together with the last tile's
// weighted values. The warpgroups run apart, so one's softmax falls during another's products;
// making them take turns gained nothing.
#include "libs/dnn/flash/hopper.h"

namespace heddle::dnn::flash {

using namespace kernel;

namespace {

class Forward {
 public:
  Forward(const HopperConfig& config, const libs::Inputs& inputs)
      : config_(config), block_(config, inputs) {}

  void trace() {
    block_.trace([&](const Task& task, const auto& steps,
                     const auto& fetch_rows) { produce(task, steps, fetch_rows); },
                 [&](const Task& task, const auto& steps) { consume(task, steps); });
  }

 private:
  /// In the order of use, so the keys run a step ahead of the values.
  void produce(const Task& task, const HopperBlock::Steps& steps,
               const std::function<void()>& fetch_rows) {
    const Value head = block_.scores().column_head(task, 0);
    const auto fetch = [&](std::string_view name, const SharedTile& tiles, libs::Pipeline& ring,
                           const Value& step) {
      const MBarrier full = ring.acquire(tiles.layout().bytes());
      block_.fetch(name, tiles.stage(ring.stage()), task.batch, head, column_at(steps, step), full);
      ring.advance();
    };
    fetch("y", keys_, key_ring_, 0);
    fetch_rows();
    for (const Value step : range(1, steps.count).unroll(1)) {
      fetch("y", keys_, key_ring_, step);
      fetch("y2", values_, value_ring_, step - 1);
    }
    fetch("y2", values_, value_ring_, steps.count - 1);
  }

  /// From the last, where a causal mask cuts, so that no later step of a task has one.
  Value column_at(const HopperBlock::Steps& steps, const Value& step) const {
    return steps.first_column + (steps.count - 1 - step) * config_.tiling.columns;
  }

  void start_values(const Accumulator& sums, const std::vector<Variable>& weights) const {
    value_ring_.wait_until_full();
    sums.fence();
    sums.wgmma({weights.begin(), weights.end()}, values_.stage(value_ring_.stage()), true, true);
    Accumulator::commit();
  }

  static void release(libs::Pipeline& ring) {
    ring.release();
    ring.advance();
  }

  void consume(const Task& task, const HopperBlock::Steps& steps) {
    const Scores& about = block_.scores();
    const DType dtype = keys_.layout().dtype;
    const Value row = block_.first_row_of_subgroup(task);
    const Span whole = about.seen_by_all(row);
    const Accumulator scores(config_.tiling.columns);
    const Accumulator sums(values_.layout().columns);
    RunningSoftmax softmax(about.exponent());
    const auto start_scores = [&] {
      key_ring_.wait_until_full();
      block_.start_scores(scores, "x", keys_.stage(key_ring_.stage()));
    };
    const auto weigh = [&](const Value& step) {
      release(key_ring_);
      about.adjust(scores, task, 0, row, column_at(steps, step), whole);
      return softmax.step(scores);
    };

    start_scores();
    scores.wait(0);
    weigh(0);
    const std::vector<Value> first = as_operands(scores, dtype);
    std::vector<Variable> weights(first.begin(), first.end());
    for (const Value step : range(1, steps.count).unroll(1)) {
      start_scores();
      start_values(sums, weights);
      scores.wait(1);
      const RowPair factors = weigh(step);
      sums.wait(0);
      release(value_ring_);
      for (int i = 0; const Value& operand : as_operands(scores, dtype)) weights[i++] = operand;
      scale_rows(sums, factors);
    }
    block_.release_rows();
    start_values(sums, weights);
    const RunningSoftmax::Result result = softmax.finish(about.sink(task));
    about.store_log_totals(task, row, result.log_total);
    sums.wait(0);
    release(value_ring_);
    block_.store("out2", task, sums.size(), [&](int index) { return result.apply(sums, index); });
  }

  const HopperConfig& config_;
  HopperBlock block_;
  const SharedTile keys_ = block_.make_stages("y", config_.column_stages);
  const SharedTile values_ = block_.make_stages("y2", config_.column_stages);
  libs::Pipeline key_ring_{config_.column_stages, config_.tiling.consumers(), 1};
  libs::Pipeline value_ring_{config_.column_stages, config_.tiling.consumers(), 1};
};

// The default is the first that fits.
constexpr auto kForwardTilings =
    std::to_array<HopperTiling>({{3, 128}, {2, 128}, {2, 96}, {2, 64}, {2, 192}});

std::optional<HopperConfig> configure_forward(const Target& target, const Pass& pass,
                                              const HopperTiling& tiling) {
  if (tiling.warpgroups == 3 && pass.rows() <= 128) return std::nullopt;
  // The sums, the scores and the weights, and a mask's values.
  return fit_stages(
      target, pass, tiling,
      padded_size(pass.value_size()) / 2 + tiling.columns * (pass.mask.defined() ? 5 : 3) / 4);
}

using ForwardTilings = Choices<kForwardTilings, configure_forward>;

void run_forward(const Stream& stream, const Pass& pass, std::size_t candidate) {
  static libs::Family<HopperConfig> family(
      "attention_hopper", [](const HopperConfig& config, const libs::Inputs& inputs) {
        Forward(config, inputs).trace();
      });
  libs::Arguments arguments;
  launch_hopper(family, stream, pass,
                ForwardTilings::plan(stream.device().target(), pass, candidate).value(), arguments);
}

}  // namespace

const PassSchedule kHopperForward{"attention_hopper", ForwardTilings::list, ForwardTilings::offers,
                                  run_forward};

}  // namespace heddle::dnn::flash
