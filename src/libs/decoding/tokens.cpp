// The kernels that go token by token.
#include <limits>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/checks.h"
#include "libs/decoding/decoding.h"

namespace heddle::libs {

using namespace kernel;

namespace {

void trace_resolve(const NoConfig& /*config*/, const Inputs& inputs) {
  Cells::each(inputs, [&](const Value& /*row*/, const Value& i) {
    const Value id = inputs.array("ids").load({i});
    const Value chosen = inputs.array("chosen").load({-1 - id}, 1, {.when = id < 0});
    inputs.array("tokens").store({i}, select(id < 0, chosen, id));
  });
}

Value penalised(const Inputs& inputs, const Value& row, const Value& token, const Value& logit) {
  const Value entry = inputs.array("entries").load({row});
  const Access used{.when = entry >= 0};
  const Value count = inputs.array("counts").load({entry, token}, 1, used);
  const Value biased = logit + inputs.array("biases").load({entry, token}, 1, used);
  const Value factor = select(count > 0, inputs.array("repetition").load({row}), 1);
  const Value times = cast(count >> 1, DType::f32);
  const Value loss = inputs.array("presence").load({row}) * min(times, 1) +
                     inputs.array("frequency").load({row}) * times;
  return select(biased < 0, biased * factor, biased / factor) - loss;
}

void trace_adjust(const NoConfig& /*config*/, const Inputs& inputs) {
  Cells::each(inputs, [&](const Value& row, const Value& token) {
    Variable logit = inputs.array("logits").load({row, token});
    if (inputs.has("counts")) logit = penalised(inputs, row, token, logit);
    if (inputs.has("bits")) {
      const Value entry = inputs.array("masks").load({row});
      const Value word = inputs.array("bits").load({entry, token >> 5}, 1, {.when = entry >= 0});
      const Value barred = (entry >= 0) & (((word >> cast(token & 31, DType::i32)) & 1) == 0);
      logit = select(barred, -std::numeric_limits<float>::infinity(), logit);
    }
    inputs.array("logits").store({row, token}, logit);
  });
}

void trace_count(const NoConfig& /*config*/, const Inputs& inputs) {
  Cells::each(inputs, [&](const Value& /*row*/, const Value& i) {
    const Value entry = inputs.array("entries").load({i});
    const Value token = inputs.array("chosen").load({i});
    const Access used{.when = (entry >= 0) & (token >= 0)};
    const Array counts = inputs.array("counts");
    counts.store({entry, token}, counts.load({entry, token}, 1, used) + 2, used);
  });
}

}  // namespace

void resolve_tokens(const Stream& stream, const View& tokens, const View& ids, const View& chosen) {
  static Family<> family("resolve_tokens", trace_resolve);
  const Checks check("resolve_tokens", stream);
  check.array("the ids", ids, {kAny}, {DType::i32});
  check.array("the tokens", tokens, ids.shape(), {DType::i32});
  check.array("the chosen tokens", chosen, {kAny}, {DType::i32});
  Arguments arguments;
  arguments.out("tokens", tokens).in("ids", ids).in("chosen", chosen);
  const LaunchOptions size = Cells::bind(arguments, 1, ids.size(0));
  family.launch(stream, {}, {}, size, arguments);
}

void adjust_logits(const Stream& stream, const View& logits, const Penalties& penalties,
                   const TokenMasks& masks) {
  static Family<> family("adjust_logits", trace_adjust);
  const Checks check("adjust_logits", stream);
  check.array("the logits", logits, {kAny, kAny}, {DType::f32});
  const Shape rows{logits.size(0)};
  Arguments arguments;
  arguments.out("logits", logits);
  if (penalties.counts.defined()) {
    check.array("the penalties' entries", penalties.entries, rows, {DType::i32});
    check.array("the counts", penalties.counts, {kAny, logits.size(1)}, {DType::i32});
    check.array("the biases", penalties.biases, penalties.counts.shape(), {DType::f32});
    for (const View* factor : {&penalties.repetition, &penalties.presence, &penalties.frequency})
      check.array("a penalty", *factor, rows, {DType::f32});
    arguments.in("entries", penalties.entries).in("counts", penalties.counts);
    arguments.in("biases", penalties.biases).in("repetition", penalties.repetition);
    arguments.in("presence", penalties.presence).in("frequency", penalties.frequency);
  }
  if (masks.bits.defined()) {
    check.array("the masks' entries", masks.entries, rows, {DType::i32});
    check.array("the masks", masks.bits, {kAny, ceil_div(logits.size(1), 32)}, {DType::i32});
    arguments.in("masks", masks.entries).in("bits", masks.bits);
  }
  const LaunchOptions size = Cells::bind(arguments, logits.size(0), logits.size(1));
  family.launch(stream, {}, {}, size, arguments);
}

void count_tokens(const Stream& stream, const Penalties& penalties, const View& chosen) {
  static Family<> family("count_tokens", trace_count);
  const Checks check("count_tokens", stream);
  check.array("the chosen tokens", chosen, {kAny}, {DType::i32});
  check.array("the penalties' entries", penalties.entries, chosen.shape(), {DType::i32});
  check.array("the counts", penalties.counts, {kAny, kAny}, {DType::i32});
  Arguments arguments;
  arguments.out("counts", penalties.counts).in("entries", penalties.entries).in("chosen", chosen);
  const LaunchOptions size = Cells::bind(arguments, 1, chosen.size(0));
  family.launch(stream, {}, {}, size, arguments);
}

}  // namespace heddle::libs
