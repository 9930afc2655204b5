// Tracing of the functions that are several operations.
#include <heddle/kernel/functions.h>

#include <algorithm>
#include <numbers>

#include "base/fail.h"
#include "ir/math/formulas.h"
#include "kernel/builder.h"

namespace heddle::kernel::detail {
namespace {

namespace math = ir::math;
using ir::Op;
using ir::Term;
using In = const ir::Terms&;

enum class Takes : std::uint8_t {
  floats,       ///< Those narrower than f32 are widened, and the result rounded once.
  float_bits,   ///< Floats as they are.
  any_numbers,  ///< Integers too.
};

struct Function {
  std::string_view name;
  Term (*formula)(In);
  Takes takes = Takes::floats;
};

template <Term (*formula)(Term)>
Term unary(In x) {
  return formula(x[0]);
}

Term unary(Op op, Term x) { return ir::apply(op, {x}); }

template <Op fast, Op exact>
Term approximate(In x) {
  return unary(math::is_single(x[0]) ? fast : exact, x[0]);
}

Term fast_exp(Term x) {
  return math::is_single(x) ? unary(Op::fast_exp2, x * std::numbers::log2e) : unary(Op::exp, x);
}

Term fast_log(Term x) {
  return math::is_single(x) ? unary(Op::fast_log2, x) * std::numbers::ln2 : unary(Op::log, x);
}

Term fast_divide(Term a, Term b) {
  return math::is_single(a) ? a * unary(Op::fast_reciprocal, b) : a / b;
}

Term fast_pow(In x) {
  if (!math::is_single(x[0])) return ir::apply(Op::pow, x[0], x[1]);
  return unary(Op::fast_exp2, x[1] * unary(Op::fast_log2, x[0]));
}

Term clamp(In x) {
  const Term raised = select(x[0] < x[1], x[1], x[0]);
  return select(raised > x[2], x[2], raised);
}

Term copysign(In x) { return math::flip_sign(x[0], x[0].as_unsigned() ^ x[1].as_unsigned()); }

constexpr Function kFunctions[] = {
    {"cbrt", unary<math::cbrt>},
    {"hypot", [](In x) { return math::hypot(x[0], x[1]); }},
    {"expm1", unary<math::expm1>},
    {"log10", unary<math::log10>},
    {"log1p", unary<math::log1p>},
    {"tan", [](In x) { return unary(Op::sin, x[0]) / unary(Op::cos, x[0]); }},
    {"asin", unary<math::asin>},
    {"acos", unary<math::acos>},
    {"atan", [](In x) { return math::atan2(x[0], x[0].like(1.0)); }},
    {"atan2", [](In x) { return math::atan2(x[0], x[1]); }},
    {"sinh", unary<math::sinh>},
    {"cosh", unary<math::cosh>},
    {"asinh", unary<math::asinh>},
    {"acosh", unary<math::acosh>},
    {"atanh", unary<math::atanh>},
    {"erfc", unary<math::erfc>},
    {"trunc", [](In x) { return math::flip_sign(unary(Op::floor, abs(x[0])), x[0]); }},
    {"copysign", copysign, Takes::float_bits},
    {"signbit", [](In x) { return x[0].as_signed() < 0; }, Takes::float_bits},
    {"isnan", [](In x) { return x[0] != x[0]; }},
    {"isinf", [](In x) { return abs(x[0]) == math::kInfinity; }},
    {"isfinite", [](In x) { return abs(x[0]) < math::kInfinity; }},
    {"clamp", clamp, Takes::any_numbers},
    {"fast::sqrt", approximate<Op::fast_sqrt, Op::sqrt>},
    {"fast::rsqrt", approximate<Op::fast_rsqrt, Op::rsqrt>},
    {"fast::reciprocal", [](In x) { return fast_divide(x[0].like(1.0), x[0]); }},
    {"fast::divide", [](In x) { return fast_divide(x[0], x[1]); }},
    {"fast::exp", unary<fast_exp>},
    {"fast::exp2", approximate<Op::fast_exp2, Op::exp2>},
    {"fast::log", unary<fast_log>},
    {"fast::log2", approximate<Op::fast_log2, Op::log2>},
    {"fast::pow", fast_pow},
    {"fast::sin", approximate<Op::fast_sin, Op::sin>},
    {"fast::cos", approximate<Op::fast_cos, Op::cos>},
    {"fast::tanh", approximate<Op::fast_tanh, Op::tanh>},
};

/// The function as a kernel of its own, whose first values are the operands and whose body yields
/// the result.
ir::Kernel draft(const Function& function, Type type, std::size_t operand_count) {
  ir::Kernel kernel;
  ir::Emitter out(kernel, kernel.body);
  ir::Values operands(operand_count);
  for (ir::ValueId& operand : operands) operand = kernel.add_value(type);
  const bool widens = function.takes == Takes::floats && ir::is_small_float(type.dtype);
  for (ir::ValueId& operand : operands) operand = widens ? out.cast(operand, DType::f32) : operand;
  const Term result = function.formula(ir::terms_of(out, operands));
  kernel.body.yields = {is_floating(result.dtype()) ? result.cast(type.dtype).id() : result.id()};
  return kernel;
}

}  // namespace

Handle formula(std::string_view name, std::initializer_list<Input> inputs) {
  Builder& builder = Builder::current();
  const Function* function = std::ranges::find(kFunctions, name, &Function::name);
  if (function == std::end(kFunctions))
    fail<InternalError>("kernel: there is no function {}", name);
  const Location where = inputs.begin()->where;
  const Type type = builder.common_type(inputs);
  const bool integers = function->takes == Takes::any_numbers;
  if (!is_floating(type.dtype) && !(integers && is_integer(type.dtype))) {
    builder.fail_at(where, fmt::format("{} takes {}, not {}; cast it first", name,
                                       integers ? "numbers" : "floats", to_string(type)));
  }

  const ir::Kernel kernel = draft(*function, type, inputs.size());
  Builder::Ids traced;
  for (const Input& input : inputs) traced.push_back(builder.coerce(input, type));
  traced.resize(kernel.values.size());
  for (ir::Node node : kernel.body.nodes) {
    for (ir::ValueId& operand : node.operands) operand = traced[operand];
    const Type result = kernel.type(node.result());
    traced[node.result()] = builder.emit(node.op, result, node.operands, node.attributes, where).id;
  }
  return builder.handle(traced[kernel.body.yields[0]]);
}

}  // namespace heddle::kernel::detail
