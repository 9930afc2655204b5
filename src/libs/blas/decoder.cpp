#include "libs/blas/decoder.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kWidestSpan = 256;
constexpr std::array<std::string_view, 4> kSpanNames{"span_32", "span_64", "span_128", "span_256"};

/// Each bit of a code halves the candidates.
Value select_nf4(const Value& codes, int first = 0, int count = 16) {
  if (count == 1) return constant({DType::f32, codes.lanes()}, kNf4Values.at(first));
  const Value low = select_nf4(codes, first, count / 2);
  const Value high = select_nf4(codes, first + count / 2, count / 2);
  return select((codes & (count / 2)) != 0, high, low);
}

Value look_up_nf4(const Value& codes, bool together) {
  if (!together || target().subgroup_size < 16) return select_nf4(codes);
  // Each 16 lanes hold the table, so the bits above a code make no difference.
  const Value table = select_nf4(lane_index());
  std::vector<Value> values;
  values.reserve(codes.lanes());
  for (int i = 0; i < codes.lanes(); ++i) values.push_back(shuffle(table, lane(codes, i)));
  return concatenate(values);
}

}  // namespace

int code_bits(Format format) { return format == Format::int8 ? 8 : 4; }

void Decoder::bind(libs::Arguments& arguments, const QuantizedWeights& weights) {
  const std::int64_t k = weights.codes.size(1) * 16 / code_bits(weights.format);
  const std::int64_t groups = weights.scales.size(1);
  const std::int64_t group = k / groups;
  const auto span = static_cast<unsigned>(groups == 1 ? kWidestSpan : std::gcd(group, kWidestSpan));
  arguments.in("codes", weights.codes).in("scales", weights.scales).in("zeros", weights.zeros);
  arguments.flag("nf4", weights.format == Format::nf4)
      .flag(kSpanNames.at(std::countr_zero(span / kBlock)), true);
  arguments.scalar("f16_base", DType::u32, 0x64006400).scalar("bf16_base", DType::u32, 0x43004300);
  if (groups == 1) return;
  if (group == span) {
    arguments.flag("groups_are_spans", true);
  } else {
    arguments.scalar("group_size", DType::i32, group);
  }
}

Decoder::Decoder(const libs::Inputs& inputs)
    : inputs_(inputs),
      format_(inputs.has("zeros") ? Format::int4
              : inputs.has("nf4") ? Format::nf4
                                  : Format::int8) {}

int Decoder::span() const {
  const auto* name = std::ranges::find_if(kSpanNames, [&](auto each) { return inputs_.has(each); });
  return kBlock << (name - kSpanNames.begin());
}

Decoder::Group Decoder::load_group(const Value& row, const Value& k, const Operand<>& when) const {
  const Value place = cast(k, DType::i32);
  const Value group = inputs_.has("group_size") ? place / inputs_.scalar("group_size")
                      : inputs_.has("groups_are_spans")
                          ? place >> std::countr_zero(static_cast<unsigned>(span()))
                          : Value(0);
  return {inputs_.array("scales").load({row, group}, 1, {.when = when}),
          format_ == Format::int4 ? inputs_.array("zeros").load({row, group}, 1, {.when = when})
                                  : constant(DType::u8, 0)};
}

Value Decoder::load_unit(const Value& row, const Value& k, const Access& access) const {
  const int shift = std::countr_zero(static_cast<unsigned>(planes()));
  return inputs_.array("codes").load({row, k >> shift}, 8, {access.when, true, access.streaming});
}

Value Decoder::to_weights(const Value& codes, const Group& group, bool together) const {
  const Value scale = cast(group.scale, DType::f32);
  if (format_ == Format::nf4) return look_up_nf4(codes, together) * scale;
  if (format_ == Format::int8) return cast(codes << 24 >> 24, DType::f32) * scale;
  return cast((codes & 15) - (cast(group.zero, DType::i32) & 15), DType::f32) * scale;
}

Value Decoder::decode(const Value& unit, const Operand<>& first, int lanes, const Group& group,
                      bool together) const {
  const Value start = cast(first, DType::i32);
  const Value wide = cast(unit, DType::i32);
  const auto spread = [&]() -> Value {
    if (lanes >= 8) return concatenate(std::vector<Value>(lanes / 8, wide));
    return select((start & 4) == 0, slice_lanes(wide, 0, 4), slice_lanes(wide, 4, 4));
  };
  const Value plane = (start >> 3) + (iota(DType::i32, lanes) >> 3);
  return to_weights(spread() >> (plane * code_bits(format_)), group, together);
}

Value Decoder::decode_pair(const Value& word, int plane, const Group& group, DType dtype) const {
  const Value codes = word >> (plane * code_bits(format_));
  if (format_ == Format::nf4) {
    const Value both = cast(concatenate({codes, codes >> 16}), DType::i32);
    return cast(to_weights(both, group, true), dtype);
  }
  // The last bit of this number's fraction is worth 1, so a code can be put straight into it.
  // As an argument it lies in a register, and masking and merging are then one instruction.
  const Value base = inputs_.scalar(dtype == DType::f16 ? "f16_base" : "bf16_base");
  const auto number = [&](const Value& bits) { return bitcast(bits | base, {dtype, 2}); };
  // The sign bit of an i8 is worth -128. In bf16 it doubles the base of 128.
  const Value whole =
      format_ == Format::int8
          ? number(codes & 0x007f007f) - number(codes & 0x00800080)
          : number(codes & 0x000f000f) - number((cast(group.zero, DType::u32) & 15) * 0x10001);
  if (group.scale.dtype() == dtype) return whole * splat(group.scale, 2);
  return cast(cast(whole, DType::f32) * cast(group.scale, DType::f32), dtype);
}

}  // namespace heddle::blas
