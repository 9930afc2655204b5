// A subgroup's loads, stores and atomics, and the exchanges between its threads.
#include <algorithm>

#include "codegen/cpu/subgroup.h"

namespace heddle::codegen::cpu {
namespace {

constexpr std::int64_t kNoFlags = 0;

Values with_mask(Values operands, ValueId mask) {
  if (mask != kNoValue) operands.push_back(mask);
  return operands;
}

/// The bits of the value that `op` leaves another unchanged with.
std::int64_t identity(Op op, DType dtype) {
  const std::uint64_t sign = std::uint64_t{1} << (8 * size_of(dtype) - 1);
  const std::uint64_t ones = dtype == DType::boolean ? 1 : ~std::uint64_t{0};
  std::uint64_t bits = 0;
  if (is_floating(dtype)) {
    const std::uint64_t one = dtype == DType::f32 ? 0x3f800000 : 0x3ff0000000000000;
    // Adding -0 changes nothing, and `min` and `max` ignore a NaN.
    bits = op == Op::add ? sign : op == Op::multiply ? one : sign - 1;
  } else if (op == Op::multiply) {
    bits = 1;
  } else if (op == Op::bit_and) {
    bits = ones;
  } else if (op == Op::min) {
    bits = is_signed_integer(dtype) ? sign - 1 : ones;
  } else if (op == Op::max && is_signed_integer(dtype)) {
    bits = sign;
  }
  return static_cast<std::int64_t>(bits);
}

}  // namespace

/// Whether the threads' runs of `lanes` elements at `index` lie end to end.
bool Subgroup::consecutive(ValueId index, int lanes) const {
  return strided(index) && uniformity_.stride[index] == lanes && !values_[index].uniform();
}

/// A mask for each lane of an access whose own mask, if it has one, is operand number `operand`.
Values Subgroup::access_masks(const ir::Node& node, std::size_t operand, int lanes) {
  if (node.operands.size() <= operand) return Values(lanes, mask_);
  Values masks = parts(values_[node.operands[operand]]);
  for (ValueId& mask : masks) mask = masked(mask);
  masks.resize(lanes, masks[0]);
  return masks;
}

Values Subgroup::indices(ValueId index, int lanes) {
  Values result = parts(values_[index]);
  for (auto lane = std::ssize(result); lane < lanes; ++lane) {
    result.push_back(out_.offset(result[0], lane));
  }
  return result;
}

/// From a vector for each lane to the order of memory, where a thread's lanes are neighbours.
Values Subgroup::interleave(Values parts) {
  if (parts[0] == kNoValue) return parts;
  const std::size_t half = parts.size() / 2;
  for (std::size_t round = half; round > 0; round /= 2) {
    Values next;
    for (std::size_t i = 0; i < half; ++i) {
      const ValueId pair = out_.concatenate({parts[i], parts[i + half]});
      for (const int first : {0, width_ / 2}) {
        Attributes lanes;
        for (int lane = 0; lane < width_; ++lane) {
          lanes.push_back(first + lane / 2 + lane % 2 * width_);
        }
        next.push_back(out_.pick(pair, lanes));
      }
    }
    parts = std::move(next);
  }
  return parts;
}

/// The inverse of `interleave`.
Values Subgroup::deinterleave(Values vectors) {
  const std::size_t half = vectors.size() / 2;
  for (std::size_t round = half; round > 0; round /= 2) {
    Values next(vectors.size());
    for (std::size_t i = 0; i < half; ++i) {
      const ValueId pair = out_.concatenate({vectors[2 * i], vectors[2 * i + 1]});
      next[i] = out_.slice(pair, 0, width_, 2);
      next[i + half] = out_.slice(pair, 1, width_, 2);
    }
    vectors = std::move(next);
  }
  return vectors;
}

Spread Subgroup::load(const ir::Node& node) {
  const ValueId memory = node.operands[0];
  const ValueId index = node.operands[1];
  const Type type = source_.type(node.result());
  const auto uniform = [&](ValueId operand) { return values_[operand].uniform(); };
  if (std::ranges::all_of(node.operands, uniform)) return compute(node);

  const bool whole = consecutive(index, type.lanes);
  Values masks = access_masks(node, 2, type.lanes);
  if (whole) masks = interleave(masks);
  const Values scattered = whole ? Values{} : indices(index, type.lanes);
  Values vectors;
  for (int i = 0; i < type.lanes; ++i) {
    const ValueId at = whole ? out_.offset(values_[index].scalar, i * width_) : scattered[i];
    vectors.push_back(
        out_.emit(Op::load, wide(type.dtype), with_mask({memory, at}, masks[i]), {kNoFlags}));
  }
  return {kNoValue, whole ? deinterleave(vectors) : vectors};
}

void Subgroup::store(const ir::Node& node) {
  const auto uniform = [&](ValueId operand) { return values_[operand].uniform(); };
  if (std::ranges::all_of(node.operands, uniform)) {
    Values scalars;
    for (const ValueId operand : node.operands) scalars.push_back(values_[operand].scalar);
    out_.clone(node, scalars);
    return;
  }
  const ValueId index = node.operands[1];
  const int lanes = source_.type(node.operands[2]).lanes;
  const bool whole = consecutive(index, lanes);
  Values masks = access_masks(node, 3, lanes);
  Values vectors = parts(values_[node.operands[2]]);
  if (whole) {
    masks = interleave(masks);
    vectors = interleave(vectors);
  }
  const Values scattered = whole ? Values{} : indices(index, lanes);
  for (int i = 0; i < lanes; ++i) {
    const ValueId at = whole ? out_.offset(values_[index].scalar, i * width_) : scattered[i];
    out_.effect(Op::store, with_mask({node.operands[0], at, vectors[i]}, masks[i]), {kNoFlags});
  }
}

/// An array that holds `vector`, so that a lane can be chosen while the kernel runs.
ValueId Subgroup::spill(ValueId vector) {
  const ValueId array = out_.scratch(out_.type(vector).dtype, width_);
  out_.effect(Op::store, {array, out_.i32(0), vector}, {kNoFlags});
  return array;
}

Spread Subgroup::atomic(const ir::Node& node) {
  const DType dtype = source_.type(node.result()).dtype;
  Values arrays;
  for (const ValueId operand : node.operands) {
    arrays.push_back(values_[operand].uniform() ? kNoValue : spill(part(operand)));
  }
  const ValueId active = mask_ == kNoValue ? kNoValue : spill(mask_);
  const ValueId results = spill(out_.constant(wide(dtype), 0));
  out_.repeat(width_, [&](ValueId lane) {
    const auto read = [&](ValueId array) {
      return out_.emit(Op::load, out_.type(array), {array, lane}, {kNoFlags});
    };
    const auto update = [&] {
      Values operands;
      for (std::size_t i = 0; i < arrays.size(); ++i) {
        operands.push_back(arrays[i] == kNoValue ? values_[node.operands[i]].scalar
                                                 : read(arrays[i]));
      }
      out_.effect(Op::store, {results, lane, out_.clone(node, operands)[0]}, {kNoFlags});
      return Values{};
    };
    if (active == kNoValue) {
      update();
    } else {
      out_.when(read(active), update);
    }
  });
  return {kNoValue, {out_.emit(Op::load, wide(dtype), {results, out_.i32(0)}, {kNoFlags})}};
}

Spread Subgroup::shuffle(const ir::Node& node) {
  const Spread& value = values_[node.operands[0]];
  if (value.uniform()) return value;
  const ValueId vector = value.parts[0];
  const bool exchange = node.op == Op::shuffle_xor;
  if (const auto found = constants_.find(node.operands[1]); found != constants_.end()) {
    const std::int64_t given = found->second & (width_ - 1);
    if (!exchange) return {out_.pick(vector, {given})};
    Attributes lanes;
    for (int lane = 0; lane < width_; ++lane) lanes.push_back(lane ^ given);
    return {kNoValue, {out_.pick(vector, lanes)}};
  }
  Spread lane = values_[node.operands[1]];
  if (exchange) lane = lanewise(Op::bit_xor, DType::i32, {lane, counting(out_.i32(0))});
  lane = lanewise(Op::bit_and, DType::i32, {lane, {out_.i32(width_ - 1)}});
  const DType dtype = out_.type(vector).dtype;
  const ValueId array = spill(vector);
  if (lane.uniform()) return {out_.emit(Op::load, dtype, {array, lane.scalar}, {kNoFlags})};
  return {kNoValue, {out_.emit(Op::load, wide(dtype), {array, lane.parts[0]}, {kNoFlags})}};
}

Spread Subgroup::ballot(const ir::Node& node) {
  const Type type = wide(DType::u32);
  const ValueId votes = out_.cast(masked(part(node.operands[0])), DType::u32);
  const ValueId bits = out_.binary(Op::shift_left, votes, out_.iota(type));
  return {out_.cast(out_.reduce(Op::bit_or, bits), DType::u64)};
}

Spread Subgroup::reduce(const ir::Node& node) {
  const auto op = static_cast<Op>(node.attributes[0]);
  ValueId vector = part(node.operands[0]);
  if (mask_ != kNoValue) {
    const Type type = out_.type(vector);
    vector = out_.select(mask_, vector, out_.constant(type, identity(op, type.dtype)));
  }
  return {out_.reduce(op, vector)};
}

}  // namespace heddle::codegen::cpu
