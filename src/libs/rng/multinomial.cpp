// Weights are first divided by their row's largest. With replacement they become whole numbers of
// tickets, whose sums are exact in any order, and a draw is one ticket. Without it, the largest of
// `weight / exponential noise` are the draws in order.
#include <heddle/prim.h>

#include <bit>

#include "base/fail.h"
#include "libs/prim/keys.h"
#include "libs/rng/variates.h"
#include "libs/views.h"

namespace heddle::rng {

using namespace kernel;

namespace {

void trace_shares(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Value largest = inputs.array("largest").load({at[0]});
  const Value weight = cast(libs::load_at(inputs.array("weights"), at), largest.dtype());
  assert_((weight >= 0) & isfinite(weight),
          "multinomial: weight {} of row {} is {}, and must be finite and not negative", at[1],
          at[0], weight);
  const Value share = select(weight > 0, weight / largest, 0);
  const libs::Array out = inputs.array("shares").select(at);
  if (inputs.has("tickets")) return out.store({}, clamp(share, 0, 1) * inputs.scalar("tickets"));
  const Value noise = philox_of(inputs).exponential(at[0] * inputs.scalar("columns") + at[1]);
  out.store({}, select(weight > 0, share / cast(noise, share.dtype()), -1));
}

void trace_picks(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const libs::Array shares = inputs.array("shares").select(libs::leading(at));
  const libs::Array out = inputs.array("out").select(at);
  const Value columns = inputs.scalar("columns");
  const auto require_enough = [&](const Value& holds) {
    assert_(holds, "multinomial: row {} has too few positive weights for draw {}", at[0], at[1]);
  };
  if (!inputs.has("tickets")) return require_enough(shares.load({out.load({})}) >= 0);
  const Value total = shares.load({columns - 1});
  require_enough(total > 0);
  const Value position = at[0] * inputs.scalar("samples") + at[1];
  const Value ticket = cast(philox_of(inputs).integer(position, max(total, 1)), DType::i64);
  out.store({}, prim::count_while(columns - 1,
                                  [&](const Value& i) { return shares.load({i}) <= ticket; }));
}

}  // namespace

void multinomial(const Stream& stream, const View& out, const Draw& draw, const View& weights,
                 bool replacement) {
  static libs::Map find_shares("multinomial_shares", trace_shares);
  static libs::Map pick("multinomial_picks", trace_picks);
  const libs::Checks check("multinomial", stream);
  check.any_floats("the weights", weights, {libs::kAny, libs::kAny});
  check.indices("the output", out, {weights.size(0), libs::kAny});
  check.writable("the output", out, {&weights});
  const std::int64_t columns = weights.size(1);
  HEDDLE_REQUIRE(columns > 0 && columns < std::int64_t{1} << 31,
                 "multinomial: a row must have from 1 to 2^31 - 1 weights, not {}", columns);
  HEDDLE_REQUIRE(replacement || out.size(1) <= columns,
                 "multinomial: {} of {} cannot be drawn without replacement", out.size(1), columns);
  libs::Arguments arguments = drawing(check, draw, out);
  if (libs::is_empty(out)) return;

  const DType wide = libs::wide_dtype(weights.dtype());
  const View largest = libs::scratch(stream, wide, {weights.size(0)});
  prim::reduce(stream, largest, weights, 1, Combine::max);
  const View shares = libs::scratch(stream, replacement ? DType::i64 : wide, weights.shape());
  arguments.size("columns", columns).size("samples", out.size(1));
  if (replacement)
    arguments.scalar("tickets", wide,
                     std::int64_t{1} << (62 - std::bit_width<std::uint64_t>(columns)));
  find_shares.launch(stream, weights.shape(),
                     libs::Arguments(arguments)
                         .out("shares", shares)
                         .in("weights", weights)
                         .in("largest", largest));
  if (replacement) {
    prim::inclusive_scan(stream, shares, shares, 1);
  } else {
    prim::topk(stream, {}, out, shares, 1);
  }
  pick.launch(stream, out.shape(), arguments.out("out", out).in("shares", shares));
}

}  // namespace heddle::rng
