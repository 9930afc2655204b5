#include "codegen/wgsl/passes.h"

namespace heddle::codegen::wgsl {
namespace {

Values values_of(const Terms& terms) {
  Values values;
  values.reserve(terms.size());
  for (const Term term : terms) values.push_back(term.id());
  return values;
}

}  // namespace

void lower_loops(ir::Kernel& kernel) {
  ir::replace_nodes(kernel, [&](Node& node, Emitter& out) -> std::optional<Values> {
    if (node.op != Op::for_) return std::nullopt;
    Values first = node.operands;
    first.erase(first.begin() + 1, first.begin() + 3);
    const std::vector<Type> carried = out.types(first);
    std::vector<ir::Region> regions;
    regions.push_back(out.region(carried, [&](Values now) {
      now.insert(now.begin(), out.compare(Op::less, now[0], node.operands[1]));
      return now;
    }));
    ir::Region& body = regions.emplace_back(std::move(node.regions[0]));
    const ValueId next = Emitter(kernel, body).binary(Op::add, body.arguments[0], node.operands[2]);
    body.yields.insert(body.yields.begin(), next);
    const Values last = out.emit(Op::while_, carried, first, {}, std::move(regions));
    return Values(last.begin() + 1, last.end());
  });
}

Terms repeat_until(const Terms& first, const std::function<Terms(const Terms&)>& step) {
  Emitter& out = first[0].out();
  Values operands = values_of(first);
  operands.push_back(out.constant(DType::boolean, 0));
  const std::vector<Type> carried = out.types(operands);
  std::vector<ir::Region> regions;
  regions.push_back(out.region(carried, [&](Values now) {
    now.insert(now.begin(), (~Term(out, now.back())).id());
    return now;
  }));
  regions.push_back(
      out.region(carried, [&](const Values& now) { return values_of(step(terms_of(out, now))); }));
  return terms_of(out, out.emit(Op::while_, carried, operands, {}, std::move(regions)));
}

Terms repeat(int count, const Terms& first, const std::function<Terms(const Terms&)>& step) {
  Emitter& out = first[0].out();
  Values operands{out.i32(0), out.i32(count), out.i32(1)};
  ir::append(operands, values_of(first));
  const ir::Region body =
      out.region(out.types({operands.begin() + 2, operands.end()}), [&](const Values& now) {
        return values_of(step(terms_of(out, {now.begin() + 1, now.end()})));
      });
  return terms_of(out, out.emit(Op::for_, out.types(values_of(first)), operands, {1}, {body}));
}

}  // namespace heddle::codegen::wgsl
