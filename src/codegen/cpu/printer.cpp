#include "codegen/cpu/printer.h"

#include <numeric>

#include "base/fail.h"
#include "codegen/cpu/emitter.h"

namespace heddle::codegen::cpu {
namespace {

DType signed_integer(int size) {
  return size == 1 ? DType::i8 : size == 2 ? DType::i16 : size == 4 ? DType::i32 : DType::i64;
}

/// The operations that C has an operator for on vectors.
const char* vector_operator(Op op, DType dtype) {
  constexpr std::pair<Op, const char*> kOperators[] = {
      {Op::add, "+"},    {Op::subtract, "-"},    {Op::multiply, "*"},    {Op::bit_and, "&"},
      {Op::bit_or, "|"}, {Op::bit_xor, "^"},     {Op::equal, "=="},      {Op::not_equal, "!="},
      {Op::less, "<"},   {Op::less_equal, "<="}, {Op::shift_left, "<<"}, {Op::shift_right, ">>"}};
  for (const auto& [known, symbol] : kOperators) {
    if (known == op) return symbol;
  }
  return op == Op::divide && is_floating(dtype) ? "/" : nullptr;
}

}  // namespace

std::string Printer::unroll_hint(int unroll) {
  return unroll == 0 ? "" : fmt::format("#pragma GCC unroll {}", unroll);
}

std::string Printer::float_from_bits(DType dtype, std::uint64_t bits) {
  return fmt::format("((union {{ {} bits; {} real; }}){{{:#x}}}.real)", bits_of(dtype), dtype,
                     bits);
}

std::string Printer::math_function(Op op, DType dtype) {
  if (op == Op::rsqrt) return "1 / " + math_function(Op::sqrt, dtype);
  return "__builtin_" + CPrinter::math_function(op, dtype);
}

std::string Printer::integer_division(Op op, DType dtype, const std::string& a,
                                      const std::string& b) {
  const std::string quotient =
      fmt::format("{}({}, {})", prelude_.helper("divide_scalar", dtype), a, b);
  return op == Op::divide ? quotient : fmt::format("{} - {} * {}", a, quotient, b);
}

std::string Printer::bit_function(Op op, DType dtype, const std::string& a, const std::string& b) {
  if (op == Op::multiply_high) {
    const char* sign = is_signed_integer(dtype) ? "" : "unsigned ";
    return fmt::format("({}__int128){} * {} >> {}", sign, a, b, 8 * size_of(dtype));
  }
  const std::string name = fmt::format("{}_scalar", ir::info(op).name);
  return fmt::format("{}({})", prelude_.helper(name, bits_of(dtype)), a);
}

std::string Printer::filled(Type type, const std::string& scalar) {
  if (!type.is_vector()) return scalar;
  const std::string lane = type.dtype == DType::boolean ? "-" + scalar : scalar;
  return fmt::format("({}){{{}}}", type_name(type), fmt::join(std::vector(type.lanes, lane), ", "));
}

std::string Printer::lane(ValueId value, std::int64_t index) {
  if (type(value).is_vector()) return fmt::format("{}[{}]", name(value), index);
  return type(value).dtype == DType::boolean ? "-" + name(value) : name(value);
}

std::string Printer::concatenate(std::span<const ValueId> values) {
  if (values.size() == 1) return name(values[0]);
  const Type first = type(values[0]);
  std::vector<std::string> lanes;
  bool halves = first.is_vector();
  for (const ValueId value : values) {
    halves = halves && type(value) == first;
    for (int i = 0; i < type(value).lanes; ++i) lanes.push_back(lane(value, i));
  }
  if (!halves) {
    const Type whole{first.dtype, static_cast<int>(lanes.size())};
    return fmt::format("({}){{{}}}", type_name(whole), fmt::join(lanes, ", "));
  }
  std::vector<int> order(lanes.size());
  std::iota(order.begin(), order.end(), 0);
  const std::string low = concatenate(values.first(values.size() / 2));
  return fmt::format("__builtin_shufflevector({}, {}, {})", low,
                     concatenate(values.last(values.size() / 2)), fmt::join(order, ", "));
}

std::string Printer::pick_lanes(const ir::Node& node) {
  const ValueId source = node.operands[0];
  if (node.attributes.size() == 1) return lane(source, node.attributes[0]);
  // Picking straight from the halves leaves the pair, which may be too wide, unused.
  Values pair{source, source};
  const ir::Node* join = definition(source);
  if (join != nullptr && join->op == Op::concatenate && join->operands.size() == 2 &&
      type(join->operands[0]).is_vector()) {
    pair = join->operands;
  }
  return fmt::format("__builtin_shufflevector({}, {}, {})", name(pair[0]), name(pair[1]),
                     fmt::join(node.attributes, ", "));
}

std::string Printer::convert_small_float(const std::string& value, Type from, DType to) {
  const DType small = ir::is_small_float(to) ? to : from.dtype;
  const std::string name = fmt::format("{}_{}", small == to ? "to" : "from", small);
  if (from.is_vector()) {
    return fmt::format("{}({})", prelude_.helper(name, {DType::f32, from.lanes}), value);
  }
  const std::string function = prelude_.helper(name, {DType::f32, 4});
  return fmt::format("{}(({}){{{}}})[0]", function, type_name({from.dtype, 4}), value);
}

/// A vector's cast. It goes in steps that at most double or halve the size, since gcc converts
/// anything else lane by lane.
std::string Printer::convert(std::string value, Type from, DType to) {
  if (to == DType::boolean) {
    const Type mask{signed_integer(size_of(from.dtype)), from.lanes};
    return convert(fmt::format("({})({} != 0)", type_name(mask), value), mask, DType::i32);
  }
  if (from.dtype == DType::boolean) return convert("-" + value, {DType::i32, from.lanes}, to);
  while (from.dtype != to) {
    const int size = size_of(from.dtype);
    DType next = to;
    if (size_of(to) > 2 * size || (is_floating(to) && size < 4)) {
      next = signed_integer(2 * size);
    } else if (is_floating(from.dtype) && size_of(to) < 4) {
      next = DType::i32;
    } else if (2 * size_of(to) < size) {
      next = signed_integer(size / 2);
    }
    from.dtype = next;
    value = fmt::format("__builtin_convertvector({}, {})", value, type_name(from));
  }
  return value;
}

std::string Printer::vector_expression(Op op, Type input,
                                       const std::vector<std::string>& operands) {
  const std::string& a = operands[0];
  const std::string& b = operands.back();
  const int size = input.dtype == DType::boolean ? 4 : size_of(input.dtype);
  const Type mask{signed_integer(size), input.lanes};
  const auto call = [&](std::string_view helper) {
    return fmt::format("{}({})", prelude_.helper(helper, input), fmt::join(operands, ", "));
  };
  if (const char* symbol = vector_operator(op, input.dtype)) {
    const ir::Signature signature = ir::info(op).signature;
    if (signature == ir::Signature::integer2) {
      return fmt::format("{} {} ({} & {})", a, symbol, b, 8 * size - 1);
    }
    if (signature != ir::Signature::compare) return fmt::format("{} {} {}", a, symbol, b);
    // A true mask is -1, and must be the greater.
    const char* sign = input.dtype == DType::boolean ? "-" : "";
    return convert(fmt::format("({0})({1}{2} {3} {1}{4})", type_name(mask), sign, a, symbol, b),
                   mask, DType::i32);
  }
  const std::string_view name = ir::info(op).name;
  switch (op) {
    case Op::negate:
      return "-" + a;
    case Op::bit_not:
      return "~" + a;
    case Op::abs:
      return call(is_floating(input.dtype) ? "fabs" : "abs");
    case Op::select: {
      const std::string condition = convert(a, {DType::i32, input.lanes}, mask.dtype);
      return fmt::format("{}({}, {}, {})", prelude_.helper(name, input), condition, operands[1], b);
    }
    case Op::remainder:
      if (is_integer(input.dtype)) return fmt::format("{} - {} * {}", a, call("divide"), b);
      break;
    default:
      if (find_helper(name)) return call(name);
  }
  std::vector<std::string> lanes;
  for (int i = 0; i < input.lanes; ++i) {
    std::vector<std::string> scalars;
    scalars.reserve(operands.size());
    for (const std::string& operand : operands)
      scalars.push_back(fmt::format("{}[{}]", operand, i));
    lanes.push_back(scalar_expression(op, input.dtype, input.dtype, scalars));
  }
  return fmt::format("({}){{{}}}", type_name(input), fmt::join(lanes, ", "));
}

std::string Printer::lanewise(const ir::Node& node) {
  const Type input = type(node.operands.back());
  const DType result = type(node.result()).dtype;
  std::vector<std::string> operands;
  operands.reserve(node.operands.size());
  for (const ValueId value : node.operands) operands.push_back(name(value));
  if (node.op == Op::cast) {
    if (input.dtype == result) return operands[0];
    if (ir::is_small_float(input.dtype) || ir::is_small_float(result)) {
      return convert_small_float(operands[0], input, result);
    }
    if (input.is_vector()) return convert(operands[0], input, result);
  }
  if (input.is_vector()) return vector_expression(node.op, input, operands);
  if (node.op == Op::min || node.op == Op::max) {
    // Where NaNs count, C's own fmin and fmax are calls.
    return fmt::format("{0} {2} {1} || {1} != {1} ? {0} : {1}", operands[0], operands[1],
                       node.op == Op::min ? '<' : '>');
  }
  return scalar_expression(node.op, input.dtype, result, operands);
}

std::string Printer::expression(const ir::Node& node) {
  if (const auto entry = node.op == Op::select ? look_up(node) : std::nullopt) return *entry;
  if (ir::is_lanewise(node.op)) return lanewise(node);
  const Type result = type(node.result());
  switch (node.op) {
    case Op::constant:
      return filled(result, literal(result.dtype, node.attributes[0]));
    case Op::thread_index:
      return "0";
    case Op::block_index:
      return std::string(1, "xyz"[node.attributes[0]]);
    case Op::block_count:
      return fmt::format("{}_blocks", "xyz"[node.attributes[0]]);
    case Op::size:
      return operand(node, 0) + "_size";
    case Op::bitcast: {
      const std::string from = type_name(type(node.operands[0]));
      if (result.is_vector() && type(node.operands[0]).is_vector()) {
        return fmt::format("({}){}", type_name(result), operand(node, 0));
      }
      return fmt::format("(union {{ {} from; {} to; }}){{{}}}.to", from, type_name(result),
                         operand(node, 0));
    }
    case Op::splat:
      return filled(result, operand(node, 0));
    case Op::concatenate:
      return concatenate(node.operands);
    case Op::pick_lanes:
      return pick_lanes(node);
    case Op::reduce_lanes:  // Of any other kind, `split_vectors` leaves none.
      return fmt::format("{}({}) != 0", prelude_.helper("bits", type(node.operands[0])),
                         operand(node, 0));
    case Op::load:
      return load(node);
    default:
      fail<InternalError>("cpu: cannot print {}", ir::info(node.op).name);
  }
}

void Printer::print_operation(const ir::Node& node) {
  switch (node.op) {
    case Op::store:
      return print_store(node);
    case Op::prefetch:
      return print_prefetch(node);
    case Op::atomic:
      return print_atomic(node);
    case Op::fence:
      if (static_cast<Scope>(node.attributes[0]) != Scope::block) {
        line("__atomic_thread_fence(__ATOMIC_SEQ_CST);");
      }
      return;
    case Op::barrier:
    case Op::subgroup_barrier:
      return;
    default:
      define(node.result(), expression(node));
  }
}

std::string Printer::declarations() {
  std::string text;
  const auto declare_memory = [&](ValueId value, const std::string& start,
                                  const std::string& bytes) {
    const DType dtype = type(value).dtype;
    text += fmt::format("  {0}* const {1} = ({0}*)({2});\n  const i64 {1}_size = (u64){3} / {4};\n",
                        scalar_type(dtype), name(value), start, bytes, size_of(dtype));
  };
  int word = 0;
  for (const ir::Parameter& parameter : kernel().parameters) {
    const ValueId value = parameter.value;
    if (kernel().kind(value) == ir::Kind::data) {
      text += fmt::format("  const {} {} = {}(arguments + {});\n", type_name(type(value)),
                          name(value), prelude_.helper("load", type(value)), word++);
    } else {
      declare_memory(value, fmt::format("arguments[{}]", word),
                     fmt::format("arguments[{}]", word + 1));
      word += 2;
    }
  }
  const ir::SharedLayout layout = ir::shared_layout(kernel());
  for (std::size_t i = 0; i < kernel().shared.size(); ++i) {
    const ir::SharedArray& array = kernel().shared[i];
    declare_memory(array.value, fmt::format("scratch + {}", layout.offsets[i]),
                   array.count == ir::SharedArray::kDynamic
                       ? "dynamic_bytes"
                       : std::to_string(array.count * type(array.value).bytes()));
  }
  return text;
}

std::string Printer::source() {
  const std::string locals = declarations();
  print_region(kernel().body);
  // The partial redundancy elimination of gcc 12 can move a bitcast of a vector that is built lane
  // by lane above the lanes' definitions.
  return fmt::format(R"(#ifndef __clang__
#pragma GCC optimize("no-tree-pre")
#endif
#define bool _Bool
{}{}
void {}(const u64* arguments, const i64* grid, i64 first, i64 end, char* restrict scratch,
    i64 dynamic_bytes) {{
{}  const i32 x_blocks = grid[0], y_blocks = grid[1], z_blocks = grid[2];
  i32 x = first % x_blocks, y = first / x_blocks % y_blocks, z = first / x_blocks / y_blocks;
  for (; first < end; ++first) {{
{}  if (++x == x_blocks && (x = 0, ++y == y_blocks)) y = 0, ++z;
  }}
}}
)",
                     scalar_typedefs(), prelude_.text(), ir::symbol_name(kernel()), locals, body());
}

}  // namespace heddle::codegen::cpu
