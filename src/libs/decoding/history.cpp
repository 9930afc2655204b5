// A short causal convolution over packed sequences, which go on from earlier steps.
#include "base/fail.h"
#include "libs/blocks.h"
#include "libs/checks.h"
#include "libs/decoding/decoding.h"

namespace heddle::libs {

using namespace kernel;

namespace {

struct HistoryConfig {
  int taps;
  int lanes;
  friend bool operator==(const HistoryConfig&, const HistoryConfig&) = default;
};

/// The thread of a sequence's first token does all that reads the history, and then replaces it.
void trace_history(const HistoryConfig& config, const Inputs& inputs) {
  Cells::each(inputs, [&](const Value& row, const Value& cell) {
    const Value channel = cell * config.lanes;
    const int kept = config.taps - 1;
    const Array history = inputs.array("history");
    const Value sequence = inputs.array("sequences").load({row});
    const Value begin = inputs.array("offsets").load({sequence});
    const Value end = inputs.array("offsets").load({sequence + 1});
    const auto x = [&](const Value& at) {
      return inputs.array("x").load_f32({at, channel}, config.lanes,
                                        {(at >= begin) & (at < end), true});
    };
    const auto give = [&](const Value& at, const std::function<Value(int tap)>& input) {
      Variable sum = constant({DType::f32, config.lanes}, 0);
      for (int tap = 0; tap <= kept; ++tap)
        sum += inputs.array("weights").load_f32({tap, channel}, config.lanes) * input(tap);
      inputs.array("out").store({at, channel}, sum / (1 + exp(-sum)), {at < end, true});
    };
    if_(row >= begin + kept, [&] { give(row, [&](int tap) { return x(row - kept + tap); }); });
    if_(row == begin, [&] {
      const Value from = inputs.array("from_rows").load({sequence});
      const Value to = inputs.array("to_rows").load({sequence});
      const auto before = [&](const Value& at) {
        const Value old = history.load({from, at - begin + kept, channel}, config.lanes,
                                       {(from >= 0) & (at < begin), true});
        return select(at < begin, old, x(at));
      };
      std::vector<Value> last;
      last.reserve(kept);
      for (int i = 0; i < kept; ++i) last.push_back(before(end - kept + i));
      for (int i = 0; i < kept; ++i)
        give(begin + i, [&](int tap) { return before(begin + (i + tap - kept)); });
      for (int i = 0; i < kept; ++i) history.store({to, i, channel}, last[i], {to >= 0, true});
    });
  });
}

}  // namespace

void convolve_history(const Stream& stream, const View& out, const View& x, const View& weights,
                      const History& history) {
  static Family<HistoryConfig> family("convolve_history", trace_history);
  constexpr std::int64_t kMostTaps = 16;
  const Checks check("convolve_history", stream);
  check.floats("x", x, {kAny, kAny});
  check.floats("the output", out, x.shape());
  check.floats("the weights", weights, {x.size(1), kAny});
  const std::int64_t taps = weights.size(1);
  HEDDLE_REQUIRE(taps >= 2 && taps <= kMostTaps, "convolve_history: {} taps are not from 2 to {}",
                 taps, kMostTaps);
  check.array("the history", history.inputs, {kAny, taps - 1, x.size(1)}, {DType::f32});
  check.array("the sequences", history.sequences, {x.size(0)}, {DType::i32});
  check.array("the offsets", history.offsets, {kAny}, {DType::i32});
  for (const View* rows : {&history.from_rows, &history.to_rows})
    check.array("the rows", *rows, {history.offsets.size(0) - 1}, {DType::i32});
  Arguments arguments;
  arguments.out("out", out)
      .out("history", history.inputs)
      .in("x", x)
      .in("weights", weights.transpose(0, 1));
  arguments.in("sequences", history.sequences).in("offsets", history.offsets);
  arguments.in("from_rows", history.from_rows).in("to_rows", history.to_rows);
  const int lanes = x.size(1) % 4 == 0 ? 4 : 1;
  const LaunchOptions size = Cells::bind(arguments, x.size(0), x.size(1) / lanes);
  family.launch(stream, {static_cast<int>(taps), lanes}, {}, size, arguments);
}

}  // namespace heddle::libs
