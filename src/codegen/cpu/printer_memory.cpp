// Loads, stores, prefetches and atomics.
#include "base/fail.h"
#include "codegen/cpu/emitter.h"
#include "codegen/cpu/printer.h"

namespace heddle::codegen::cpu {
namespace {

constexpr int kCacheLine = 64;

/// How a value lies in memory.
Type in_memory(Type type) {
  return type.dtype == DType::boolean ? Type(DType::u8, type.lanes) : type;
}

/// What an atomic operation makes of `old`, given its operands `value` and `expected`.
std::string updated(ir::Atomic kind, const std::string& old, const std::string& value,
                    const std::string& expected) {
  switch (kind) {
    case ir::Atomic::load:
      return old;
    case ir::Atomic::exchange:
      return value;
    case ir::Atomic::compare_exchange:
      return fmt::format("__builtin_memcmp(&{0}, &{2}, sizeof {0}) == 0 ? {1} : {0}", old, value,
                         expected);
    case ir::Atomic::min:
      return fmt::format("{0} < {1} ? {0} : {1}", old, value);
    case ir::Atomic::max:
      return fmt::format("{0} < {1} ? {1} : {0}", old, value);
    case ir::Atomic::add:
      return old + " + " + value;
    case ir::Atomic::bit_and:
      return old + " & " + value;
    case ir::Atomic::bit_or:
      return old + " | " + value;
    default:
      return old + " ^ " + value;
  }
}

}  // namespace

/// The arguments that tell a helper where an access goes.
std::string Printer::address(const ir::Node& node) {
  return operand(node, 0) + (type(node.operands[1]).is_vector() ? ", " : " + ") + operand(node, 1);
}

/// Operand `index` where that is a mask for each lane, else all lanes.
std::string Printer::lane_mask(const ir::Node& node, std::size_t index, int lanes) {
  if (node.operands.size() > index && type(node.operands[index]).is_vector()) {
    return operand(node, index);
  }
  return fmt::format("~({}){{0}}", type_name({DType::boolean, lanes}));
}

std::string Printer::load(const ir::Node& node) {
  const Type result = type(node.result());
  const Type index = type(node.operands[1]);
  const bool has_mask = node.operands.size() > 2;
  const bool each_lane = has_mask && type(node.operands[2]).is_vector();
  std::string helper = each_lane ? "load_masked" : "load";
  if (index.is_vector()) helper = fmt::format("gather_{}", index.dtype);
  std::string text = prelude_.helper(helper, in_memory(result)) + "(" + address(node);
  if (helper != "load") text += ", " + lane_mask(node, 2, result.lanes);
  text += ")";
  if (result.dtype == DType::boolean && result.is_vector()) {
    text = convert(text, in_memory(result), DType::boolean);
  }
  if (!has_mask || each_lane) return text;
  return fmt::format("{} ? {} : ({}){{0}}", operand(node, 2), text, type_name(result));
}

void Printer::print_store(const ir::Node& node) {
  const Type stored = type(node.operands[2]);
  const Type index = type(node.operands[1]);
  const bool has_mask = node.operands.size() > 3;
  const bool each_lane = has_mask && type(node.operands[3]).is_vector();
  std::string value = operand(node, 2);
  if (stored.dtype == DType::boolean && stored.is_vector()) {
    value = convert(value, stored, DType::u8);
  }
  std::string helper = each_lane ? "store_masked" : "store";
  if (index.is_vector()) helper = fmt::format("scatter_{}", index.dtype);
  if (helper != "store") value += ", " + lane_mask(node, 3, stored.lanes);
  const std::string guard = has_mask && !each_lane ? "if (" + operand(node, 3) + ") " : "";
  line(fmt::format("{}{}({}, {});", guard, prelude_.helper(helper, in_memory(stored)),
                   address(node), value));
}

void Printer::print_prefetch(const ir::Node& node) {
  const std::int64_t bytes = node.attributes[0];
  if (bytes <= kCacheLine) return line(fmt::format("__builtin_prefetch({});", address(node)));
  line(fmt::format("for (int i = 0; i < {}; i += {}) __builtin_prefetch((char*)({}) + i);", bytes,
                   kCacheLine, address(node)));
}

void Printer::print_atomic(const ir::Node& node) {
  const auto kind = static_cast<ir::Atomic>(node.attributes[0]);
  const bool relaxed = static_cast<MemoryOrder>(node.attributes[1]) == MemoryOrder::relaxed;
  const char* order = relaxed ? "__ATOMIC_RELAXED" : "__ATOMIC_SEQ_CST";
  const DType dtype = type(node.result()).dtype;
  const std::string place = address(node);
  const std::string old = name(node.result());
  const std::string next = updated(kind, old, operand(node, 2), name(node.operands.back()));
  if (kernel().kind(node.operands[0]) == ir::Kind::shared) {
    // One core runs the whole block.
    define(node.result(), "*(" + place + ")");
    return line(fmt::format("*({}) = {};", place, next));
  }
  if (kind == ir::Atomic::add && is_integer(dtype)) {
    return define(node.result(),
                  fmt::format("__atomic_fetch_add({}, {}, {})", place, operand(node, 2), order));
  }
  line(fmt::format("{} {};", scalar_type(dtype), old));
  line(fmt::format("__atomic_load({}, &{}, {});", place, old, order));
  if (kind == ir::Atomic::load) return;
  line(
      fmt::format("for ({} next; next = {}, !__atomic_compare_exchange({}, &{}, &next, 1, {}, "
                  "__ATOMIC_RELAXED);) {{}}",
                  scalar_type(dtype), next, place, old, order));
}

}  // namespace heddle::codegen::cpu
