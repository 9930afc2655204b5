#include <map>

#include "codegen/ptx/passes.h"
#include "ir/emitter.h"
#include "ir/evaluate.h"

namespace heddle::codegen::ptx {

using ir::Node;
using ir::Op;
using ir::ValueId;
using ir::Values;

namespace {

// The nodes that a loop may grow to without asking.
constexpr std::int64_t kBudget = 512;

/// A region like `region` whose values are all new; `names` maps the old ones to them.
ir::Region renamed(ir::Kernel& kernel, ir::Region region, std::map<ValueId, ValueId>& names) {
  const auto define = [&](Values& values) {
    for (ValueId& value : values)
      value = names[value] = kernel.add_value(kernel.type(value), kernel.kind(value));
  };
  const auto use = [&](Values& values) {
    for (ValueId& value : values) value = names.contains(value) ? names[value] : value;
  };
  define(region.arguments);
  for (Node& node : region.nodes) {
    use(node.operands);
    for (ir::Region& inner : node.regions) inner = renamed(kernel, std::move(inner), names);
    define(node.results);
  }
  use(region.yields);
  return region;
}

class Unroller {
 public:
  Unroller(ir::Kernel& kernel, const Node& loop, ir::Emitter& out)
      : kernel_(kernel),
        loop_(loop),
        out_(out),
        type_(kernel.type(loop.operands[0])),
        initial_(loop.operands.begin() + 3, loop.operands.end()) {}

  Values wholly(std::int64_t trips) { return repeat(trips, loop_.operands[0], initial_); }

  /// A loop over groups of `count` trips, which also carries where the trips that are left begin,
  /// and then a loop over those.
  Values in_groups(std::int64_t count) {
    const ValueId begin = loop_.operands[0];
    const ValueId end = loop_.operands[1];
    const ValueId step = loop_.operands[2];
    const auto steps = [&](std::int64_t times) {
      return out_.binary(Op::multiply, step, number(times));
    };
    const ValueId last_start = out_.binary(Op::subtract, end, steps(count - 1));
    // Where that or a group's stride would wrap, the second loop makes every trip.
    const std::int64_t longest = (INT64_MAX >> (64 - 8 * type_.bytes())) / count;
    const ValueId short_step = out_.compare(Op::less_equal, step, number(longest));
    // A step is positive even in a loop that makes no trip.
    const ValueId stride = out_.select(short_step, steps(count), step);
    const ValueId rises = out_.compare(Op::less, number(0), step);
    const ValueId in_order = out_.compare(Op::less, last_start, end);
    const ValueId exact =
        out_.binary(Op::bit_and, out_.binary(Op::bit_and, short_step, rises), in_order);

    Values operands{begin, out_.select(exact, last_start, begin), stride, begin};
    ir::append(operands, initial_);
    const std::vector<Type> carried = out_.types({operands.begin() + 3, operands.end()});
    std::vector<Type> arguments = carried;
    arguments.insert(arguments.begin(), type_);
    const ir::Region group = out_.region(arguments, [&](const Values& in) {
      Values next{out_.binary(Op::add, in[0], stride)};
      ir::append(next, repeat(count, in[0], {in.begin() + 2, in.end()}));
      return next;
    });
    Values rest = out_.emit(Op::for_, carried, operands, {1}, {group});
    rest.insert(rest.begin() + 1, {end, step});
    return out_.emit(Op::for_, out_.types(initial_), rest, {1}, loop_.regions);
  }

 private:
  ValueId number(std::int64_t value) {
    return out_.constant(type_, ir::integer_bits(type_.dtype, value));
  }

  Values repeat(std::int64_t trips, ValueId first, Values carried) {
    for (std::int64_t trip = 0; trip < trips; ++trip) {
      const ValueId distance = out_.binary(Op::multiply, loop_.operands[2], number(trip));
      carried.insert(carried.begin(), out_.binary(Op::add, first, distance));
      ir::Region body = loop_.regions[0];
      std::map<ValueId, ValueId> names;
      for (std::size_t i = 0; i < carried.size(); ++i) names[body.arguments[i]] = carried[i];
      body.arguments.clear();
      body = renamed(kernel_, std::move(body), names);
      for (Node& node : body.nodes) out_.keep(std::move(node));
      carried = body.yields;
    }
    return carried;
  }

  ir::Kernel& kernel_;
  const Node& loop_;
  ir::Emitter& out_;
  Type type_;
  Values initial_;
};

}  // namespace

void unroll_loops(ir::Kernel& kernel) {
  std::map<ValueId, std::int64_t> small_constants;
  const auto count_trips = [&](const Values& in) -> std::optional<std::int64_t> {
    for (const int i : {0, 1, 2}) {
      if (!small_constants.contains(in[i])) return std::nullopt;
    }
    const std::int64_t step = small_constants[in[2]];
    const std::int64_t length = small_constants[in[1]] - small_constants[in[0]];
    if (step <= 0) return std::nullopt;
    return length <= 0 ? 0 : (length - 1) / step + 1;
  };
  ir::replace_nodes(kernel, [&](Node& node, ir::Emitter& out) -> std::optional<Values> {
    if (node.op == Op::constant && is_signed_integer(out.type(node.result()).dtype)) {
      const std::int64_t value = ir::as_integer(out.type(node.result()).dtype, node.attributes[0]);
      if (value >= INT32_MIN && value <= INT32_MAX) small_constants[node.result()] = value;
    }
    if (node.op != Op::for_ || node.attributes[0] == 1) return std::nullopt;
    std::int64_t size = 1;
    ir::walk(node.regions[0], [&](const Node&) { ++size; });
    const std::int64_t wish = node.attributes[0];
    const auto trips = count_trips(node.operands);
    if (trips && *trips <= (wish == 0 ? kBudget / size : wish))
      return Unroller(kernel, node, out).wholly(*trips);
    if (wish == 0) return std::nullopt;
    return Unroller(kernel, node, out).in_groups(wish);
  });
}

}  // namespace heddle::codegen::ptx
