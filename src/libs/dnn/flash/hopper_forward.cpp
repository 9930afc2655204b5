// Hopper's forward pass. Each step starts the next tile's scores together with the last tile's
// weighted values, and takes the softmax of the first while the second is still running.
#include <algorithm>

#include "libs/dnn/flash/hopper.h"
#include "libs/knob.h"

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

  void start_scores(const Accumulator& scores) const {
    scores.fence();
    scores.wgmma(block_.own_rows("x"), keys_.stage(key_ring_.stage()), false);
    Accumulator::commit();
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
    const Visible visible = about.visible(row);
    const Accumulator scores(config_.tiling.columns);
    const Accumulator sums(values_.layout().columns);
    RunningSoftmax softmax(about.exponent());

    key_ring_.wait_until_full();
    block_.begin_turn();
    start_scores(scores);
    block_.end_turn();
    scores.wait(0);
    release(key_ring_);
    about.adjust(scores, task, 0, row, column_at(steps, 0), visible);
    softmax.step(scores);
    const std::vector<Value> first = as_operands(scores, dtype);
    std::vector<Variable> weights(first.begin(), first.end());
    const bool late = (config_.variant & 1) != 0;
    std::array<Variable, 2> owed{1.0F, 1.0F};

    for (const Value step : range(1, steps.count).unroll(1)) {
      key_ring_.wait_until_full();
      block_.begin_turn();
      start_scores(scores);
      if (late) scale_rows(sums, {owed[0], owed[1]});
      start_values(sums, weights);
      block_.end_turn();
      scores.wait(1);
      release(key_ring_);
      about.adjust(scores, task, 0, row, column_at(steps, step), visible);
      const RowPair factors = softmax.step(scores);
      if ((config_.variant & 4) == 0) value_ring_.wait_until_full();
      sums.wait(0);
      release(value_ring_);
      for (int i = 0; const Value& operand : as_operands(scores, dtype)) weights[i++] = operand;
      if (late) {
        owed[0] = factors[0];
        owed[1] = factors[1];
      } else if ((config_.variant & 2) != 0) {
        if_(subgroup_any((factors[0] != 1) | (factors[1] != 1)),
            [&] { scale_rows(sums, factors); });
      } else {
        scale_rows(sums, factors);
      }
    }
    block_.release_rows();
    if (late) scale_rows(sums, {owed[0], owed[1]});
    start_values(sums, weights);
    const RunningSoftmax::Result result = softmax.finish(about.sink(task));
    for (int half = 0; half < 2; ++half)
      about.store_log_total(task, row + libs::fragment_row(2 * half), result.log_total.at(half),
                            (lane_index() & 3) == 0);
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

constexpr int kRevision = 1;
// The default is the first that fits.
constexpr auto kTilings = std::to_array<HopperTiling>({{3, 128},
                                                       {2, 128},
                                                       {2, 96},
                                                       {2, 64},
                                                       {2, 128, false},
                                                       {3, 128, false},
                                                       {2, 176},
                                                       {3, 64},
                                                       {2, 192},
                                                       {2, 256}});

std::optional<HopperConfig> configure(const Target& target, const Pass& pass,
                                      const HopperTiling& tiling) {
  // The sums, the scores and the weights, and what else a step keeps.
  const int registers =
      padded_size(pass.value_size()) / 2 + tiling.columns * 3 / 4 + (pass.mask.defined() ? 56 : 32);
  if (registers > (tiling.warpgroups == 3 ? 160 : 240)) return std::nullopt;
  return fit_stages(target, pass, tiling, 0);
}

std::optional<HopperConfig> plan(const Target& target, const Pass& pass, std::size_t candidate) {
  candidate = libs::knob("K_FORWARD", candidate);
  if (candidate > 0) return configure(target, pass, kTilings.at(candidate - 1));
  for (const HopperTiling& tiling : kTilings) {
    if (tiling.warpgroups == 3 && pass.rows() <= 128) continue;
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

void run_forward(const Stream& stream, const Pass& pass, std::size_t candidate) {
  static libs::Family<HopperConfig> family(
      "attention_hopper", [](const HopperConfig& config, const libs::Inputs& inputs) {
        Forward(config, inputs).trace();
      });
  libs::Arguments arguments;
  launch_hopper(family, stream, pass, plan(stream.device().target(), pass, candidate).value(),
                arguments);
}

}  // namespace

const PassSchedule kHopperForward{"attention_hopper", list_tilings, offers_tiling, run_forward};

}  // namespace heddle::dnn::flash
