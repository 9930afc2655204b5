// Tracing of positions, barriers and subgroup operations.
#include <heddle/kernel/threads.h>

#include "base/fail.h"
#include "kernel/builder.h"

namespace heddle::kernel {

using ir::Op;

namespace {

Val<std::int32_t> position(Op op, Builder::Attributes axis, Location at) {
  return Val<std::int32_t>(Builder::current().emit(op, DType::i32, {}, std::move(axis), at));
}

void effect(Op op, Location at) { Builder::current().emit_effect(op, {}, {}, at); }

void named(const Operand<>& id, int threads, bool waits) {
  Builder& builder = Builder::current();
  builder.emit_effect(Op::named_barrier, {builder.coerce(id, DType::i32)}, {threads, waits ? 1 : 0},
                      id.where);
}

}  // namespace

const Target& target() { return Builder::current().ask_target(); }

int block_size(int axis) {
  const ir::Kernel& kernel = Builder::current().kernel();
  HEDDLE_REQUIRE(axis >= 0 && axis < 3, "kernel {}: an axis is 0, 1 or 2, not {}", kernel.name,
                 axis);
  return kernel.block.at(axis);
}

Val<std::int32_t> thread_index(int axis, Location at) {
  return position(Op::thread_index, {axis}, at);
}
Val<std::int32_t> block_index(int axis, Location at) {
  return position(Op::block_index, {axis}, at);
}
Val<std::int32_t> block_count(int axis, Location at) {
  return position(Op::block_count, {axis}, at);
}
Val<std::int32_t> subgroup_index(Location at) { return position(Op::subgroup_index, {}, at); }
Val<std::int32_t> lane_index(Location at) { return position(Op::lane_index, {}, at); }

Val<std::int64_t> global_index(int axis, Location at) {
  const auto first = cast<std::int64_t>(block_index(axis, at)) * block_size(axis);
  return first + thread_index(axis, at);
}

Val<std::int64_t> global_size(int axis, Location at) {
  return cast<std::int64_t>(block_count(axis, at)) * block_size(axis);
}

void barrier(Location at) { effect(Op::barrier, at); }
void subgroup_barrier(Location at) { effect(Op::subgroup_barrier, at); }
void named_barrier(const Operand<>& id, int threads) { named(id, threads, true); }
void named_barrier_arrive(const Operand<>& id, int threads) { named(id, threads, false); }

void fence(Scope scope, Location at) {
  Builder::current().emit_effect(Op::fence, {}, {static_cast<int>(scope)}, at);
}

void await_previous(Location at) {
  if (target().has(Feature::dependent_launch)) effect(Op::await_previous, at);
}

void release_next(Location at) {
  if (target().has(Feature::dependent_launch)) effect(Op::release_next, at);
}

Val<std::uint64_t> ballot(const Operand<>& condition) {
  Builder& builder = Builder::current();
  return Val<std::uint64_t>(builder.emit(
      Op::ballot, DType::u64, {builder.coerce(condition, DType::boolean)}, {}, condition.where));
}

void detail::check_lane(const Input& lane) {
  const int size = target().subgroup_size;
  if (lane.form != Input::Form::integer || (lane.integer >= 0 && lane.integer < size)) return;
  Builder::current().fail_at(
      lane.where, fmt::format("a shuffle is given {}, but a subgroup here has {} threads; compute "
                              "it from target().subgroup_size, or use subgroup_reduce",
                              lane.integer, size));
}

detail::Handle detail::shuffle(std::string_view operation, const Input& value, const Input& lane) {
  Builder& builder = Builder::current();
  check_lane(lane);
  const Value whole(convert(value, std::nullopt));
  const ir::ValueId source = builder.coerce(lane, DType::i32);
  std::vector<Value> parts;
  parts.reserve(whole.lanes());
  for (int i = 0; i < whole.lanes(); ++i) {
    const ir::ValueId part = kernel::lane(whole, i, value.where).handle().id;
    parts.emplace_back(
        builder.emit(find_operation(operation), whole.dtype(), {part, source}, {}, value.where));
  }
  return concatenate(parts, value.where).handle();
}

detail::Handle detail::subgroup_reduce(const Input& value, Combine how) {
  Builder& builder = Builder::current();
  const ir::ValueId id = builder.coerce(value);
  check_combiner(builder.kernel().type(id).dtype, how, value.where);
  return builder.emit(Op::subgroup_reduce, builder.kernel().type(id), {id}, {combiner(how)},
                      value.where);
}

}  // namespace heddle::kernel
