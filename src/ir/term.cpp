#include "ir/term.h"

#include <utility>

#include "ir/passes.h"

namespace heddle::ir {
namespace {

Values ids_of(std::span<const Term> terms) {
  Values ids;
  ids.reserve(terms.size());
  for (const Term term : terms) ids.push_back(term.id());
  return ids;
}

ValueId any_lane(Term condition) {
  if (!condition.type().is_vector()) return condition.id();
  return condition.out().reduce(Op::bit_or, condition.id());
}

/// For what runs when `any_lane(condition)` holds.
ValueId blend(Term condition, Term fresh, Term old) {
  return condition.type().is_vector() ? select(condition, fresh, old).id() : fresh.id();
}

}  // namespace

Term Term::as_signed() const {
  constexpr int kToSigned = static_cast<int>(DType::i8) - static_cast<int>(DType::u8);
  return bitcast(static_cast<DType>(static_cast<int>(bits_of(dtype())) + kToSigned));
}

Terms terms_of(Emitter& out, const Values& values) {
  Terms terms;
  terms.reserve(values.size());
  for (const ValueId value : values) terms.emplace_back(out, value);
  return terms;
}

Term apply(Op op, std::initializer_list<Term> operands) {
  const Term last = *std::prev(operands.end());
  Type type = last.type();
  if (info(op).signature == Signature::compare) type.dtype = DType::boolean;
  return {last.out(), last.out().emit(op, type, ids_of(operands))};
}

Terms replace_where(Term condition, const Terms& usual, const std::function<Terms()>& rare) {
  Emitter& out = condition.out();
  const Values kept = ids_of(usual);
  std::vector<Region> regions;
  regions.push_back(out.region({}, [&](const Values&) {
    Values values;
    for (const Term fresh : rare()) values.push_back(blend(condition, fresh, usual[values.size()]));
    return values;
  }));
  regions.push_back({.yields = kept});
  return terms_of(
      out, out.emit(Op::if_, out.types(kept), {any_lane(condition)}, {}, std::move(regions)));
}

Term iterate(Term value, const std::function<Term(Term)>& test,
             const std::function<Term(Term)>& step) {
  Emitter& out = value.out();
  const std::vector<Type> carried{value.type()};
  std::vector<Region> regions;
  regions.push_back(out.region(
      carried, [&](const Values& now) { return Values{any_lane(test({out, now[0]})), now[0]}; }));
  regions.push_back(out.region(carried, [&](const Values& now) {
    const Term old(out, now[0]);
    return Values{blend(test(old), step(old), old)};
  }));
  return {out, out.emit(Op::while_, carried, {value.id()}, {}, std::move(regions))[0]};
}

void substitute(Kernel& kernel, const Formula& formula) {
  bool changed = false;
  replace_nodes(kernel, [&](const Node& node, Emitter& out) -> std::optional<Values> {
    if (!is_lanewise(node.op)) return std::nullopt;
    const std::optional<Term> result = formula(node, terms_of(out, node.operands));
    if (!result) return std::nullopt;
    changed = true;
    return Values{result->id()};
  });
  if (!changed) return;
  simplify(kernel);
  remove_dead_code(kernel);
}

}  // namespace heddle::ir
