#include "libs/blas/decoder.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "libs/serial.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kWidestSpan = 256;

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

/// Division by a power of two, of what is never negative.
Value over(const Value& x, int divisor) {
  return x >> std::countr_zero(static_cast<unsigned>(divisor));
}

Value as_f32(const Value& x) {
  return cast(is_integer(x.dtype()) ? cast(x, DType::i32) : x, DType::f32);
}

/// An f16 has room in its fraction for two planes of four bits, which saves a shift.
bool lies_high(const Encoding& encoding, int plane, DType dtype) {
  return dtype == DType::f16 && encoding.code_bits + encoding.top_bits == 4 && plane % 2 == 1;
}

/// The groups at `places` after group `first` of a header of Q4_K or Q5_K. It has f16 units for the
/// scales and the minima, and then six-bit factors of each: a byte for each of the first four
/// groups, whose two spare bits are the top of a later group's, and a half byte for the rest of
/// that.
Decoder::Group read_header(const Value& header, const Value& first, int count,
                           const std::vector<int>& places) {
  std::vector<Value> shifts;
  shifts.reserve(places.size());
  for (const int place : places) shifts.emplace_back(8 * place);
  const Value shift = concatenate(shifts) + (first & (4 - count)) * 8;
  const Value units = bitcast(lane(header, 0), {DType::f16, 2});
  const auto part = [&](int kind) {
    const Value early = lane(header, 1 + kind);
    const Value late = (lane(header, 3) >> (4 * kind) & 0x0f0f0f0f) | (early >> 2 & 0xf0f0f0f0U);
    const Value bytes = select(first < 4, early, late);
    const Value all = shift.lanes() == 1 ? bytes : splat(bytes, shift.lanes());
    return as_f32(all >> shift & 63) *
           as_f32(libs::spread_lanes(units, std::vector(places.size(), kind)));
  };
  const Value scale = part(0);
  return {scale, -part(1)};
}

}  // namespace

int group_span(const QuantizedWeights& weights) {
  const Encoding& encoding = encoding_of(weights.format);
  if (encoding.is_gguf()) return kGroupWeights;
  const std::int64_t groups = weights.scales.size(1);
  const std::int64_t group = weights.codes.size(1) * encoding.planes() / groups;
  return static_cast<int>(groups == 1 ? kWidestSpan : std::gcd(group, kWidestSpan));
}

void Decoder::bind(libs::Arguments& arguments, const QuantizedWeights& weights) {
  const Encoding& encoding = encoding_of(weights.format);
  const std::int64_t k = row_weights(weights.format, weights.codes.size(1));
  const int span = group_span(weights);
  arguments.in("codes", weights.codes).choice("format", weights.format).choice("span", span);
  // The last bit of a code is worth 1 in the fractions of these numbers, so a code can be put
  // straight into one. As arguments they lie in registers, and masking and merging are then one
  // instruction.
  arguments.scalar("f16_1024", DType::u32, 0x64006400).scalar("f16_64", DType::u32, 0x54005400);
  arguments.scalar("bf16_128", DType::u32, 0x43004300);
  if (encoding.is_gguf()) {
    const RowLayout layout(encoding, k);
    arguments.count("tops_start", layout.tops).count("factors_start", layout.factors);
    arguments.count("scales_start", layout.scales).count("minima_start", layout.minima);
    return;
  }
  const std::int64_t groups = weights.scales.size(1);
  arguments.in("scales", weights.scales).in("zeros", weights.zeros);
  if (groups == 1) return;
  arguments.count("scales_per_row", groups);
  if (k / groups != span) arguments.count("group_size", k / groups);
}

Decoder::Decoder(const libs::Inputs& inputs)
    : inputs_(inputs), format_(inputs.choice<Format>("format")), encoding_(encoding_of(format_)) {}

Decoder::Stored Decoder::load_stored(const Value& row, const Value& k, int count,
                                     const Operand<>& when) const {
  const Value place = cast(k, DType::i32);
  Stored stored;
  if (encoding_.has_headers()) {
    const Value start = inputs_.scalar("factors_start") + over(place, kSuperWeights) * 8;
    const Value header = inputs_.array("codes").load({row, start}, 8, {when, true});
    return {bitcast(header, {DType::u32, 4}), over(place, kGroupWeights) & 7};
  }
  if (encoding_.is_gguf()) {
    const auto add = [&](std::string_view start, int weights) {
      const int lanes = std::max(count * kGroupWeights / weights, 1);
      stored.push_back(inputs_.array("codes").load(
          {row, inputs_.scalar(start) + over(place, weights)}, lanes, {when, true}));
    };
    add("scales_start", encoding_.block_weights());
    if (encoding_.has_minimum) add("minima_start", encoding_.block_weights());
    if (encoding_.has_factors) add("factors_start", kGroupWeights);
    return stored;
  }
  const auto load = [&](const libs::Array& array) {
    if (!inputs_.has("scales_per_row")) return array.load({row, 0}, 1, {.when = when});
    std::vector<Value> lanes;
    for (int first = 0; first < count * kGroupWeights; first += span()) {
      const Value group = inputs_.has("group_size") ? (place + first) / inputs_.scalar("group_size")
                                                    : over(place + first, span());
      const Value inside = first == 0 ? group : min(group, inputs_.scalar("scales_per_row") - 1);
      lanes.push_back(array.load({row, inside}, 1, {.when = when}));
    }
    return concatenate(lanes);
  };
  stored.push_back(load(inputs_.array("scales")));
  if (format_ == Format::int4) stored.push_back(load(inputs_.array("zeros")));
  return stored;
}

Decoder::Group Decoder::group_of(const Stored& stored, int count,
                                 const std::vector<int>& places) const {
  if (encoding_.has_headers()) return read_header(stored[0], stored[1], count, places);
  const auto part = [&](std::size_t index) {
    const Value& all = stored.at(index);
    std::vector<int> lanes;
    lanes.reserve(places.size());
    for (const int place : places) lanes.push_back(place * all.lanes() / count);
    return all.lanes() == 1 ? all : libs::spread_lanes(all, lanes);
  };
  if (!encoding_.is_gguf())
    return {part(0), stored.size() > 1 ? std::optional(part(1)) : std::nullopt};
  const auto half = [&](std::size_t index) {
    const Value bits = part(index);
    return bitcast(bits, {DType::f16, bits.lanes()});
  };
  if (!encoding_.has_factors)
    return {half(0), encoding_.has_minimum ? std::optional(half(1)) : std::nullopt};
  const Value factors = cast(part(stored.size() - 1), DType::i32);
  const Value unit = as_f32(half(0));
  return {unit * as_f32(factors << 24 >> 24), unit * as_f32(factors << 16 >> 24)};
}

Decoder::Group Decoder::blank_group() const {
  const DType dtype = !encoding_.is_gguf()    ? inputs_.array("scales").dtype()
                      : encoding_.has_factors ? DType::f32
                                              : DType::f16;
  const Value zero = constant(dtype, 0);
  if (format_ == Format::int4) return {zero, constant(DType::u8, 0)};
  return {zero,
          encoding_.has_minimum || encoding_.has_factors ? std::optional(zero) : std::nullopt};
}

Value Decoder::scale(const Group& group, int plane) const {
  return as_f32(encoding_.scales_halves() && plane >= 2 ? group.second.value() : group.scale);
}

std::optional<Value> Decoder::offset(const Group& group) const {
  if (format_ == Format::int4)
    return -as_f32(group.scale) * as_f32(cast(group.second.value(), DType::i32) & 15);
  return encoding_.has_minimum ? std::optional(as_f32(group.second.value())) : std::nullopt;
}

Value Decoder::scaled(const Value& levels, const Value& scale, const Group& group) const {
  return encoding_.has_minimum ? levels * scale + as_f32(group.second.value()) : levels * scale;
}

Value Decoder::tops_place(const Value& k) const {
  const int weights = encoding_.units_per_top() * encoding_.unit_weights();
  return inputs_.scalar("tops_start") + over(k, weights) * 8;
}

Value Decoder::own_tops(const Value& tops, const Operand<>& unit) const {
  return tops >>
         ((cast(unit, DType::i32) & (encoding_.units_per_top() - 1)) * (2 * encoding_.top_bits));
}

Decoder::Unit Decoder::load_unit(const Value& row, const Value& k, const Access& access) const {
  const auto load = [&](const Value& place) {
    return inputs_.array("codes").load({row, place}, 8, {access.when, true, access.streaming});
  };
  const Value codes = load(over(k, planes()));
  if (encoding_.top_bits == 0) return {codes, std::nullopt};
  const Value tops = bitcast(load(tops_place(k)), {DType::u32, 4});
  return {codes, bitcast(own_tops(tops, over(k, kGroupWeights)), {DType::u16, 8})};
}

Value Decoder::decode(const Unit& unit, const Operand<>& first, int lanes, const Group& group,
                      bool together) const {
  const Value start = cast(first, DType::i32);
  const auto spread = [&](const Value& narrow) -> Value {
    const Value wide = cast(narrow, DType::i32);
    if (lanes >= 8) return concatenate(std::vector<Value>(lanes / 8, wide));
    return select((start & 4) == 0, slice_lanes(wide, 0, 4), slice_lanes(wide, 4, 4));
  };
  const Value plane = (start >> 3) + (iota(DType::i32, lanes) >> 3);
  const Value low = spread(unit.codes) >> (plane * encoding_.code_bits);
  const Value own_scale = encoding_.scales_halves()
                              ? Value(select(start < 16, scale(group, 0), scale(group, 2)))
                              : scale(group, 0);
  if (format_ == Format::nf4) return look_up_nf4(low, together) * own_scale;
  if (encoding_.code_bits == 8) return as_f32(low << 24 >> 24) * own_scale;
  Variable code = low & 15;
  if (unit.tops) {
    const Value top = spread(*unit.tops) >> ((plane & 1) * encoding_.top_bits + (plane >> 1) * 8);
    code |= (top & ((1 << encoding_.top_bits) - 1)) << 4;
  }
  const Value zero = format_ == Format::int4 ? cast(group.second.value(), DType::i32) & 15
                                             : Value(encoding_.centre);
  return scaled(as_f32(code - zero), own_scale, group);
}

Decoder::Unit Decoder::word(const Value& codes, const std::optional<Value>& tops,
                            const Operand<>& unit) const {
  return {codes, tops ? std::optional(own_tops(*tops, unit)) : std::nullopt};
}

Decoder::Field Decoder::field(const Unit& word, int plane) const {
  if (encoding_.code_bits == 8) return {word.codes ^ 0x80808080U, 8 * plane};
  if (!word.tops) return {word.codes, 4 * plane};
  // Two planes at once, as bytes with something else above each code.
  const Value low = word.codes >> (plane % 2 * 4);
  const Value high = *word.tops >> (plane % 2 * encoding_.top_bits) << 4;
  return {(low & 0x0f0f0f0fU) | (high & 0xf0f0f0f0U), plane / 2 * 8};
}

int Decoder::exponent(int plane, int second) const {
  const int shift =
      16 * second + (encoding_.top_bits > 0 ? plane / 2 * 8 : plane * encoding_.code_bits);
  // A code is converted where it lies, unless it would have the sign bit.
  return is_linear() && static_cast<std::int32_t>(code_mask() << shift) > 0 ? shift : 0;
}

Value Decoder::widen(const Unit& word, int plane, int second) const {
  const auto [bits, shift] = field(word, plane);
  const int left = exponent(plane, second);
  const Value code =
      cast((bits >> (shift + 16 * second - left)) & (code_mask() << left), DType::i32);
  return is_linear() ? as_f32(code) : select_nf4(code);
}

int Decoder::bias(int plane, DType dtype) const {
  if (dtype == DType::bf16) return encoding_.code_bits == 8 ? 0 : 128 + excess();
  return (lies_high(encoding_, plane, dtype) ? 64 : 1024) + excess();
}

Value Decoder::biased_pair(const Unit& word, int plane, DType dtype) const {
  const bool high = lies_high(encoding_, plane, dtype);
  const Value base = inputs_.scalar(dtype == DType::bf16 ? "bf16_128"
                                    : high               ? "f16_64"
                                                         : "f16_1024");
  const auto number = [&](const Value& bits, std::uint32_t mask) {
    return bitcast((bits & (mask * 0x10001)) | base, {dtype, 2});
  };
  if (dtype == DType::bf16 && encoding_.code_bits == 8) {
    // The sign bit of an i8 is worth -128. In bf16 it doubles the base of 128.
    const Value codes = word.codes >> (8 * plane);
    return number(codes, 0x7f) - number(codes, 0x80);
  }
  const auto [bits, shift] = field(word, plane);
  const int left = high ? 4 : 0;
  return number(bits >> (shift - left), code_mask() << left);
}

Value Decoder::decode_pair(const Unit& word, int plane, const Group& group, DType dtype) const {
  if (format_ == Format::nf4) {
    const Value codes = word.codes >> (4 * plane);
    const Value both = cast(concatenate({codes, codes >> 16}), DType::i32);
    return cast(look_up_nf4(both, true) * scale(group, plane), dtype);
  }
  const Value pair = biased_pair(word, plane, dtype);
  // A zero becomes a number as a code does.
  const auto zeros = [&] {
    const Value zero = (cast(group.second.value(), DType::u32) & 15) * 0x110011;
    return biased_pair({zero, std::nullopt}, lies_high(encoding_, plane, dtype) ? 1 : 0, dtype);
  };
  const int excess = bias(plane, dtype);
  const Value whole = format_ == Format::int4 ? pair - zeros() : excess == 0 ? pair : pair - excess;
  if (group.scale.dtype() == dtype && !encoding_.has_minimum) return whole * splat(group.scale, 2);
  return cast(scaled(cast(whole, DType::f32), scale(group, plane), group), dtype);
}

}  // namespace heddle::blas
