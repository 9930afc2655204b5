// A subgroup's branches and loops: kept where its threads agree, and turned into masks elsewhere.
#include <algorithm>
#include <utility>

#include "codegen/cpu/subgroup.h"

namespace heddle::codegen::cpu {
namespace {

Values after(const Values& values, std::size_t first) {
  return {values.begin() + static_cast<std::ptrdiff_t>(first), values.end()};
}

Values joined(std::initializer_list<Values> lists) {
  Values result;
  for (const Values& list : lists) append(result, list);
  return result;
}

}  // namespace

/// What a region carries to give each of `values` to its counterpart in `shapes`.
Values Subgroup::flatten(const Values& shapes, const Values& values) {
  Values flat;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Spread spread = conform(shapes[i], values_[values[i]]);
    if (!varies(shapes[i]) || strided(shapes[i])) flat.push_back(spread.scalar);
    if (varies(shapes[i])) append(flat, parts(spread));
  }
  return flat;
}

std::vector<Type> Subgroup::flat_types(const Values& shapes) const {
  std::vector<Type> types;
  for (const ValueId shape : shapes) {
    const Type type = source_.type(shape);
    if (!varies(shape) || strided(shape)) types.push_back(type);
    if (varies(shape)) types.insert(types.end(), type.lanes, wide(type.dtype));
  }
  return types;
}

void Subgroup::unflatten(const Values& values, const Values& flat) {
  auto next = flat.begin();
  for (const ValueId value : values) {
    Spread spread;
    if (!varies(value) || strided(value)) spread.scalar = *next++;
    const int lanes = varies(value) ? source_.type(value).lanes : 0;
    spread.parts.assign(next, next + lanes);
    next += lanes;
    values_[value] = std::move(spread);
  }
}

Values Subgroup::flatten_parts(const Values& values) {
  Values flat;
  for (const ValueId value : values) append(flat, parts(values_[value]));
  return flat;
}

void Subgroup::unflatten_parts(const Values& values, const Values& flat) {
  auto next = flat.begin();
  for (const ValueId value : values) {
    const int lanes = source_.type(value).lanes;
    bind(value, {kNoValue, {next, next + lanes}});
    next += lanes;
  }
}

/// Leaves `mask` in force, for the region's yields.
void Subgroup::emit_under(ValueId mask, const ir::Region& region) {
  mask_ = mask;
  for (const ir::Node& node : region.nodes) emit(node);
}

Values Subgroup::blend(ValueId mask, const Values& fresh, const Values& old) {
  Values result;
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    result.push_back(out_.select(mask, fresh[i], old[i]));
  }
  return result;
}

void Subgroup::uniform_if(const ir::Node& node) {
  std::vector<ir::Region> regions;
  regions.reserve(node.regions.size());
  for (const ir::Region& branch : node.regions) {
    regions.push_back(out_.region({}, [&](const Values&) {
      emit_under(mask_, branch);
      return flatten(node.results, branch.yields);
    }));
  }
  unflatten(node.results, out_.emit(Op::if_, flat_types(node.results),
                                    {values_[node.operands[0]].scalar}, {}, std::move(regions)));
}

void Subgroup::uniform_for(const ir::Node& node) {
  const ir::Region& body = node.regions[0];
  const Values carried = after(body.arguments, 1);
  Values operands;
  for (int i = 0; i < 3; ++i) operands.push_back(values_[node.operands[i]].scalar);
  append(operands, flatten(carried, after(node.operands, 3)));
  std::vector<ir::Region> regions;
  regions.push_back(out_.region(out_.types(after(operands, 2)), [&](const Values& arguments) {
    values_[body.arguments[0]] = {arguments[0]};
    unflatten(carried, after(arguments, 1));
    emit_under(mask_, body);
    return flatten(carried, body.yields);
  }));
  unflatten(carried, out_.emit(Op::for_, flat_types(carried), operands, node.attributes,
                               std::move(regions)));
  for (std::size_t i = 0; i < carried.size(); ++i) bind(node.results[i], values_[carried[i]]);
}

void Subgroup::uniform_while(const ir::Node& node) {
  const ir::Region& test = node.regions[0];
  const ir::Region& body = node.regions[1];
  const Values operands = flatten(test.arguments, node.operands);
  std::vector<ir::Region> regions;
  regions.push_back(out_.region(flat_types(test.arguments), [&](const Values& arguments) {
    unflatten(test.arguments, arguments);
    emit_under(mask_, test);
    return joined(
        {{values_[test.yields[0]].scalar}, flatten(body.arguments, after(test.yields, 1))});
  }));
  regions.push_back(out_.region(flat_types(body.arguments), [&](const Values& arguments) {
    unflatten(body.arguments, arguments);
    emit_under(mask_, body);
    return flatten(test.arguments, body.yields);
  }));
  unflatten(body.arguments,
            out_.emit(Op::while_, flat_types(body.arguments), operands, {}, std::move(regions)));
  for (std::size_t i = 0; i < node.results.size(); ++i) {
    bind(node.results[i], values_[body.arguments[i]]);
  }
}

void Subgroup::divergent_if(const ir::Node& node) {
  const ValueId outer = mask_;
  const ValueId condition = part(node.operands[0]);
  const auto branch = [&](const ir::Region& region, ValueId taken) {
    if (region.nodes.empty()) return flatten_parts(region.yields);
    const ValueId mask = masked(taken);
    const Values results = out_.when(out_.reduce(Op::bit_or, mask), [&] {
      emit_under(mask, region);
      return flatten_parts(region.yields);
    });
    mask_ = outer;
    return results;
  };
  const Values if_true = branch(node.regions[0], condition);
  const Values if_false =
      branch(node.regions[1], out_.emit(Op::bit_not, wide(DType::boolean), {condition}));
  unflatten_parts(node.results, blend(condition, if_true, if_false));
}

// A divergent loop carries its mask, its state, and its results apart from that state: the state
// moves on in every lane, and a result stops changing when its lane leaves.
void Subgroup::divergent_for(const ir::Node& node) {
  const ValueId outer = mask_;
  const ir::Region& body = node.regions[0];
  const ValueId counter = body.arguments[0];
  const Values initial = after(node.operands, 3);
  const Values state = flatten(body.arguments, joined({{node.operands[0]}, initial}));
  const ValueId all = masked(out_.constant(wide(DType::boolean), 1));
  const Values operands = joined({{all}, state, flatten_parts(initial)});
  const std::vector<Type> types = out_.types(operands);

  std::vector<ir::Region> regions;
  regions.push_back(out_.region(types, [&](const Values& arguments) {
    unflatten(body.arguments, after(arguments, 1));
    const ValueId below = parts(less(counter, node.operands[1]))[0];
    const ValueId mask = out_.binary(Op::bit_and, arguments[0], below);
    return joined({{out_.reduce(Op::bit_or, mask), mask}, after(arguments, 1)});
  }));
  regions.push_back(out_.region(types, [&](const Values& arguments) {
    unflatten(body.arguments, after(arguments, 1));
    emit_under(arguments[0], body);
    const Values carried = flatten(after(body.arguments, 1), body.yields);
    const Values results =
        blend(mask_, flatten_parts(body.yields), after(arguments, 1 + state.size()));
    bind(counter, lanewise(Op::add, source_.type(counter).dtype,
                           {values_[counter], values_[node.operands[2]]}));
    return joined({{mask_}, flatten({counter}, {counter}), carried, results});
  }));
  mask_ = outer;
  const Values results = out_.emit(Op::while_, types, operands, {}, std::move(regions));
  unflatten_parts(node.results, after(results, 1 + state.size()));
}

void Subgroup::divergent_while(const ir::Node& node) {
  const ValueId outer = mask_;
  const ir::Region& test = node.regions[0];
  const ir::Region& body = node.regions[1];
  Values operands{masked(out_.constant(wide(DType::boolean), 1))};
  for (const ValueId result : node.results) {
    const Type type = source_.type(result);
    operands.insert(operands.end(), type.lanes, out_.constant(wide(type.dtype), 0));
  }
  const std::size_t state = operands.size();
  append(operands, flatten(test.arguments, node.operands));

  std::vector<ir::Region> regions;
  regions.push_back(out_.region(out_.types(operands), [&](const Values& arguments) {
    unflatten(test.arguments, after(arguments, state));
    emit_under(arguments[0], test);
    const Values passed = after(test.yields, 1);
    const Values results = blend(mask_, flatten_parts(passed), after(arguments, 1));
    mask_ = masked(part(test.yields[0]));
    return joined(
        {{out_.reduce(Op::bit_or, mask_), mask_}, results, flatten(body.arguments, passed)});
  }));
  const std::vector<Type> types = out_.types(after(regions[0].yields, 1));
  regions.push_back(out_.region(types, [&](const Values& arguments) {
    unflatten(body.arguments, after(arguments, state));
    emit_under(arguments[0], body);
    Values yields = arguments;
    yields.resize(state);
    return joined({yields, flatten(test.arguments, body.yields)});
  }));
  mask_ = outer;
  const Values results = out_.emit(Op::while_, types, operands, {}, std::move(regions));
  unflatten_parts(node.results, after(results, 1));
}

void Subgroup::control(const ir::Node& node) {
  const auto uniform = [&](ValueId value) { return values_[value].uniform(); };
  if (node.op == Op::if_) return uniform(node.operands[0]) ? uniform_if(node) : divergent_if(node);
  if (node.op == Op::while_) {
    return varies(node.regions[0].yields[0]) ? divergent_while(node) : uniform_while(node);
  }
  const bool together = std::all_of(node.operands.begin(), node.operands.begin() + 3, uniform);
  return together ? uniform_for(node) : divergent_for(node);
}

}  // namespace heddle::codegen::cpu
