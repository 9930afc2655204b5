// Addresses, loads and stores.
#include <algorithm>

#include "base/fail.h"
#include "codegen/ptx/printer.h"

namespace heddle::codegen::ptx {

using ir::Kind;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

// In elements; it keeps an offset in bytes within the 32 bits that an address can have.
constexpr std::int64_t kLargestOffset = 1 << 24;

const char* space_name(Kind kind) {
  if (kind == Kind::global) return "global";
  return kind == Kind::shared ? "shared" : "local";
}

Operand bracketed(const Operand& base, std::int64_t offset) {
  return offset == 0 ? fmt::format("[{}]", base) : fmt::format("[{}+{}]", base, offset);
}

}  // namespace

/// A constant that the index ends by adding becomes the offset. That is exact for a 32-bit index
/// too: an index in bounds, less a small positive number, cannot have wrapped.
Printer::Address Printer::locate(const Node& node, std::size_t first, int lane_index) {
  const ValueId memory = node.operands[first];
  const int bytes = type(memory).bytes();
  ValueId index = node.operands[first + 1];
  std::int64_t offset = type(index).is_vector() ? 0 : lane_index;
  const auto as_offset = [&](ValueId value) {
    const auto number = constant(value);
    return number && *number >= 0 && *number <= kLargestOffset ? number : std::nullopt;
  };
  if (const auto whole = as_offset(index)) return {scalar(memory), (offset + *whole) * bytes};
  if (const Node* sum = definitions_[index]; sum != nullptr && sum->op == Op::add) {
    if (const auto part = as_offset(sum->operands[1])) {
      offset += *part;
      index = sum->operands[0];
    }
  }
  const DType dtype = type(index).dtype;
  Operands inputs{lane(index, lane_index), std::to_string(bytes), scalar(memory)};
  if (kernel_.kind(memory) == Kind::shared) {
    inputs[0] = convert(out_, dtype, DType::i32, inputs[0]);
    return {out_.compute(Width::b32, "mad.lo.s32", inputs), offset * bytes};
  }
  return {out_.compute(Width::b64, dtype == DType::i32 ? "mad.wide.s32" : "mad.lo.s64", inputs),
          offset * bytes};
}

AsmOperand Printer::address(const Node& node, std::size_t first, int extra_bytes) {
  const auto [base, offset] = locate(node, first);
  if (offset + extra_bytes == 0) return {.expression = base};
  const DType dtype = kernel_.kind(node.operands[first]) == Kind::shared ? DType::i32 : DType::i64;
  return {.expression =
              arithmetic(out_, Op::add, dtype, {base, std::to_string(offset + extra_bytes)})};
}

/// The descriptors of one tile differ by constants, and share the rest of their arithmetic.
AsmOperand Printer::descriptor(const Node& node, std::size_t first, std::uint64_t fixed) {
  const auto [base, offset] = locate(node, first);
  const bool apart = offset >= 0 && offset % 16 == 0;
  const Operand start = out_.compute(
      Width::b32, "bfe.u32", {apart ? base : address(node, first, 0).expression, "4", "14"});
  const Operand low =
      arithmetic(out_, Op::add, DType::u32,
                 {start, std::to_string((fixed & 0xffffffff) + (apart ? offset / 16 : 0))});
  return {.expression =
              out_.compute(Width::b64, "mov.b64", {fmt::format("{{{}, {}}}", low, fixed >> 32)})};
}

/// The mask is an access's last operand, where it has one.
Operand Printer::guard(const Node& access, int lane_index) {
  const bool masked = access.operands.size() == (access.op == Op::load ? 3 : 4);
  return masked ? lane(access.operands.back(), lane_index) : "";
}

void Printer::print_access(const Node& node) {
  if (const int bytes = wide_access_bytes(kernel_, node)) return print_wide_access(node, bytes);
  const DType dtype = type(node.operands[0]).dtype;
  const DType stored = dtype == DType::boolean ? DType::u8 : dtype;
  const std::string form =
      fmt::format("{}.{}", space_name(kernel_.kind(node.operands[0])), memory_type(stored));
  const auto place = [&](int i) {
    const auto [base, offset] = locate(node, 0, i);
    return bracketed(base, offset);
  };
  if (node.op == Op::load) {
    define_lanes(node.result(), [&](int i) {
      const Operand word = out_.fresh(width_of(stored));
      const Operand when = guard(node, i);
      if (!when.empty()) out_.move(width_of(stored), word, "0");
      out_.emit("ld." + form, {word, place(i)}, when);
      return convert(out_, stored, dtype, word);
    });
    return;
  }
  const ValueId value = node.operands[2];
  for (int i = 0; i < type(value).lanes; ++i) {
    const Operand word =
        in_register(out_, width_of(stored), convert(out_, dtype, stored, lane(value, i)));
    const Operand when = guard(node, i);
    out_.emit("st." + form, {place(i), word}, when);
  }
}

void Printer::print_wide_access(const Node& node, int bytes) {
  const bool loading = node.op == Op::load;
  const ValueId value = loading ? node.result() : node.operands[2];
  const Kind kind = kernel_.kind(node.operands[0]);
  const int word_bytes = width(value) == Width::b64 ? 8 : std::min(bytes, 4);
  const int each = bytes / word_bytes;
  const bool streaming =
      loading && kind == Kind::global && (node.attributes[0] & ir::kStreaming) != 0;
  const std::string opcode = fmt::format(
      "{}{}.b{}",
      streaming ? kStreamingLoad : fmt::format("{}.{}", loading ? "ld" : "st", space_name(kind)),
      each > 1 ? fmt::format(".v{}", each) : "", 8 * word_bytes);
  const Operand when = guard(node, 0);
  const auto [base, offset] = locate(node, 0);
  if (loading) words_[value] = fresh_words(type(value));
  Operands words = words_[value];
  for (Operand& word : words) {
    word = in_register(out_, width(value), word);
    if (loading && !when.empty()) out_.move(width(value), word, "0");
  }
  for (int first = 0; first < std::ssize(words); first += each) {
    const Operand data =
        each > 1 ? braced({words.begin() + first, words.begin() + first + each}) : words[first];
    const Operand place = bracketed(base, offset + first * word_bytes);
    out_.emit(opcode, loading ? Operands{data, place} : Operands{place, data}, when);
  }
}

}  // namespace heddle::codegen::ptx
