// Vectors as lists of words, and the operations that go lane by lane.
#include <algorithm>

#include "base/fail.h"
#include "codegen/ptx/printer.h"

namespace heddle::codegen::ptx {

using ir::Node;
using ir::Op;
using ir::ValueId;

/// Two lanes of 8 bits leave half of their word undefined.
int Printer::lanes_per_word(Type type) {
  if (type.dtype == DType::boolean) return 1;
  return std::clamp(4 / size_of(type.dtype), 1, type.lanes);
}

Operands Printer::fresh_words(Type type) {
  Operands words(type.lanes / lanes_per_word(type));
  for (Operand& word : words) word = out_.fresh(width_of(type.dtype));
  return words;
}

Piece Printer::piece(ValueId value, int index) const {
  const int each = lanes_per_word(type(value));
  return {words_[value].at(index / each), index % each * size_of(type(value).dtype)};
}

Operand Printer::lane(ValueId value, int index) {
  if (!type(value).is_vector()) return scalar(value);
  return extract(out_, type(value).dtype, piece(value, index));
}

/// One word with the pieces end to end. Each nibble of a `prmt` picks a byte out of two words.
Operand Printer::pack(std::span<const Piece> pieces, int bytes_each) {
  Operands sources;
  unsigned selector = 0;
  int filled = 0;
  for (const Piece& piece : pieces) {
    auto source = std::ranges::find(sources, piece.word);
    if (source == sources.end()) source = sources.insert(source, piece.word);
    for (int i = 0; i < bytes_each; ++i)
      selector |= (4 * (source - sources.begin()) + piece.byte + i) << 4 * filled++;
  }
  if (sources.size() > 2) {
    const std::array<Piece, 2> halves{{{pack(pieces.first(2), 1)}, {pack(pieces.last(2), 1)}}};
    return pack(halves, 2);
  }
  if (selector == 0x3210U % (1U << 4 * filled)) return sources[0];
  return out_.compute(Width::b32, "prmt.b32",
                      {sources.front(), sources.back(), fmt::format("{:#x}", selector)});
}

void Printer::define_lanes(ValueId value, const std::function<Operand(int)>& lane_at) {
  const int each = lanes_per_word(type(value));
  Operands words;
  for (int first = 0; first < type(value).lanes; first += each) {
    std::vector<Piece> pieces(each);
    for (int i = 0; i < each; ++i) pieces[i].word = lane_at(first + i);
    words.push_back(each == 1 ? pieces[0].word : pack(pieces, size_of(type(value).dtype)));
  }
  words_[value] = std::move(words);
}

void Printer::print_constant(const Node& node) {
  const Type whole = type(node.result());
  const int each = lanes_per_word(whole);
  std::uint64_t bits = node.attributes[0];
  for (int i = 1; i < each; ++i) bits = bits << 8 * size_of(whole.dtype) | node.attributes[0];
  words_[node.result()].assign(whole.lanes / each,
                               literal(out_, each == 1 ? whole.dtype : DType::u32, bits));
}

void Printer::print_lane_move(const Node& node) {
  const Type whole = type(node.result());
  std::vector<Piece> pieces;
  if (node.op == Op::splat) {
    pieces.assign(whole.lanes, piece(node.operands[0], 0));
  } else if (node.op == Op::pick_lanes) {
    for (const std::int64_t index : node.attributes)
      pieces.push_back(piece(node.operands[0], static_cast<int>(index)));
  } else {
    for (const ValueId part : node.operands) {
      for (int i = 0; i < type(part).lanes; ++i) pieces.push_back(piece(part, i));
    }
  }
  const int each = lanes_per_word(whole);
  Operands& words = words_[node.result()] = {};
  for (int first = 0; first < whole.lanes; first += each) {
    words.push_back(each == 1 ? extract(out_, whole.dtype, pieces[first])
                              : pack(std::span(pieces).subspan(first, each), size_of(whole.dtype)));
  }
}

void Printer::print_lanewise(const Node& node) {
  const Type input = type(node.operands.back());
  const auto gather = [&](const std::function<Operand(ValueId)>& part) {
    Operands parts(node.operands.size());
    std::ranges::transform(node.operands, parts.begin(), part);
    return parts;
  };
  const bool on_bits = node.op >= Op::bit_and && node.op <= Op::bit_not;
  const bool by_words =
      lanes_per_word(input) > 1 && (on_bits || (is_floating(input.dtype) && node.op != Op::select));
  if (!by_words) {
    define_lanes(node.result(), [&](int i) {
      return arithmetic(out_, node.op, input.dtype,
                        gather([&](ValueId value) { return lane(value, i); }));
    });
    return;
  }
  Operands& words = words_[node.result()] = words_[node.operands[0]];
  for (std::size_t i = 0; i < words.size(); ++i) {
    const Operands parts = gather([&](ValueId value) { return words_[value][i]; });
    words[i] = on_bits ? arithmetic(out_, node.op, DType::u32, parts)
                       : packed_arithmetic(out_, node.op, input.dtype, parts);
  }
}

void Printer::print_cast(const Node& node) {
  const ValueId source = node.operands[0];
  const DType from = type(source).dtype;
  const Type to = type(node.result());
  if (from == to.dtype) {
    words_[node.result()] = words_[source];
  } else if (ir::is_small_float(to.dtype) && size_of(to.dtype) == 2 && to.is_vector()) {
    Operands& words = words_[node.result()] = {};
    for (int i = 0; i < to.lanes; i += 2)
      words.push_back(
          narrow_pair(out_, to.dtype, lane(source, i), lane(source, i + 1), capability_));
  } else {
    define_lanes(node.result(), [&](int i) {
      if (ir::is_small_float(from)) return widen_float(out_, from, piece(source, i));
      if (ir::is_small_float(to.dtype))
        return narrow_float(out_, to.dtype, lane(source, i), capability_);
      return convert(out_, from, to.dtype, lane(source, i));
    });
  }
}

void Printer::print_bitcast(const Node& node) {
  const ValueId source = node.operands[0];
  const Type to = type(node.result());
  // A literal has a type, which a register does not.
  Operands from = words_[source];
  for (Operand& word : from) word = in_register(out_, width(source), word);
  Operands& words = words_[node.result()] = {};
  if (width(source) == width(node.result())) {
    words = from;
    if (!to.is_vector()) words[0] = extract(out_, to.dtype, {from[0]});
  } else if (width(source) == Width::b32) {
    for (std::size_t i = 0; i < from.size(); i += 2)
      words.push_back(out_.compute(Width::b64, "mov.b64", {braced({from[i], from[i + 1]})}));
  } else {
    words = fresh_words(to);
    for (std::size_t i = 0; i < from.size(); ++i)
      out_.emit("mov.b64", {braced({words[2 * i], words[2 * i + 1]}), from[i]});
  }
}

/// In a chain, where each product of a dot product can be fused with its add.
void Printer::print_reduce_lanes(const Node& node) {
  const ValueId source = node.operands[0];
  Operand total = lane(source, 0);
  for (int i = 1; i < type(source).lanes; ++i) {
    total = arithmetic(out_, static_cast<Op>(node.attributes[0]), type(source).dtype,
                       {total, lane(source, i)});
  }
  words_[node.result()] = {total};
}

}  // namespace heddle::codegen::ptx
