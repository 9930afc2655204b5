// Moving tokens to their experts' rows and back. Both directions gather, so neither needs atomics.
#include <heddle/dnn/experts.h>

#include <cmath>

#include "base/fail.h"
#include "libs/checks.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

void trace_dispatch_plan(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Value& i = at[0];
  const Value rows = inputs.scalar("row_count");
  const Value experts = inputs.scalar("experts");
  const libs::Array sorted = inputs.array("sorted");
  if_(i < rows, [&] {
    const Value choice = inputs.array("choices").load({i});
    const Value each = inputs.scalar("each");
    const Value expert = sorted.load({i});
    assert_((expert >= 0) & (expert < experts), "dispatch: token {} chooses expert {} of {}",
            choice / each, expert, experts);
    inputs.array("rows").store({choice / each, choice % each}, i);
  });
  if_(i < experts, [&] {
    inputs.array("offsets").store(
        {i}, prim::count_while(rows, [&](const Value& row) { return sorted.load({row}) <= i; }));
  });
}

/// A plan that names no row or token gives NaN.
void trace_moves(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const int lanes = inputs.choice("lanes");
  const Value column = at[1] * lanes;
  const Value each = inputs.scalar("each");
  const libs::Array from = inputs.array("from");
  const DType dtype = libs::wide_dtype(from.dtype());
  const auto term = [&](const Value& source, const Value& token, const Value& k,
                        const Value& number) {
    const Value exists = (number >= 0) & (number < inputs.scalar("row_count"));
    Variable values =
        cast(from.load({source, column}, lanes, {.when = exists, .aligned = true}), dtype);
    if (inputs.has("weights"))
      values *= cast(inputs.array("weights").load({token, k}, 1, {.when = exists}), dtype);
    return select(exists, values, NAN);
  };
  Variable result = constant({dtype, lanes}, 0);
  if (inputs.has("choices")) {
    const Value choice = inputs.array("choices").load({at[0]});
    result = term(choice / each, choice / each, choice % each, choice);
  } else {
    for (const Value k : range(each).unroll(4)) {
      const Value row = inputs.array("rows").load({at[0], k});
      result += term(row, at[0], k, row);
    }
  }
  inputs.array("to").store({at[0], column}, result, {.aligned = true});
}

void check_plan(const libs::Checks& check, std::string_view name, const Dispatch& plan) {
  check.array("the plan's offsets", plan.offsets, {libs::kAny}, {DType::i32});
  check.array("the plan's rows", plan.rows, {libs::kAny, libs::kAny}, {DType::i32});
  check.array("the plan's choices", plan.choices, {element_count(plan.rows.shape())}, {DType::i32});
  HEDDLE_REQUIRE(std::max(plan.choices.size(0), plan.offsets.size(0)) < 1 << 30,
                 "{}: {} choices among {} experts are past the limit of 2^30", name,
                 plan.choices.size(0), plan.offsets.size(0));
}

void move_rows(std::string_view name, const Stream& stream, const View& to, const View& from,
               const Dispatch& plan, const View& weights) {
  static libs::Map map("dispatch_rows", trace_moves);
  const libs::Checks check(name, stream);
  check_plan(check, name, plan);
  const bool outward = name == "dispatch";
  const std::int64_t tokens = plan.rows.size(0);
  const std::int64_t rows = plan.choices.size(0);
  check.any_floats("the input", from, {outward ? tokens : rows, libs::kAny});
  check.any_floats("the output", to, {outward ? rows : tokens, from.size(1)});
  if (weights.defined()) check.any_floats("the weights", weights, plan.rows.shape());
  check.writable("the output", to, {&from, &weights, &plan.rows, &plan.choices});
  const bool has_vectors =
      !stream.device().target().has(Feature::serial_blocks) && libs::has_whole_vectors(from);
  const int lanes = has_vectors ? 16 / size_of(from.dtype()) : 1;
  libs::Arguments arguments;
  arguments.out("to", to).in("from", from).in("weights", weights).choice("lanes", lanes);
  arguments.in(outward ? "choices" : "rows", outward ? plan.choices : plan.rows);
  map.launch(stream, {to.size(0), to.size(1) / lanes},
             arguments.count("each", plan.rows.size(1)).count("row_count", rows));
}

}  // namespace

void plan_dispatch(const Stream& stream, const Dispatch& plan, const View& experts) {
  static libs::Map map("dispatch_plan", trace_dispatch_plan);
  const libs::Checks check("plan_dispatch", stream);
  check_plan(check, "plan_dispatch", plan);
  check.indices("the experts", experts, plan.rows.shape());
  check.writable("the plan's offsets", plan.offsets, {&experts, &plan.rows, &plan.choices});
  check.writable("the plan's rows", plan.rows, {&experts, &plan.choices});
  const std::int64_t rows = plan.choices.size(0);
  const std::int64_t count = plan.offsets.size(0);
  const View sorted = libs::scratch(stream, experts.dtype(), {rows});
  prim::sort_below(stream, sorted, plan.choices, {libs::dense(stream, experts).buffer(), {rows}},
                   count);
  libs::Arguments arguments;
  arguments.out("offsets", plan.offsets)
      .out("rows", plan.rows)
      .in("choices", plan.choices)
      .in("sorted", sorted);
  arguments.count("row_count", rows).count("experts", count).count("each", plan.rows.size(1));
  map.launch(stream, {std::max(rows, count)}, arguments);
}

void dispatch(const Stream& stream, const View& out, const View& x, const Dispatch& plan,
              const View& weights) {
  move_rows("dispatch", stream, out, x, plan, weights);
}

void combine(const Stream& stream, const View& out, const View& rows, const Dispatch& plan,
             const View& weights) {
  move_rows("combine", stream, out, rows, plan, weights);
}

}  // namespace heddle::dnn
