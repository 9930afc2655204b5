// Checks calls of flash attention, and turns them into passes.
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/dnn/flash/pass.h"
#include "libs/pack.h"
#include "libs/schedule.h"

namespace heddle::dnn {
namespace {

using flash::Pass;
using flash::Role;
using libs::kAny;

constexpr std::int64_t kLongestSequence = std::int64_t{1} << 28;

Shape result_shape(const AttentionInputs& inputs) {
  Shape shape = inputs.queries.shape();
  shape.back() = inputs.values.size(3);
  return shape;
}

void check_attention(const char* name, const Stream& stream, const AttentionInputs& inputs,
                     const AttentionOptions& attention) {
  const libs::Checks check(name, stream);
  const auto& [q, k, v] = inputs;
  check.floats("the queries", q, {kAny, kAny, kAny, kAny});
  check.array("the keys", k, {q.size(0), kAny, kAny, q.size(3)}, {q.dtype()});
  check.array("the values", v, {q.size(0), k.size(1), k.size(2), kAny}, {q.dtype()});
  HEDDLE_REQUIRE(k.size(1) > 0 && q.size(1) % k.size(1) == 0,
                 "{}: {} heads of queries cannot share {} of keys", name, q.size(1), k.size(1));
  for (const View* view : {&q, &v}) {
    HEDDLE_REQUIRE(view->size(3) >= 1 && view->size(3) <= kLargestHead,
                   "{}: the head size {} is not from 1 to {}", name, view->size(3), kLargestHead);
    HEDDLE_REQUIRE(view->size(2) >= 1 && view->size(2) <= kLongestSequence,
                   "{}: the length {} is not from 1 to 2^28", name, view->size(2));
  }
  HEDDLE_REQUIRE(attention.window.value_or(1) >= 1, "{}: the window is {}, and must be at least 1",
                 name, attention.window.value_or(1));
  if (attention.mask.defined()) {
    check.array("the mask", attention.mask, {q.size(0), q.size(1), q.size(2), k.size(2)},
                {DType::boolean, DType::f32, DType::f16, DType::bf16});
  }
  if (attention.sinks.defined()) check.floats("the sinks", attention.sinks, {q.size(1)});
  if (!attention.query_offsets.defined() && !attention.key_offsets.defined()) return;
  check.array("the query offsets", attention.query_offsets, {kAny}, {DType::i32});
  const std::int64_t count = attention.query_offsets.size(0);
  HEDDLE_REQUIRE(count >= 1 && count <= kLongestSequence,
                 "{}: there are {} offsets, and must be from 1 to 2^28", name, count);
  if (attention.key_offsets.defined())
    check.array("the key offsets", attention.key_offsets, {count}, {DType::i32});
}

/// The general schedule keeps the rows of four subgroups, and two stages of 16 columns.
bool fits_general(const Target& target, const AttentionInputs& inputs) {
  const std::int64_t sizes =
      round_up(inputs.queries.size(3), 32) + round_up(inputs.values.size(3), 32);
  return size_of(inputs.queries.dtype()) * sizes * (64 + 2 * 16) <= target.shared_bytes;
}

Schedule choose(const char* name, const Target& target, const AttentionInputs& inputs,
                const AttentionOptions& attention) {
  return libs::choose_schedule(name, target, attention.schedule, [&](Schedule schedule) {
    if (schedule == Schedule::hopper)
      return inputs.queries.dtype() == DType::f32 ? "takes f16 and bf16, not f32" : "";
    return fits_general(target, inputs) ? "" : "lacks the shared memory for heads of this size";
  });
}

/// The view, or a copy that the schedule can read.
View readable(const Stream& stream, const View& view, Schedule schedule) {
  if (schedule == Schedule::plain || libs::has_whole_vectors(view)) {
    if (schedule != Schedule::hopper || kernel::TiledView::accepts(libs::without_repeats(view)))
      return view;
  }
  return libs::pack(stream, view, view.dtype());
}

void run(const Stream& stream, const Pass& pass, Schedule schedule) {
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  const auto& hopper = pass.role == Role::forward ? flash::kHopperForward : flash::kHopperBackward;
  flash::run_tuned(schedule == Schedule::hopper    ? hopper
                   : schedule == Schedule::general ? flash::kGeneralSchedule
                   : serial                        ? flash::kCpuSchedule
                                                   : flash::kPlainSchedule,
                   stream, pass);
}

}  // namespace

void attention(const Stream& stream, const View& out, const View& log_totals,
               const AttentionInputs& inputs, const AttentionOptions& attention) {
  const char* name = "attention";
  check_attention(name, stream, inputs, attention);
  const auto& [q, k, v] = inputs;
  const libs::Checks check(name, stream);
  check.array("the output", out, result_shape(inputs), {q.dtype()});
  if (log_totals.defined())
    check.array("the logarithms", log_totals, {q.size(0), q.size(1), q.size(2), 2}, {DType::f32});
  const auto reads = {&q,
                      &k,
                      &v,
                      &attention.mask,
                      &attention.sinks,
                      &attention.query_offsets,
                      &attention.key_offsets};
  check.writable("the output", out, reads);
  check.writable("the logarithms", log_totals, reads);
  check.writable("the logarithms", log_totals, {&out});
  const Schedule schedule = choose(name, stream.device().target(), inputs, attention);
  if (element_count(out.shape()) == 0) return;
  run(stream,
      {.role = Role::forward,
       .x = readable(stream, q, schedule),
       .y = readable(stream, k, schedule),
       .y2 = readable(stream, v, schedule),
       .out2 = out,
       .statistics = log_totals,
       .mask = attention.mask,
       .sinks = attention.sinks,
       .band = flash::make_band(stream, attention, q.size(2), k.size(2), false),
       .scale = attention.scale.value_or(1 / std::sqrt(static_cast<float>(q.size(3))))},
      schedule);
}

void attention_backward(const Stream& stream, const AttentionInputs& gradients,
                        const View& out_gradient, const View& out, const View& log_totals,
                        const AttentionInputs& inputs, const AttentionOptions& attention) {
  const char* name = "attention_backward";
  check_attention(name, stream, inputs, attention);
  const auto& [q, k, v] = inputs;
  const auto& [dq, dk, dv] = gradients;
  const libs::Checks check(name, stream);
  check.array("the output", out, result_shape(inputs), {q.dtype()});
  check.array("the output's gradient", out_gradient, out.shape(), {q.dtype()});
  check.array("the logarithms", log_totals, {q.size(0), q.size(1), q.size(2), 2}, {DType::f32});
  const auto reads = {&q,
                      &k,
                      &v,
                      &out,
                      &out_gradient,
                      &log_totals,
                      &attention.mask,
                      &attention.query_offsets,
                      &attention.key_offsets};
  const auto check_gradient = [&](const char* of, const View& gradient, const View& input,
                                  const View& other) {
    if (gradient.defined()) check.array(of, gradient, input.shape(), {q.dtype()});
    check.writable(of, gradient, reads);
    check.writable(of, gradient, {&other});
  };
  check_gradient("the queries' gradient", dq, q, dk);
  check_gradient("the keys' gradient", dk, k, dv);
  check_gradient("the values' gradient", dv, v, dq);
  const Schedule schedule = choose(name, stream.device().target(), inputs, attention);
  HEDDLE_REQUIRE(q.size(1) > 0, "{}: there are no heads of queries", name);
  if (q.size(0) == 0) return;

  Pass by_queries{.role = Role::queries,
                  .x = readable(stream, q, schedule),
                  .y = readable(stream, k, schedule),
                  .y2 = readable(stream, v, schedule),
                  .out = dq,
                  .mask = attention.mask,
                  .scale = attention.scale.value_or(1 / std::sqrt(static_cast<float>(q.size(3))))};
  const auto [statistics, corrected] =
      flash::row_statistics(stream, by_queries, log_totals, out, out_gradient);
  by_queries.statistics = statistics;
  by_queries.x2 = readable(stream, corrected, schedule);
  if (dk.defined() || dv.defined()) {
    Pass by_keys = by_queries;
    by_keys.role = Role::keys;
    std::swap(by_keys.x, by_keys.y);
    std::swap(by_keys.x2, by_keys.y2);
    by_keys.out = dk;
    by_keys.out2 = dv;
    if (attention.mask.defined()) by_keys.mask = attention.mask.transpose(2, 3);
    by_keys.band = flash::make_band(stream, attention, q.size(2), k.size(2), true);
    if (dk.defined() && dv.defined() && schedule != Schedule::plain &&
        !flash::fits_both_gradients(by_keys)) {
      by_keys.out = {};
      run(stream, by_keys, schedule);
      by_keys.out = dk;
      by_keys.out2 = {};
    }
    run(stream, by_keys, schedule);
  }
  if (!dq.defined()) return;
  by_queries.band = flash::make_band(stream, attention, q.size(2), k.size(2), false);
  run(stream, by_queries, schedule);
}

void flash::run_tuned(const PassSchedule& schedule, const Stream& stream, const Pass& pass) {
  using autotune::Use;
  static const auto& operations = *[] {
    auto* all = new std::map<const PassSchedule*, autotune::Operation>;
    for (const PassSchedule* each :
         {&kHopperForward, &kHopperBackward, &kGeneralSchedule, &kPlainSchedule, &kCpuSchedule})
      all->try_emplace(each, each->name, each->candidates());
    return all;
  }();
  const autotune::Operation& operation = operations.at(&schedule);
  if (!operation.active()) return schedule.run(stream, pass, 0);
  const Target& target = stream.device().target();
  const autotune::Call call{
      .operands = {{pass.out, Use::write},
                   {pass.out2, Use::write},
                   {pass.statistics, pass.role == Role::forward ? Use::write : Use::read},
                   {pass.x},
                   {pass.y},
                   {pass.y2},
                   {pass.mask},
                   {pass.band.table}},
      .attributes = {static_cast<int>(pass.role), pass.band.below, pass.band.above},
      .suits = [&](std::size_t candidate) { return schedule.offers(target, pass, candidate); }};
  operation.run(stream, call, [&](const autotune::Launch& launch) {
    Pass moved = pass;
    std::size_t operand = 0;
    for (View* view : {&moved.out, &moved.out2, &moved.statistics}) *view = launch.view(operand++);
    schedule.run(stream, moved, launch.candidate);
  });
}

}  // namespace heddle::dnn
