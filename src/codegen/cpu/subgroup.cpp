#include "codegen/cpu/subgroup.h"

#include <algorithm>

namespace heddle::codegen::cpu {

Subgroup::Subgroup(const ir::Kernel& source, int width, Emitter& out)
    : source_(source),
      width_(width),
      out_(out),
      uniformity_(ir::analyze_uniformity(source, width)),
      values_(source.values.size()) {
  for (const ir::Parameter& parameter : source.parameters) {
    values_[parameter.value].scalar = parameter.value;
  }
  for (const ir::SharedArray& array : source.shared) values_[array.value].scalar = array.value;
}

void Subgroup::enter(ValueId index) {
  index_ = index;
  mask_ = kNoValue;
  if (source_.block_threads() % width_ == 0) return;
  const Spread thread = counting(out_.binary(Op::multiply, index, out_.i32(width_)));
  mask_ = out_.compare(Op::less, thread.parts[0],
                       out_.constant(wide(DType::i32), source_.block_threads()));
}

Values Subgroup::parts(const Spread& spread) {
  if (!spread.uniform()) return spread.parts;
  Values result;
  for (int lane = 0; lane < out_.type(spread.scalar).lanes; ++lane) {
    result.push_back(out_.splat(out_.slice(spread.scalar, lane, 1), width_));
  }
  return result;
}

ValueId Subgroup::masked(ValueId condition) {
  return mask_ == kNoValue ? condition : out_.binary(Op::bit_and, mask_, condition);
}

ValueId Subgroup::first_active() {
  if (mask_ == kNoValue) return out_.i32(0);
  const Type type = wide(DType::i32);
  const ValueId lanes = out_.iota(type);
  return out_.reduce(Op::min, out_.select(mask_, lanes, out_.constant(type, width_)));
}

ValueId Subgroup::lane_of(ValueId vector, ValueId lane) {
  const DType dtype = out_.type(vector).dtype;
  const Type bits = wide(dtype == DType::boolean ? dtype : bits_of(dtype));
  const ValueId lanes = out_.iota(wide(DType::i32));
  const ValueId chosen = out_.compare(Op::equal, lanes, out_.splat(lane, width_));
  const ValueId zero = out_.constant(bits, 0);
  const ValueId alone = out_.select(chosen, out_.bitcast(vector, bits), zero);
  return out_.bitcast(out_.reduce(Op::bit_or, alone), dtype);
}

Spread Subgroup::conform(ValueId value, Spread spread) {
  if (spread.uniform()) return spread;
  if (varies(value) && !strided(value)) return {kNoValue, std::move(spread.parts)};
  if (spread.scalar == kNoValue) {
    // Only active lanes are sure to hold what the analysis says.
    const ValueId lane = first_active();
    Values lanes;
    for (const ValueId part : spread.parts) lanes.push_back(lane_of(part, lane));
    spread.scalar = out_.concatenate(lanes);
    if (varies(value)) {
      const DType dtype = source_.type(value).dtype;
      const ValueId stride = out_.constant(dtype, *uniformity_.stride[value]);
      const ValueId distance = out_.binary(Op::multiply, out_.cast(lane, dtype), stride);
      spread.scalar = out_.binary(Op::subtract, spread.scalar, distance);
    }
  }
  if (!varies(value)) spread.parts.clear();
  return spread;
}

void Subgroup::bind(ValueId value, Spread spread) {
  values_[value] = conform(value, std::move(spread));
}

Spread Subgroup::lanewise(Op op, DType result, const std::vector<Spread>& operands) {
  Spread spread;
  Values scalars;
  for (const Spread& operand : operands) scalars.push_back(operand.scalar);
  if (std::ranges::count(scalars, kNoValue) == 0) {
    spread.scalar = out_.emit(op, {result, out_.type(scalars[0]).lanes}, scalars);
  }
  if (std::ranges::all_of(operands, &Spread::uniform)) return spread;
  std::vector<Values> inputs;
  inputs.reserve(operands.size());
  for (const Spread& operand : operands) inputs.push_back(parts(operand));
  for (std::size_t lane = 0; lane < inputs[0].size(); ++lane) {
    Values vectors;
    for (const Values& input : inputs) vectors.push_back(input[lane]);
    spread.parts.push_back(out_.emit(op, wide(result), vectors));
  }
  return spread;
}

Spread Subgroup::counting(ValueId first) {
  const ValueId lanes = out_.iota(wide(DType::i32));
  return {first, {out_.binary(Op::add, out_.splat(first, width_), lanes)}};
}

Spread Subgroup::position(const ir::Node& node) {
  if (node.op == Op::subgroup_index) return {index_};
  if (node.op == Op::lane_index) return counting(out_.i32(0));
  const std::int64_t axis = node.attributes[0];
  const int extent = source_.block.at(axis);
  if (extent == 1) return {out_.i32(0)};
  int below = 1;
  for (int inner = 0; inner < axis; ++inner) below *= source_.block.at(inner);
  Spread index = counting(out_.binary(Op::multiply, index_, out_.i32(width_)));
  if (below > 1) index = lanewise(Op::divide, DType::i32, {index, {out_.i32(below)}});
  if (below * extent < source_.block_threads()) {
    index = lanewise(Op::remainder, DType::i32, {index, {out_.i32(extent)}});
  }
  return below == 1 && extent % width_ == 0 ? counting(index.scalar) : index;
}

Spread Subgroup::less(ValueId a, ValueId b) {
  const Spread& first = values_[a];
  const Spread& end = values_[b];
  if (source_.type(a) != Type(DType::i64) || !consecutive(a, 1) || !end.uniform()) {
    return lanewise(Op::less, DType::boolean, {first, end});
  }
  // The usual bounds check. Counting the lanes that pass spares vectors of 64-bit indices.
  const ValueId room = out_.cast(out_.binary(Op::subtract, end.scalar, first.scalar), DType::u64);
  const ValueId most = out_.binary(Op::min, room, out_.constant(DType::u64, width_));
  const ValueId any = out_.compare(Op::less, first.scalar, end.scalar);
  const ValueId zero = out_.i32(0);
  const ValueId count = out_.select(any, out_.cast(most, DType::i32), zero);
  const ValueId lanes = out_.iota(wide(DType::i32));
  return {any, {out_.compare(Op::less, lanes, out_.splat(count, width_))}};
}

Spread Subgroup::bitcast(const Values& parts, Type to) {
  const DType from = out_.type(parts[0]).dtype;
  const int from_bits = 8 * size_of(from);
  const int to_bits = 8 * size_of(to.dtype);
  const auto shifted = [&](Op op, ValueId value, int count) {
    return count == 0 ? value : out_.binary(op, value, out_.constant(out_.type(value), count));
  };
  Spread result;
  for (int lane = 0; lane < to.lanes; ++lane) {
    ValueId bits = kNoValue;
    for (int done = 0; done < to_bits; done += from_bits) {
      const int place = lane * to_bits + done;
      ValueId piece = out_.bitcast(parts[place / from_bits], wide(bits_of(from)));
      piece = out_.cast(shifted(Op::shift_right, piece, place % from_bits), bits_of(to.dtype));
      piece = shifted(Op::shift_left, piece, done);
      bits = done == 0 ? piece : out_.binary(Op::bit_or, bits, piece);
    }
    result.parts.push_back(out_.bitcast(bits, wide(to.dtype)));
  }
  return result;
}

Spread Subgroup::compute(const ir::Node& node) {
  if (node.op == Op::less) return less(node.operands[0], node.operands[1]);
  const Type type = source_.type(node.result());
  std::vector<Spread> operands;
  Values scalars;
  for (const ValueId operand : node.operands) {
    operands.push_back(values_[operand]);
    scalars.push_back(values_[operand].scalar);
  }
  if (ir::is_lanewise(node.op)) return lanewise(node.op, type.dtype, operands);
  if (std::ranges::all_of(operands, &Spread::uniform)) return {out_.clone(node, scalars)[0]};

  Values lanes;
  for (const Spread& operand : operands) append(lanes, parts(operand));
  Spread result;
  switch (node.op) {
    case Op::bitcast:
      result = bitcast(lanes, type);
      if (scalars[0] != kNoValue) result.scalar = out_.clone(node, scalars)[0];
      break;
    case Op::splat:
      result.parts.assign(type.lanes, lanes[0]);
      break;
    case Op::pick_lanes:
      for (const std::int64_t lane : node.attributes) result.parts.push_back(lanes[lane]);
      break;
    case Op::reduce_lanes:
      for (std::size_t half = lanes.size() / 2; half > 0; half /= 2) {
        for (std::size_t i = 0; i < half; ++i) {
          lanes[i] = out_.binary(static_cast<Op>(node.attributes[0]), lanes[i], lanes[i + half]);
        }
      }
      result.parts = {lanes[0]};
      break;
    default:
      result.parts = lanes;  // `concatenate`
  }
  return result;
}

void Subgroup::emit(const ir::Node& node) {
  out_.locate(node.location);
  switch (node.op) {
    case Op::constant:
      constants_[node.result()] = node.attributes[0];
      return bind(node.result(), compute(node));
    case Op::thread_index:
    case Op::subgroup_index:
    case Op::lane_index:
      return bind(node.result(), position(node));
    case Op::load:
      return bind(node.result(), load(node));
    case Op::store:
      return store(node);
    case Op::prefetch:
      if (const ValueId index = values_[node.operands[1]].scalar; index != kNoValue) {
        out_.clone(node, {node.operands[0], index});
      }
      return;
    case Op::atomic:
      return bind(node.result(), atomic(node));
    case Op::fence:
      out_.clone(node, {});
      return;
    case Op::barrier:
    case Op::subgroup_barrier:
      return;  // The lanes of a vector are always in step.
    case Op::shuffle:
    case Op::shuffle_xor:
      return bind(node.result(), shuffle(node));
    case Op::ballot:
      return bind(node.result(), ballot(node));
    case Op::subgroup_reduce:
      return bind(node.result(), reduce(node));
    case Op::if_:
    case Op::for_:
    case Op::while_:
      return control(node);
    default:
      return bind(node.result(), compute(node));
  }
}

}  // namespace heddle::codegen::cpu
