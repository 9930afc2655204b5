#include "libs/prim/sweep.h"

#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

// A running sum starts afresh this often, which keeps its error near that of a pairwise one.
constexpr int kSweepRun = 64;

std::array<Value, 2> bounds_of(const libs::Inputs& inputs, const Value& part) {
  const Value length = inputs.scalar("length");
  if (!inputs.has("offsets")) {
    const Value step = inputs.scalar("part_length");
    return {part * step, min((part + 1) * step, length)};
  }
  const Value cuts = inputs.scalar("cuts");
  const Value segment = part / cuts;
  const Value from = cast(inputs.array("offsets").load({segment}), DType::i64);
  const Value to = cast(inputs.array("offsets").load({segment + 1}), DType::i64);
  assert_((from >= 0) & (from <= to) & (to <= length),
          "segment_reduce: segment {} runs from {} to {}, along an axis of {}", segment, from, to,
          length);
  const Value begin = clamp(from, 0, length);
  const Value end = clamp(to, begin, length);
  const Value step = (end - begin + cuts - 1) / cuts;
  const Value first = begin + (part - segment * cuts) * step;
  return {first, min(first + step, end)};
}

void trace_across(const Operator& op, const libs::Inputs& inputs) {
  libs::each_position(inputs, [&](const libs::Coordinates& at) {
    const Stretch own(op, inputs, at);
    const auto& [begin, end] = own.bounds;
    Variable carry = own.carry;
    for (const Value first : range(begin, end, kSweepRun)) {
      Variable run = op.identity(own.dtype);
      for (const Value i : range(first, min(first + kSweepRun, end)).unroll(4)) {
        const Value element = cast(own.x.load({i}), own.dtype);
        if (own.output == Output::exclusive) own.out.store({i}, op(carry, run));
        run = op(run, element);
        if (own.output == Output::inclusive) own.out.store({i}, op(carry, run));
      }
      carry = op(carry, run);
    }
    if (own.output == Output::total) own.out.store({own.part}, carry);
  });
}

}  // namespace

libs::Arguments Sweep::arguments() const {
  libs::Arguments all;
  all.out("out", out).in("x", x).in("carries", carries).in("offsets", offsets);
  all.choice("output", output).size("length", x.size(-1));
  if (offsets.defined()) return all.count("cuts", parts / (offsets.size(0) - 1));
  return all.size("part_length", part_length);
}

Stretch::Stretch(const Operator& op, const libs::Inputs& inputs, const libs::Coordinates& at)
    : output(inputs.choice<Output>("output")),
      out(inputs.array("out").select(libs::leading(at))),
      x(inputs.array("x").select(libs::leading(at))),
      dtype(libs::wide_dtype(out.dtype())),
      part(at.back()),
      carry(inputs.has("carries") ? libs::load_at(inputs.array("carries"), at)
                                  : op.identity(dtype)),
      bounds(bounds_of(inputs, part)) {}

void sweep_across(const Stream& stream, const Sweep& sweep) {
  static libs::Family<Operator> family("sweep_across", trace_across);
  const int fastest = libs::fastest_axis(sweep.x);
  libs::Arguments arguments = sweep.arguments();
  const LaunchOptions size = libs::bind_positions(
      arguments, stream.device().target(), libs::resized(sweep.x.shape(), -1, sweep.parts),
      {.fastest = fastest, .singly = fastest == sweep.x.rank() - 1});
  family.launch(stream, sweep.op, libs::kMapOptions, size, arguments);
}

}  // namespace heddle::prim
