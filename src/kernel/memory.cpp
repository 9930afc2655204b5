// Tracing of accesses to memory and registers.
#include <heddle/kernel/control.h>
#include <heddle/kernel/memory.h>

#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "ir/atomics.h"
#include "ir/emitter.h"
#include "kernel/builder.h"

namespace heddle::kernel::detail {

using ir::Op;
using ir::ValueId;

namespace {

/// Any integer serves as an index; the IR's are i32 or i64.
Value as_index(const Input& index) {
  const Value value(convert(index, std::nullopt));
  const DType dtype = value.dtype();
  if (!is_integer(dtype))
    Builder::current().fail_at(index.where,
                               fmt::format("an index must be an integer, not {}", dtype));
  const bool narrow = dtype == DType::i32 || size_of(dtype) < 4;
  return kernel::cast({value, index.where}, narrow ? DType::i32 : DType::i64);
}

Builder::Ids place(Handle memory, const Input& index) {
  return {Builder::current().use(memory, index.where), as_index(index).handle().id};
}

/// Appends the mask, if there is one, and gives the flags.
std::int64_t describe(const Access& access, Builder::Ids& operands) {
  if (access.when.form != Input::Form::absent)
    operands.push_back(Builder::current().coerce(access.when));
  return (access.aligned ? ir::kAligned : 0) | (access.streaming ? ir::kStreaming : 0);
}

/// An exchange, or the lanewise operation of that name, for a type that has no such instruction.
Handle update_by_retrying(std::string_view name, Handle memory, const Input& index,
                          const Value& given, Ordering ordering) {
  const Location at = index.where;
  const Type bits = ir::bits_of(given.dtype());
  Variable old = Value(atomic("load", memory, index, Operand<>(0), {}, {.scope = ordering.scope}));
  const auto lost = [&] {
    const Value seen = old;
    const Value next = name == "exchange" ? given : call<Dynamic>(name, at, seen, given);
    old = Value(
        atomic("compare_exchange", memory, index, Operand<>(next), Operand<>(seen), ordering));
    const Value found = kernel::bitcast(old, bits);
    return found != kernel::bitcast(seen, bits);
  };
  while_(lost, [] {}, at);
  return Value(old).handle();
}

}  // namespace

Anchor::Anchor() noexcept : birth_(Builder::regions_begun()) {}

Anchor& Anchor::operator=(const Anchor& other) {
  if (this != &other) Builder::require_same_region(birth_);
  return *this;
}

Handle size_of_memory(Handle memory, Location where) {
  Builder& builder = Builder::current();
  return builder.emit(Op::size, DType::i64, {builder.use(memory, where)}, {}, where);
}

Handle load(Handle memory, const Input& index, int lanes, const Access& access) {
  Builder& builder = Builder::current();
  Builder::Ids operands = place(memory, index);
  const Type type(type_of(memory).dtype,
                  lanes == 0 ? builder.kernel().type(operands[1]).lanes : lanes);
  const std::int64_t flags = describe(access, operands);
  return builder.emit(Op::load, type, std::move(operands), {flags}, index.where);
}

Handle load_or(Handle memory, const Input& index, const Input& fallback) {
  const Location at = index.where;
  const Value position = as_index(index);
  const Value size(size_of_memory(memory, at));
  const Value not_negative = position >= 0;
  const Value inside = not_negative & (position < size);
  const Value loaded(load(memory, Operand<>(position, at), 0, {.when = inside}));
  return select(Operand<>(inside, at), Operand<>(loaded, at), fallback, loaded.type());
}

void store(Handle memory, const Input& index, const Input& value, const Access& access) {
  Builder& builder = Builder::current();
  Builder::Ids operands = place(memory, index);
  const int lanes =
      std::max(builder.common_type({value}).lanes, builder.kernel().type(operands[1]).lanes);
  operands.push_back(builder.coerce(value, Type(type_of(memory).dtype, lanes)));
  const std::int64_t flags = describe(access, operands);
  builder.emit_effect(Op::store, std::move(operands), {flags}, index.where);
}

void prefetch(Handle memory, const Input& index, int bytes) {
  Builder::current().emit_effect(Op::prefetch, place(memory, index), {bytes}, index.where);
}

Handle atomic(std::string_view name, Handle memory, const Input& index, const Input& value,
              const Input& expected, Ordering ordering) {
  if (name == "sub") {
    const Value given(convert(value, type_of(memory).dtype));
    const Value opposite = call<Dynamic>("negate", value.where, given);
    return atomic("add", memory, index, Operand<>(opposite, value.where), {}, ordering);
  }
  // In the order of ir::Atomic.
  constexpr std::array<std::string_view, 9> kNames{
      "load", "exchange", "compare_exchange", "add", "min", "max", "and", "or", "xor"};
  const auto kind = static_cast<ir::Atomic>(std::ranges::find(kNames, name) - kNames.begin());
  Builder& builder = Builder::current();
  const Location at = index.where;
  if (builder.kernel().kind(builder.use(memory, at)) == ir::Kind::local)
    builder.fail_at(at, "a local array is one thread's, and takes no atomic operation");
  const DType dtype = type_of(memory).dtype;
  if (!ir::has_atomic(kind, dtype)) {
    if (!ir::has_atomic(ir::Atomic::compare_exchange, dtype) || kind > ir::Atomic::max)
      builder.fail_at(at, fmt::format("there is no atomic_{} on {}", name, dtype));
    return update_by_retrying(name, memory, index, Value(convert(value, dtype)), ordering);
  }
  Builder::Ids operands = place(memory, index);
  operands.push_back(builder.coerce(value, dtype));
  if (expected.form != Input::Form::absent) operands.push_back(builder.coerce(expected, dtype));
  return builder.emit(
      Op::atomic, dtype, std::move(operands),
      {static_cast<int>(kind), static_cast<int>(ordering.order), static_cast<int>(ordering.scope)},
      at);
}

Handle make_shared(DType dtype, std::optional<std::int64_t> count, int alignment, Location where) {
  Builder& builder = Builder::current();
  if (count && *count < 0)
    builder.fail_at(where, fmt::format("a shared array cannot have {} elements", *count));
  if (!is_power_of_two(alignment) || alignment < 16 || alignment > 1024) {
    builder.fail_at(where, fmt::format("a shared array is aligned to a power of two from 16 to "
                                       "1024 bytes, not {}",
                                       alignment));
  }
  if (!count && std::ranges::count(builder.kernel().shared, ir::SharedArray::kDynamic,
                                   &ir::SharedArray::count) > 0) {
    builder.fail_at(where, "only one shared array can be dynamic; give each part an offset in it");
  }
  const Handle memory = builder.declare(dtype, ir::Kind::shared, true);
  builder.kernel().shared.push_back(
      {memory.id, count.value_or(ir::SharedArray::kDynamic), alignment, where});
  return memory;
}

Handle make_local(DType dtype, std::int64_t count, Location where) {
  Builder& builder = Builder::current();
  if (count < 0)
    builder.fail_at(where, fmt::format("a local array cannot have {} elements", count));
  const Handle memory = builder.declare(dtype, ir::Kind::local, true);
  builder.kernel().local.push_back({memory.id, count, where});
  return memory;
}

Handle make_registers(Type type, int count, Location where) {
  return Builder::current().emit(Op::registers, type, {}, {count}, where);
}

Handle read_register(Handle registers, int index, Location where) {
  Builder& builder = Builder::current();
  return builder.emit(Op::read_register, type_of(registers), {builder.use(registers, where)},
                      {index}, where);
}

void write_register(Handle registers, int index, const Input& value) {
  Builder& builder = Builder::current();
  builder.emit_effect(
      Op::write_register,
      {builder.use(registers, value.where), builder.coerce(value, type_of(registers))}, {index},
      value.where);
}

}  // namespace heddle::kernel::detail
