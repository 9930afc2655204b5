// Tracing of values, variables, vectors and control flow.
#include <heddle/kernel/control.h>
#include <heddle/kernel/math.h>

#include "base/fail.h"
#include "kernel/builder.h"

namespace heddle::kernel {

using ir::Op;
using ir::ValueId;

namespace detail {
namespace {

Handle trace_shift(Op op, const Input& value, const Input& count) {
  Builder& builder = Builder::current();
  const Type left = builder.common_type({value});
  const Type right = builder.common_type({count});
  if (!is_integer(left.dtype) || !is_integer(right.dtype)) {
    builder.fail_at(value.where,
                    fmt::format("a shift takes integers, not {} and {}", left.dtype, right.dtype));
  }
  Type type(left.dtype, std::max(left.lanes, right.lanes));
  if (value.form != Input::Form::traced) {
    if (size_of(type.dtype) < 4) type.dtype = DType::i32;
    if (type.dtype == DType::i32 && size_of(right.dtype) >= 4) type.dtype = right.dtype;
  }
  // Narrowing a count keeps it modulo the width.
  Input steps = count;
  if (count.form == Input::Form::traced && right.dtype != type.dtype)
    steps.handle = cast(count, type.dtype);
  return builder.emit(op, type, {builder.coerce(value, type), builder.coerce(steps, type)}, {},
                      value.where);
}

}  // namespace

Handle read(Handle handle, Location where) {
  Builder& builder = Builder::current();
  const ValueId value = builder.use(handle, where);
  if (builder.kernel().kind(value) != ir::Kind::registers) return handle;
  return builder.emit(Op::read_register, builder.kernel().type(value), {value}, {0}, where);
}

Type type_of(Handle handle) {
  Builder& builder = Builder::current();
  return builder.kernel().type(builder.identify(handle, {}));
}

Handle convert(const Input& input, std::optional<Type> type) {
  Builder& builder = Builder::current();
  return builder.handle(builder.coerce(input, type));
}

Handle apply(std::string_view operation, std::initializer_list<Input> inputs) {
  Builder& builder = Builder::current();
  const Op op = find_operation(operation);
  if (op == Op::shift_left || op == Op::shift_right)
    return trace_shift(op, inputs.begin()[0], inputs.begin()[1]);
  const Type type = builder.common_type(inputs);
  Builder::Ids operands;
  for (const Input& input : inputs) operands.push_back(builder.coerce(input, type));
  const bool compares = ir::info(op).signature == ir::Signature::compare;
  return builder.emit(op, {compares ? DType::boolean : type.dtype, type.lanes}, std::move(operands),
                      {}, inputs.begin()->where);
}

Handle logical_not(const Input& input) {
  return apply("equal", {input, Operand<>(0, input.where)});
}

Handle make_variable(const Input& initial, std::optional<Type> type) {
  Builder& builder = Builder::current();
  const ValueId value = builder.coerce(initial, type);
  const Handle variable =
      builder.emit(Op::registers, builder.kernel().type(value), {}, {1}, initial.where);
  builder.emit_effect(Op::write_register, {variable.id, value}, {0}, initial.where);
  return variable;
}

void assign(Handle variable, const Input& value) {
  Builder& builder = Builder::current();
  const ValueId target = builder.use(variable, value.where);
  builder.emit_effect(Op::write_register, {target, builder.coerce(value, type_of(variable))}, {0},
                      value.where);
}

Handle select(const Input& condition, const Input& if_true, const Input& if_false,
              std::optional<Type> type) {
  Builder& builder = Builder::current();
  Type result = type.value_or(builder.common_type({if_true, if_false}));
  result.lanes = std::max(result.lanes, builder.common_type({condition}).lanes);
  return builder.emit(Op::select, result,
                      {builder.coerce(condition, Type(DType::boolean, result.lanes)),
                       builder.coerce(if_true, result), builder.coerce(if_false, result)},
                      {}, condition.where);
}

Handle cast(const Input& input, DType dtype) {
  Builder& builder = Builder::current();
  const ValueId value = builder.coerce(input);
  return builder.emit(Op::cast, {dtype, builder.kernel().type(value).lanes}, {value}, {},
                      input.where);
}

Handle bitcast(const Input& input, Type type) {
  Builder& builder = Builder::current();
  return builder.emit(Op::bitcast, type, {builder.coerce(input)}, {}, input.where);
}

Handle splat(const Input& input, int lanes) {
  return convert(input, Type(Builder::current().common_type({input}).dtype, lanes));
}

Handle pick_lanes(const Input& input, const std::vector<int>& lanes) {
  Builder& builder = Builder::current();
  const ValueId value = builder.coerce(input);
  const Type type(builder.kernel().type(value).dtype, static_cast<int>(lanes.size()));
  return builder.emit(Op::pick_lanes, type, {value}, {lanes.begin(), lanes.end()}, input.where);
}

Handle reduce_lanes(const Input& input, Combine how) {
  Builder& builder = Builder::current();
  const ValueId value = builder.coerce(input);
  check_combiner(builder.kernel().type(value).dtype, how, input.where);
  return builder.emit(Op::reduce_lanes, builder.kernel().type(value).dtype, {value},
                      {combiner(how)}, input.where);
}

void open_if(const Input& condition) {
  Builder& builder = Builder::current();
  builder.open(Op::if_, {builder.condition(condition)}, {}, 2, condition.where);
}

void open_else() { Builder::current().advance(); }

void open_while(Location where) { Builder::current().open(Op::while_, {}, {}, 2, where); }

void open_while_body(const Input& condition) {
  Builder& builder = Builder::current();
  const ValueId value = builder.condition(condition);
  builder.advance().regions[0].yields = {value};
}

Handle open_for(const Input& begin, const Input& end, const Input& step, std::optional<Type> type,
                int unroll) {
  Builder& builder = Builder::current();
  if (step.form == Input::Form::integer && step.integer <= 0) {
    builder.fail_at(step.where, fmt::format("a range's step must be positive, not {}; to count "
                                            "down, subtract the counter from the last value",
                                            step.integer));
  }
  const Type counted = type.value_or(builder.common_type({begin, end, step}));
  if (!is_signed_integer(counted.dtype)) {
    builder.fail_at(end.where, fmt::format("a range counts in signed integers, not {}; convert its "
                                           "bounds with cast",
                                           counted.dtype));
  }
  ir::Node& node = builder.open(
      Op::for_,
      {builder.coerce(begin, counted), builder.coerce(end, counted), builder.coerce(step, counted)},
      {unroll}, 1, end.where);
  const Handle counter = builder.declare(counted, ir::Kind::data);
  node.regions[0].arguments = {counter.id};
  return counter;
}

void require_work(Location where) {
  const Builder& builder = Builder::current();
  if (builder.region_is_idle()) {
    builder.fail_at(
        where,
        "a branch of this if_ does nothing: a native return leaves only its lambda, so end a "
        "thread with return_if");
  }
}

void close_region() { Builder::current().close(); }

void abandon_region(Location where) noexcept { Builder::abandon_region(where); }

}  // namespace detail

void break_if(const Operand<>& condition) { Builder::current().emit_exit(Op::break_if, condition); }
void continue_if(const Operand<>& condition) {
  Builder::current().emit_exit(Op::continue_if, condition);
}
void return_if(const Operand<>& condition) {
  Builder::current().emit_exit(Op::return_if, condition);
}

Value concatenate(const std::vector<Value>& parts, Location at) {
  Builder& builder = Builder::current();
  if (parts.empty()) builder.fail_at(at, "there is nothing to concatenate");
  Builder::Ids operands;
  int lanes = 0;
  for (const Value& part : parts) {
    operands.push_back(builder.use(part.handle(), at));
    lanes += part.lanes();
  }
  return Value(
      builder.emit(Op::concatenate, {parts[0].dtype(), lanes}, std::move(operands), {}, at));
}

Value detail::replace_lane(const Input& vector, int index, const Input& scalar) {
  const Value whole(convert(vector, std::nullopt));
  if (index < 0 || index >= whole.lanes()) {
    Builder::current().fail_at(vector.where,
                               fmt::format("{} has no lane {}", to_string(whole.type()), index));
  }
  std::vector<Value> parts;
  parts.reserve(whole.lanes());
  for (int i = 0; i < whole.lanes(); ++i) {
    parts.push_back(i == index ? Value(convert(scalar, whole.dtype()))
                               : lane(whole, i, vector.where));
  }
  return concatenate(parts, vector.where);
}

Value iota(DType dtype, int lanes, Location at) {
  std::vector<Value> numbers;
  numbers.reserve(std::max(lanes, 0));
  for (int i = 0; i < lanes; ++i) numbers.push_back(constant(dtype, {i, at}));
  return concatenate(numbers, at);
}

Value slice_lanes(const Operand<>& x, int first, int count, int step) {
  std::vector<int> lanes;
  lanes.reserve(std::max(count, 0));
  for (int i = 0; i < count; ++i) lanes.push_back(first + i * step);
  return pick_lanes(x, lanes);
}

}  // namespace heddle::kernel
