#include "ir/emitter.h"

#include <bit>
#include <unordered_map>
#include <utility>

namespace heddle::ir {

DType bits_of(DType dtype) {
  const int step = std::countr_zero(static_cast<unsigned>(size_of(dtype)));
  return static_cast<DType>(static_cast<int>(DType::u8) + step);
}

std::vector<Type> Emitter::types(const Values& values) const {
  std::vector<Type> result;
  for (const ValueId value : values) result.push_back(type(value));
  return result;
}

Values Emitter::emit(Op op, const std::vector<Type>& types, Values operands, Attributes attributes,
                     std::vector<Region> regions) {
  Values results;
  for (const Type type : types) results.push_back(kernel_.add_value(type));
  region_->nodes.push_back(
      {op, std::move(operands), std::move(attributes), results, std::move(regions), location_});
  return results;
}

ValueId Emitter::emit(Op op, Type type, Values operands, Attributes attributes) {
  return emit(op, std::vector{type}, std::move(operands), std::move(attributes), {})[0];
}

void Emitter::effect(Op op, Values operands, Attributes attributes) {
  emit(op, {}, std::move(operands), std::move(attributes), {});
}

Values Emitter::clone(const Node& node, Values operands) {
  return emit(node.op, types(node.results), std::move(operands), node.attributes, {});
}

Region Emitter::region(const std::vector<Type>& arguments,
                       const std::function<Values(const Values&)>& body) {
  Region result;
  for (const Type type : arguments) result.arguments.push_back(kernel_.add_value(type));
  Region* outer = std::exchange(region_, &result);
  result.yields = body(result.arguments);
  region_ = outer;
  return result;
}

ValueId Emitter::constant(Type type, std::int64_t bits) {
  const int width = 8 * size_of(type.dtype);
  if (width < 64) bits &= (std::int64_t{1} << width) - 1;
  return emit(Op::constant, type, {}, {bits});
}

ValueId Emitter::iota(Type type) {
  Values lanes;
  for (int lane = 0; lane < type.lanes; ++lane) lanes.push_back(constant(type.dtype, lane));
  return concatenate(lanes);
}

ValueId Emitter::compare(Op op, ValueId a, ValueId b) {
  return emit(op, {DType::boolean, type(a).lanes}, {a, b});
}

ValueId Emitter::select(ValueId condition, ValueId a, ValueId b) {
  return emit(Op::select, type(a), {condition, a, b});
}

ValueId Emitter::cast(ValueId value, DType dtype) {
  return type(value).dtype == dtype ? value : emit(Op::cast, {dtype, type(value).lanes}, {value});
}

ValueId Emitter::bitcast(ValueId value, Type to) {
  return type(value) == to ? value : emit(Op::bitcast, to, {value});
}

ValueId Emitter::splat(ValueId scalar, int lanes) {
  return lanes == 1 ? scalar : emit(Op::splat, {type(scalar).dtype, lanes}, {scalar});
}

ValueId Emitter::concatenate(const Values& values) {
  if (values.size() == 1) return values[0];
  int lanes = 0;
  for (const ValueId value : values) lanes += type(value).lanes;
  return emit(Op::concatenate, {type(values[0]).dtype, lanes}, values);
}

ValueId Emitter::pick(ValueId value, Attributes lanes) {
  const int count = static_cast<int>(lanes.size());
  if (!type(value).is_vector()) return splat(value, count);
  return emit(Op::pick_lanes, {type(value).dtype, count}, {value}, std::move(lanes));
}

ValueId Emitter::slice(ValueId value, int first, int count, int step) {
  if (count == type(value).lanes) return value;
  Attributes lanes;
  for (int i = 0; i < count; ++i) lanes.push_back(first + i * step);
  return pick(value, std::move(lanes));
}

ValueId Emitter::reduce(Op op, ValueId vector) {
  return emit(Op::reduce_lanes, type(vector).dtype, {vector}, {static_cast<std::int64_t>(op)});
}

ValueId Emitter::offset(ValueId index, std::int64_t count) {
  return count == 0 ? index : binary(Op::add, index, constant(type(index), count));
}

Values Emitter::when(ValueId condition, const std::function<Values()>& body) {
  std::vector<Region> regions;
  regions.push_back(region({}, [&](const Values&) { return body(); }));
  const std::vector<Type> results = types(regions[0].yields);
  regions.push_back(region({}, [&](const Values&) {
    Values zeros;
    for (const Type type : results) zeros.push_back(constant(type, 0));
    return zeros;
  }));
  return emit(Op::if_, results, {condition}, {}, std::move(regions));
}

void Emitter::repeat(int count, const std::function<void(ValueId)>& body) {
  if (count == 1) return body(i32(0));
  Values bounds{i32(0), i32(count), i32(1)};
  std::vector<Region> regions;
  regions.push_back(region({DType::i32}, [&](const Values& arguments) {
    body(arguments[0]);
    return Values{};
  }));
  // Unrolling these would only lengthen the compilation.
  emit(Op::for_, {}, std::move(bounds), {1}, std::move(regions));
}

ValueId Emitter::scratch(DType dtype, std::int64_t count) {
  const ValueId array = kernel_.add_value(dtype, Kind::shared);
  kernel_.shared.push_back({array, count, 64});
  return array;
}

void replace_nodes(Kernel& kernel,
                   const std::function<std::optional<Values>(Node&, Emitter&)>& replace) {
  std::unordered_map<ValueId, ValueId> replacements;
  const auto update = [&](Values& values) {
    for (ValueId& value : values) {
      if (const auto found = replacements.find(value); found != replacements.end())
        value = found->second;
    }
  };
  const std::function<void(Region&)> rewrite = [&](Region& region) {
    Emitter out(kernel, region);
    for (Node& node : std::exchange(region.nodes, {})) {
      update(node.operands);
      for (Region& inner : node.regions) rewrite(inner);
      out.locate(node.location);
      const Values results = node.results;
      if (const std::optional<Values> values = replace(node, out)) {
        for (std::size_t i = 0; i < results.size(); ++i) replacements[results[i]] = values->at(i);
      } else {
        out.keep(std::move(node));
      }
    }
    update(region.yields);
  };
  rewrite(kernel.body);
}

}  // namespace heddle::ir
