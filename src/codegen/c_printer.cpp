#include "codegen/c_printer.h"

#include <cmath>

#include "base/fail.h"
#include "ir/evaluate.h"

namespace heddle::codegen {

using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

const char* operator_symbol(Op op) {
  switch (op) {
    case Op::add:
      return "+";
    case Op::subtract:
      return "-";
    case Op::multiply:
      return "*";
    case Op::divide:
      return "/";
    case Op::remainder:
      return "%";
    case Op::bit_and:
      return "&";
    case Op::bit_or:
      return "|";
    case Op::bit_xor:
      return "^";
    case Op::equal:
      return "==";
    case Op::not_equal:
      return "!=";
    case Op::less:
      return "<";
    case Op::less_equal:
      return "<=";
    default:
      fail<InternalError>("codegen: {} is not a C operator", ir::info(op).name);
  }
}

}  // namespace

CPrinter::CPrinter(const ir::Kernel& kernel)
    : kernel_(kernel), definitions_(kernel.values.size()), numbers_(kernel.values.size(), -1) {
  ir::walk(kernel.body, [&](const Node& node) {
    for (const ValueId result : node.results) definitions_[result] = &node;
  });
}

std::string CPrinter::scalar_type(DType dtype) {
  if (ir::is_small_float(dtype)) return size_of(dtype) == 2 ? "u16" : "u8";
  return std::string(to_string(dtype));
}

std::string CPrinter::scalar_typedefs() {
  return "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"
         "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;\n"
         "typedef unsigned long long u64; typedef float f32; typedef double f64;\n";
}

std::string CPrinter::literal(DType dtype, std::uint64_t bits) {
  if (dtype == DType::f32 || dtype == DType::f64) {
    const double value = ir::as_real(dtype, bits);
    if (!std::isfinite(value)) return float_from_bits(dtype, bits);
    return fmt::format("({:a}{})", value, dtype == DType::f32 ? "f" : "");
  }
  const std::int64_t value = ir::as_integer(dtype, bits);
  if (value == INT64_MIN || (dtype == DType::u64 && value < 0)) {
    return fmt::format("(({}){:#x}ULL)", scalar_type(dtype), bits);
  }
  return fmt::format("(({}){}{})", scalar_type(dtype), value, size_of(dtype) == 8 ? "LL" : "");
}

std::string CPrinter::math_function(Op op, DType dtype) {
  std::string function(ir::info(op).name);
  if (op == Op::min || op == Op::max || op == Op::abs) function = "f" + function;
  if (op == Op::remainder) function = "fmod";
  if (op == Op::round) function = "rint";
  return dtype == DType::f32 ? function + "f" : function;
}

std::string CPrinter::integer_division(Op op, DType dtype, const std::string& a,
                                       const std::string& b) {
  return fmt::format("({})({} {} {})", scalar_type(dtype), a, operator_symbol(op), b);
}

/// Integers of under 32 bits are worked on in 32.
std::string CPrinter::bit_expression(Op op, DType dtype, const std::string& a,
                                     const std::string& b) {
  const int bits = 8 * size_of(dtype);
  if (bits >= 32) return bit_function(op, dtype, a, b);
  if (op == Op::multiply_high) return fmt::format("(u32){} * (u32){} >> {}", a, b, bits);
  std::string wide = bit_function(op, DType::u32, fmt::format("(u{}){}", bits, a), b);
  if (op == Op::count_ones) return wide;
  return fmt::format("{} {} {}", wide, op == Op::leading_zeros ? "-" : ">>", 32 - bits);
}

std::string CPrinter::scalar_expression(Op op, DType input, DType result,
                                        std::span<const std::string> operands) {
  const std::string& a = operands[0];
  const std::string& b = operands.back();
  const std::string to = scalar_type(result);
  if (op == Op::select) return fmt::format("({} ? {} : {})", a, operands[1], b);
  if (op == Op::cast)
    return result == DType::boolean ? fmt::format("({} != 0)", a) : fmt::format("({}){}", to, a);
  const bool compares = ir::info(op).signature == ir::Signature::compare;
  if (compares || (is_floating(input) && op >= Op::add && op <= Op::divide)) {
    return fmt::format("({} {} {})", a, operator_symbol(op), b);
  }
  if (is_floating(input)) {
    if (op == Op::negate) return fmt::format("(-{})", a);
    return fmt::format("{}({})", math_function(op, input), fmt::join(operands, ", "));
  }
  // Signed overflow is undefined in C, and the IR wraps.
  const char* wrapping = size_of(input) == 8 ? "u64" : "u32";
  const int shift_mask = 8 * size_of(input) - 1;
  switch (op) {
    case Op::divide:
    case Op::remainder:
      return integer_division(op, result, a, b);
    case Op::multiply_high:
    case Op::count_ones:
    case Op::leading_zeros:
    case Op::reverse_bits:
      return fmt::format("({})({})", to, bit_expression(op, input, a, b));
    case Op::min:
      return fmt::format("({0} < {1} ? {0} : {1})", a, b);
    case Op::max:
      return fmt::format("({0} < {1} ? {1} : {0})", a, b);
    case Op::negate:
      return fmt::format("({})(0 - ({}){})", to, wrapping, a);
    case Op::abs:
      return fmt::format("({0})({2} > 0 ? ({1}){2} : 0 - ({1}){2})", to, wrapping, a);
    case Op::bit_not:
      return fmt::format("({})({}{})", to, input == DType::boolean ? "!" : "~", a);
    case Op::shift_left:
      return fmt::format("({})(({}){} << ({} & {}))", to, wrapping, a, b, shift_mask);
    case Op::shift_right:
      return fmt::format("({})({} >> ({} & {}))", to, a, b, shift_mask);
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
      return fmt::format("({})({} {} {})", to, a, operator_symbol(op), b);
    default:
      return fmt::format("({0})(({1}){2} {3} ({1}){4})", to, wrapping, a, operator_symbol(op), b);
  }
}

std::string CPrinter::name(ValueId value) {
  int& number = numbers_.at(value);
  if (number < 0) number = next_number_++;
  return fmt::format("v{}", number);
}

void CPrinter::line(const std::string& text) {
  body_.append(2 * static_cast<std::size_t>(depth_), ' ').append(text).append("\n");
}

void CPrinter::define(ValueId value, const std::string& expression) {
  line(fmt::format("const {} {} = {};", type_name(type(value)), name(value), expression));
}

void CPrinter::print_region(const ir::Region& region) {
  for (const Node& node : region.nodes) {
    switch (node.op) {
      case Op::if_:
        print_if(node);
        break;
      case Op::for_:
        print_for(node);
        break;
      case Op::while_:
        print_while(node);
        break;
      case Op::registers:
        line(fmt::format("{} {}[{}] = {{0}};", type_name(type(node.result())), name(node.result()),
                         node.attributes[0]));
        break;
      case Op::read_register:
        define(node.result(), fmt::format("{}[{}]", operand(node, 0), node.attributes[0]));
        break;
      case Op::write_register: {
        const std::string array = operand(node, 0);
        line(fmt::format("{}[{}] = {};", array, node.attributes[0], operand(node, 1)));
        break;
      }
      default:
        // Names are given here, since the order in which C++ evaluates arguments is open.
        for (const ValueId value : node.operands) name(value);
        for (const ValueId value : node.results) name(value);
        print_operation(node);
    }
  }
}

/// The variable of each result holds the carried value all along.
void CPrinter::declare_carried(const Node& node) {
  const std::size_t count = node.results.size();
  for (std::size_t i = 0; i < count; ++i) {
    const std::string start =
        node.op == Op::if_ ? "" : " = " + operand(node, node.operands.size() - count + i);
    line(fmt::format("{} {}{};", type_name(type(node.results[i])), name(node.results[i]), start));
  }
}

/// Arguments are copies, so that the yields can be assigned one after another.
void CPrinter::print_nested(const ir::Region& region, const Node& owner) {
  ++depth_;
  const std::size_t count = owner.results.size();
  for (std::size_t i = 0; owner.op != Op::if_ && i < count; ++i) {
    define(region.arguments[region.arguments.size() - count + i], name(owner.results[i]));
  }
  print_region(region);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string next = name(region.yields[region.yields.size() - count + i]);
    line(fmt::format("{} = {};", name(owner.results[i]), next));
  }
  if (region.yields.size() > count) line(fmt::format("if (!{}) break;", name(region.yields[0])));
  --depth_;
}

void CPrinter::print_if(const Node& node) {
  declare_carried(node);
  line(fmt::format("if ({}) {{", operand(node, 0)));
  print_nested(node.regions[0], node);
  if (!node.regions[1].nodes.empty() || !node.results.empty()) {
    line("} else {");
    print_nested(node.regions[1], node);
  }
  line("}");
}

void CPrinter::print_for(const Node& node) {
  declare_carried(node);
  if (const std::string hint = unroll_hint(static_cast<int>(node.attributes[0])); !hint.empty())
    line(hint);
  const ValueId counter = node.regions[0].arguments[0];
  const std::array names{name(counter), operand(node, 0), operand(node, 1), operand(node, 2)};
  line(fmt::format("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", type_name(type(counter)),
                   names[0], names[1], names[2], names[3]));
  print_nested(node.regions[0], node);
  line("}");
}

void CPrinter::print_while(const Node& node) {
  declare_carried(node);
  line("for (;;) {");
  for (const ir::Region& region : node.regions) print_nested(region, node);
  line("}");
}

}  // namespace heddle::codegen
