// Checks calls of the gated delta rule, and chooses their schedule.
#include <heddle/prim.h>

#include <cmath>

#include "base/fail.h"
#include "libs/blocks.h"
#include "libs/checks.h"
#include "libs/dnn/delta/problem.h"
#include "libs/schedule.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;
using libs::kAny;

namespace delta {
namespace {

constexpr std::int64_t kLargestSide = 256;
constexpr std::int64_t kMostTokens = 1 << 30;

Value offset_at(const libs::Inputs& inputs, const Value& sequence) {
  return clamp(inputs.array("offsets").load({sequence}), 0, inputs.scalar("tokens"));
}

void trace_validation(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  libs::Cells::each(inputs, [&](const Value& /*row*/, const Value& i) {
    const Value begin = inputs.array("offsets").load({i});
    const Value end = inputs.array("offsets").load({i + 1});
    const Value tokens = inputs.scalar("tokens");
    assert_((begin <= end) & ((i > 0) | (begin == 0)) &
                ((i + 1 < inputs.scalar("sequences")) | (end == tokens)),
            "gated_delta: sequence {} goes from {} to {}, but the offsets must rise from 0 to {}",
            i, begin, end, tokens);
    for (const auto& [rows, count] :
         {std::pair{"from_rows", "from_count"}, {"to_rows", "to_count"}}) {
      if (!inputs.has(rows)) continue;
      const Value row = inputs.array(rows).load({i});
      assert_((row >= -1) & (row < inputs.scalar(count)),
              "gated_delta: sequence {} has row {} of {} states", i, row, inputs.scalar(count));
    }
  });
}

void validate(const Stream& stream, const Problem& problem, const Ends& ends) {
  static libs::Family<> family("delta_validate", trace_validation);
  if (!problem.options.validate) return;
  libs::Arguments arguments;
  arguments.in("offsets", problem.options.offsets).count("tokens", problem.tokens());
  ends.bind(arguments.count("sequences", problem.sequences()));
  const LaunchOptions size = libs::Cells::bind(arguments, 1, problem.sequences());
  family.launch(stream, {}, {}, size, arguments);
}

void check_states(const libs::Checks& check, const Problem& problem, std::string_view name,
                  const View& states, const View& rows = {}) {
  if (rows.defined())
    check.array("the rows of the states", rows, {problem.sequences()}, {DType::i32});
  if (!states.defined() && !rows.defined()) return;
  check.array(name, states,
              {rows.defined() ? kAny : problem.sequences(), problem.heads(), problem.key_size(),
               problem.value_size()},
              {DType::f32});
}

/// Gives whether to go by chunks.
bool check_problem(const char* name, const Stream& stream, const Problem& problem,
                   bool is_backward) {
  const auto& [queries, keys, values, log_decays, rates] = problem.inputs;
  const libs::Checks check(name, stream);
  check.floats("the queries", queries, {kAny, kAny, kAny});
  check.floats("the keys", keys, queries.shape());
  check.floats("the values", values, {queries.size(0), kAny, kAny});
  check.floats("the decays", log_decays, {values.size(0), values.size(1)});
  check.floats("the rates", rates, log_decays.shape());
  check.array("the offsets", problem.options.offsets, {kAny}, {DType::i32});
  HEDDLE_REQUIRE(keys.size(1) > 0 && values.size(1) % keys.size(1) == 0,
                 "{}: {} heads of values cannot share {} heads of keys", name, values.size(1),
                 keys.size(1));
  for (const std::int64_t side : {keys.size(2), values.size(2)}) {
    HEDDLE_REQUIRE(side >= 1 && side <= kLargestSide,
                   "{}: a head size must be from 1 to {}, not {}", name, kLargestSide, side);
  }
  HEDDLE_REQUIRE(problem.sequences() >= (problem.tokens() > 0 ? 1 : 0) &&
                     problem.tokens() <= kMostTokens &&
                     problem.slots() * problem.heads() <= 1 << 24,
                 "{}: {} offsets cannot cut {} tokens of {} heads", name, problem.sequences() + 1,
                 problem.tokens(), problem.heads());
  check_states(check, problem, "the initial states", problem.options.initial_states,
               problem.options.initial_rows);

  const Target& target = stream.device().target();
  const Schedule schedule = libs::choose_schedule(
      name, target, problem.options.schedule, [&](Schedule candidate) -> std::string {
        if (candidate == Schedule::hopper) return "has no such kernel";
        return chunks_objection(target, problem, is_backward);
      });
  // In decoding a chunk would hold one token.
  const bool is_long = problem.tokens() - problem.sequences() >= kChunk / 2;
  return schedule == Schedule::general && problem.tokens() > 0 &&
         (is_long || problem.options.schedule == schedule);
}

}  // namespace

void Problem::bind(libs::Arguments& arguments) const {
  arguments.in("log_decays", inputs.log_decays).in("rates", inputs.rates);
  arguments.in("offsets", options.offsets)
      .count("tokens", tokens())
      .count("sequences", sequences());
  arguments.count("heads", heads()).count("group", heads() / inputs.keys.size(1));
  arguments.scalar("scale", DType::f32,
                   options.scale.value_or(1 / std::sqrt(static_cast<float>(key_size()))));
}

void Ends::bind(libs::Arguments& arguments) const {
  arguments.in("from_rows", from_rows).in("to_rows", to_rows).out("to", to);
  // WebGPU refuses one buffer that is bound both to read and to write.
  if (from.defined() && to.defined() && from.buffer().overlaps(to.buffer())) {
    arguments.out("from", from);
  } else {
    arguments.in("from", from);
  }
  if (from.defined()) arguments.count("from_count", from.size(0));
  if (to.defined()) arguments.count("to_count", to.size(0));
}

Stretch::Stretch(const libs::Inputs& inputs, const Value& sequence)
    : sequence(sequence),
      begin(offset_at(inputs, sequence)),
      end(max(begin, offset_at(inputs, sequence + 1))),
      inputs_(inputs) {}

Stretch Stretch::of_slot(const libs::Inputs& inputs, const Value& slot) {
  Variable low = 0;
  Variable high = inputs.scalar("sequences") - 1;
  while_([&] { return low < high; },
         [&] {
           const Value middle = (low + high + 1) / 2;
           const Value is_past = Stretch(inputs, middle).slot(0) > slot;
           low = select(is_past, low, middle);
           high = select(is_past, middle - 1, high);
         });
  return {inputs, low};
}

Value Stretch::slot(const Operand<>& chunk) const {
  return begin / kChunk + sequence + constant(DType::i32, chunk);
}

Value Stretch::row_of(bool from) const {
  const char* rows = from ? "from_rows" : "to_rows";
  if (!inputs_.has(rows)) return sequence;
  const Value row = inputs_.array(rows).load({sequence});
  return select(row < inputs_.scalar(from ? "from_count" : "to_count"), row, -1);
}

}  // namespace delta

void gated_delta(const Stream& stream, const View& out, const View& final_states,
                 const DeltaInputs& inputs, const DeltaOptions& options) {
  const char* name = "gated_delta";
  const delta::Problem problem{inputs, options};
  const bool by_chunks = delta::check_problem(name, stream, problem, false);
  const libs::Checks check(name, stream);
  check.array("the output", out, inputs.values.shape(), {inputs.values.dtype()});
  delta::check_states(check, problem, "the final states", final_states, options.final_rows);
  const std::initializer_list<const View*> read{&inputs.queries, &inputs.keys,
                                                &inputs.values,  &inputs.log_decays,
                                                &inputs.rates,   &options.offsets};
  check.writable("the output", out, read);
  check.writable("the output", out, {&options.initial_states, &final_states});
  check.writable("the final states", final_states, read, options.initial_states);
  const delta::Ends ends{options.initial_states, final_states, options.initial_rows,
                         options.final_rows};
  delta::validate(stream, problem, ends);
  (by_chunks ? delta::run_chunks : delta::run_steps)(stream, problem, out, ends);
}

void gated_delta_backward(const Stream& stream, const DeltaInputs& gradients,
                          const View& initial_gradient, const View& out_gradient,
                          const View& final_gradient, const DeltaInputs& inputs,
                          const DeltaOptions& options) {
  const char* name = "gated_delta_backward";
  const delta::Problem problem{inputs, options};
  const bool by_chunks = delta::check_problem(name, stream, problem, true);
  const libs::Checks check(name, stream);
  HEDDLE_REQUIRE(!options.initial_rows.defined() && !options.final_rows.defined(),
                 "{}: the states must have a row for each sequence", name);
  check.array("the output's gradient", out_gradient, inputs.values.shape(),
              {inputs.values.dtype()});
  delta::check_states(check, problem, "the initial states' gradient", initial_gradient);
  delta::check_states(check, problem, "the final states' gradient", final_gradient);
  const std::initializer_list<const View*> read{
      &inputs.queries,  &inputs.keys,  &inputs.values,  &inputs.log_decays,     &inputs.rates,
      &options.offsets, &out_gradient, &final_gradient, &options.initial_states};
  for (const auto part : {&DeltaInputs::queries, &DeltaInputs::keys, &DeltaInputs::values,
                          &DeltaInputs::log_decays, &DeltaInputs::rates}) {
    check.floats("a gradient", gradients.*part, (inputs.*part).shape());
    check.writable("a gradient", gradients.*part, read);
  }
  check.writable("a gradient", initial_gradient, read);
  delta::validate(stream, problem, {});

  delta::Backward backward{gradients, out_gradient, {final_gradient, initial_gradient}};
  const Shape by_head{problem.tokens(), problem.heads(), problem.key_size()};
  backward.gradients.queries = libs::scratch(stream, DType::f32, by_head);
  backward.gradients.keys = libs::scratch(stream, DType::f32, by_head);
  (by_chunks ? delta::run_chunks_backward : delta::run_steps_backward)(stream, problem, backward);
  const std::int64_t groups = inputs.keys.size(1);
  for (const auto part : {&DeltaInputs::queries, &DeltaInputs::keys}) {
    prim::reduce(stream, gradients.*part,
                 libs::split_axis(backward.gradients.*part, 1, groups, problem.heads() / groups),
                 2);
  }
}

}  // namespace heddle::dnn
