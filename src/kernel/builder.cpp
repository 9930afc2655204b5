#include "kernel/builder.h"

#include <atomic>
#include <cmath>
#include <ranges>

#include "base/fail.h"
#include "base/math.h"
#include "ir/evaluate.h"
#include "ir/passes.h"

namespace heddle::kernel {

using detail::Handle;
using detail::Input;
using ir::Op;
using ir::ValueId;

namespace {

thread_local Builder* current_builder = nullptr;
std::atomic<std::uint64_t> next_serial = 1;

bool widens(DType from, DType to) {
  return is_signed_integer(from) && is_signed_integer(to) && from < to;
}

}  // namespace

std::optional<std::uint64_t> host_bits(const Input& number, DType dtype) {
  const bool real = number.form == Input::Form::real;
  const bool huge = !real && number.host_type == DType::u64 && number.integer < 0;
  if (is_floating(dtype)) {
    double value = real ? number.real : static_cast<double>(number.integer);
    if (huge) value = static_cast<double>(static_cast<std::uint64_t>(number.integer));
    const std::uint64_t bits = ir::real_bits(dtype, value);
    if (std::isfinite(value) && !std::isfinite(ir::as_real(dtype, bits))) return std::nullopt;
    return bits;
  }
  if (real || (number.integer < 0 && (huge ? dtype != DType::u64 : !is_signed_integer(dtype))))
    return std::nullopt;
  const std::uint64_t bits = ir::integer_bits(dtype, number.integer);
  if (ir::as_integer(dtype, bits) != number.integer) return std::nullopt;
  return bits;
}

std::string misfit(const Input& number, DType dtype) {
  if (number.form == Input::Form::real)
    return fmt::format("{:#} does not fit {}", number.real, dtype);
  const DType wide = number.host_type == DType::u64 ? DType::u64 : DType::i64;
  return fmt::format("{} does not fit {}", ir::number_text(wide, number.integer), dtype);
}

void check_combiner(DType dtype, Combine how, Location where) {
  const bool on_bits = how >= Combine::bit_and;
  if (on_bits ? !is_floating(dtype) : dtype != DType::boolean) return;
  Builder::current().fail_at(
      where, on_bits ? fmt::format("a bit operation cannot combine {}; use bitcast first", dtype)
                     : "bools combine by bit_and, bit_or or bit_xor; to count them, cast to int");
}

std::int64_t combiner(Combine how) {
  constexpr std::array kOps{Op::add,     Op::multiply, Op::min,    Op::max,
                            Op::bit_and, Op::bit_or,   Op::bit_xor};
  return static_cast<std::int64_t>(kOps.at(static_cast<std::size_t>(how)));
}

Op find_operation(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(Op::await_previous); ++i) {
    if (ir::info(static_cast<Op>(i)).name == name) return static_cast<Op>(i);
  }
  fail<InternalError>("kernel: there is no operation {}", name);
}

Builder::Builder(ir::Kernel header, const Target& target)
    : kernel_(std::move(header)),
      target_(target),
      serial_(next_serial++),
      outer_(current_builder),
      scope_is_open_{true} {
  current_builder = this;
}

Builder::~Builder() { current_builder = outer_; }

Builder& Builder::current() {
  HEDDLE_REQUIRE(current_builder != nullptr,
                 "kernel: a traced value is used outside any kernel's body");
  if (const auto& where = current_builder->abandoned_) {
    current_builder->fail_at(
        *where, "a native break or return left this device loop; use break_if or return_if");
  }
  return *current_builder;
}

void Builder::abandon_region(Location where) noexcept {
  if (current_builder != nullptr && !current_builder->abandoned_)
    current_builder->abandoned_ = where;
}

int Builder::regions_begun() noexcept {
  return current_builder == nullptr ? 0 : static_cast<int>(current_builder->scope_is_open_.size());
}

void Builder::require_same_region(int birth) {
  if (current_builder == nullptr || current_builder->open_.empty()) return;
  const OpenNode& innermost = current_builder->open_.back();
  if (innermost.scope < birth) return;
  current_builder->fail_at(
      innermost.node.location,
      "an array from outside this branch or loop is assigned or swapped inside it, which would "
      "happen once, while tracing, and not on the device; use one array and a Var as its offset");
}

bool Builder::region_is_idle() const {
  const OpenNode& innermost = open_.back();
  return !innermost.asked_target && innermost.node.regions[innermost.region].nodes.empty();
}

const Target& Builder::ask_target() {
  if (!open_.empty()) open_.back().asked_target = true;
  return target_;
}

void Builder::fail_at(Location where, std::string_view problem) const {
  fail("kernel {}: {}:{}: {}", kernel_.name, where.file, where.line, problem);
}

ir::Kernel Builder::finish() {
  current();
  if (!open_.empty())
    fail_at(open_.back().node.location, "an exception left this branch or loop unfinished");
  return std::move(kernel_);
}

Handle Builder::declare(Type type, ir::Kind kind, bool everywhere) {
  HEDDLE_REQUIRE(!is_complex(type.dtype),
                 "kernel {}: there are no values of {} in a kernel; reinterpret the buffer as {}",
                 kernel_.name, type.dtype, real_dtype(type.dtype));
  scope_of_.push_back(everywhere || open_.empty() ? 0 : open_.back().scope);
  return handle(kernel_.add_value(type, kind));
}

ValueId Builder::identify(Handle handle, Location where) const {
  if (handle.trace != serial_)
    fail_at(where, "a value of another kernel is used here; pass it as a parameter");
  return handle.id;
}

ValueId Builder::use(Handle handle, Location where) const {
  if (!scope_is_open_[scope_of_[identify(handle, where)]]) {
    fail_at(where,
            "a value is used outside the branch or loop that made it; assign it to a Var declared "
            "further out");
  }
  return handle.id;
}

void Builder::append(ir::Node node) {
  ir::verify_node(kernel_, node);
  ir::Region& region =
      open_.empty() ? kernel_.body : open_.back().node.regions[open_.back().region];
  region.nodes.push_back(std::move(node));
}

Handle Builder::emit(Op op, Type type, Ids operands, Attributes attributes, Location where) {
  if (!is_power_of_two(type.lanes) || type.lanes > 64)
    fail_at(where, fmt::format("a vector has 2, 4, 8, 16, 32 or 64 lanes, not {}", type.lanes));
  const Handle result = declare(type, op == Op::registers ? ir::Kind::registers : ir::Kind::data);
  append({op, std::move(operands), std::move(attributes), {result.id}, {}, where});
  return result;
}

void Builder::emit_effect(Op op, Ids operands, Attributes attributes, Location where) {
  append({op, std::move(operands), std::move(attributes), {}, {}, where});
}

ValueId Builder::coerce(const Input& input, std::optional<Type> type) {
  const Location where = input.where;
  if (input.form == Input::Form::absent) fail_at(where, "an operand is missing");
  if (input.form != Input::Form::traced) {
    const Type to = type.value_or(input.host_type);
    const auto bits = host_bits(input, to.dtype);
    if (!bits) fail_at(where, misfit(input, to.dtype));
    return emit(Op::constant, to, {}, {static_cast<std::int64_t>(*bits)}, where).id;
  }
  ValueId value = use(input.handle, where);
  const Type from = kernel_.type(value);
  if (!type || from == *type) return value;
  if ((from.dtype != type->dtype && !widens(from.dtype, type->dtype)) ||
      (from.is_vector() && from.lanes != type->lanes)) {
    fail_at(where, fmt::format("{} is used where {} is needed; convert it with cast",
                               to_string(from), to_string(*type)));
  }
  if (from.dtype != type->dtype)
    value = emit(Op::cast, {type->dtype, from.lanes}, {value}, {}, where).id;
  if (from.lanes != type->lanes) value = emit(Op::splat, *type, {value}, {}, where).id;
  return value;
}

ValueId Builder::condition(const Input& input) {
  if (const Type type = common_type({input}); type.is_vector()) {
    fail_at(input.where, fmt::format("a condition is one bool, not {}; combine its lanes with "
                                     "reduce_lanes, or choose lane by lane with select",
                                     to_string(type)));
  }
  return coerce(input, DType::boolean);
}

Type Builder::common_type(std::initializer_list<Input> inputs) const {
  std::optional<Type> common;
  DType host = DType::boolean;
  for (const Input& input : inputs) {
    if (input.form != Input::Form::traced) {
      host = std::max(host, input.host_type);
      continue;
    }
    const Type type = kernel_.type(use(input.handle, input.where));
    if (!common) common = type;
    if (widens(common->dtype, type.dtype)) common->dtype = type.dtype;
    common->lanes = std::max(common->lanes, type.lanes);
  }
  return common.value_or(host);
}

int Builder::new_scope() {
  scope_is_open_.push_back(true);
  return static_cast<int>(scope_is_open_.size()) - 1;
}

ir::Node& Builder::open(Op op, Ids operands, Attributes attributes, int regions, Location where) {
  ir::Node node{
      op, std::move(operands), std::move(attributes), {}, std::vector<ir::Region>(regions), where};
  open_.push_back({std::move(node), 0, new_scope()});
  return open_.back().node;
}

ir::Node& Builder::advance() {
  OpenNode& innermost = open_.back();
  scope_is_open_[innermost.scope] = false;
  innermost.scope = new_scope();
  innermost.region = 1;
  innermost.asked_target = false;
  return innermost.node;
}

void Builder::emit_exit(Op op, const Input& leaves) {
  const auto refuse = [&](std::string_view problem) {
    fail_at(leaves.where, fmt::format("{} {}", ir::info(op).name, problem));
  };
  bool in_loop = false;
  for (const OpenNode& outer : open_ | std::views::reverse) {
    if (outer.node.op == Op::while_ && outer.region == 0)
      refuse("cannot leave the test of a while_; make it a part of the condition");
    in_loop = in_loop || outer.node.op != Op::if_;
    if (in_loop && op != Op::return_if) break;
  }
  if (!in_loop && op != Op::return_if)
    refuse("stands outside every range and while_; a native loop is unrolled, so use if_ in it");
  emit_effect(op, {condition(leaves)}, {}, leaves.where);
}

void Builder::close() {
  OpenNode innermost = std::move(open_.back());
  open_.pop_back();
  scope_is_open_[innermost.scope] = false;
  append(std::move(innermost.node));
}

}  // namespace heddle::kernel
