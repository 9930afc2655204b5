#include <heddle/kernel/algorithms.h>
#include <heddle/kernel/control.h>
#include <heddle/kernel/memory.h>

#include <cmath>

#include "base/fail.h"
#include "base/math.h"
#include "ir/evaluate.h"
#include "kernel/builder.h"

namespace heddle::kernel {
namespace {

using detail::Input;

int block_threads() { return Builder::current().kernel().block_threads(); }
int subgroups() { return static_cast<int>(ceil_div(block_threads(), target().subgroup_size)); }

/// The number of the subgroup's last thread: only the block's last subgroup can be short.
Value last_lane() {
  const int width = target().subgroup_size;
  if (block_threads() % width == 0) return constant(DType::i32, width - 1);
  return min(block_threads() - 1 - subgroup_index() * width, width - 1);
}

/// One reduction or scan: how it combines, in which type, and where it was asked for.
class Combiner {
 public:
  Combiner(const Input& input, Combine how)
      : how_(how), at_(input.where), given_(detail::convert(input, std::nullopt)) {
    if (given_.lanes() > 1)
      Builder::current().fail_at(at_,
                                 "a reduction or a scan takes a scalar; use reduce_lanes first");
    check_combiner(given_.dtype(), how, at_);
  }

  Value input() const { return cast({given_, at_}, dtype()); }
  Value output(const Value& value) const { return cast({value, at_}, given_.dtype()); }
  Shared<Dynamic> shared(int count) const { return {dtype(), count, {}, at_}; }

  Value combine(const Value& a, const Value& b) const {
    const std::string_view name = ir::info(static_cast<ir::Op>(combiner(how_))).name;
    return detail::call<Dynamic>(name, at_, a, b);
  }

  Value neutral() const {
    const DType type = dtype();
    const bool lowest = how_ == Combine::max;
    std::uint64_t bits = ir::integer_bits(type, how_ == Combine::multiply ? 1 : 0);
    if (how_ == Combine::bit_and || (how_ == Combine::min && !is_floating(type)))
      bits = ir::integer_bits(type, -1);
    if (how_ == Combine::min || lowest) {
      if (is_signed_integer(type)) bits ^= 1ULL << (8 * size_of(type) - 1);
      // e4m3 has no infinity.
      const double far = given_.dtype() == DType::f8_e4m3 ? 448 : INFINITY;
      if (is_floating(type)) bits = ir::real_bits(type, lowest ? -far : far);
    }
    return Value(Builder::current().emit(ir::Op::constant, type, {},
                                         {static_cast<std::int64_t>(bits)}, at_));
  }

  /// Right in the first `count` lanes.
  Value scan_lanes(const Value& value, int count) const {
    Variable sum = value;
    for (int step = 1; step < std::min(target().subgroup_size, count); step *= 2) {
      const Value before = shuffle_up(sum, {step, at_});
      const Value both = combine(before, sum);
      sum = select(lane_index() >= step, both, sum);
    }
    return sum;
  }

  Scan<Dynamic> scan_subgroup() const {
    const Value inclusive = scan_lanes(input(), block_threads());
    const Value before = shuffle_up(inclusive, {1, at_});
    const Value exclusive = select(lane_index() > 0, before, neutral());
    return {inclusive, exclusive, shuffle(inclusive, {last_lane(), at_})};
  }

  /// Takes each subgroup's total, and gives an array of their inclusive scan. The first subgroup
  /// makes it between two barriers, so that the next trip of a loop disturbs no one's reads.
  Shared<Dynamic> scan_totals(const Value& total) const {
    const int width = target().subgroup_size;
    const int count = subgroups();
    const Shared<Dynamic> totals = shared(count);
    const Shared<Dynamic> sums = shared(count);
    totals.store({subgroup_index(), at_}, total, {.when = lane_index() == 0});
    barrier(at_);
    if_({subgroup_index() == 0, at_}, [&] {
      Variable carry = neutral();
      for (auto first : range(0, count, width, at_)) {
        const Value index = first + lane_index();
        const Value inside = index < count;
        const Value own = scan_lanes(totals.load({index, at_}, 1, {.when = inside}), count);
        const Value sum = count <= width ? own : select(first == 0, own, combine(carry, own));
        sums.store({index, at_}, sum, {.when = inside});
        if (count > width) carry = shuffle(sum, {width - 1, at_});
      }
    });
    barrier(at_);
    return sums;
  }

 private:
  DType dtype() const { return ir::is_small_float(given_.dtype()) ? DType::f32 : given_.dtype(); }

  Combine how_;
  Location at_;
  Value given_;
};

/// A CPU can put a barrier under a condition only if that came through shared memory.
bool stays_in_subgroup() { return subgroups() == 1 && !target().has(Feature::serial_blocks); }

}  // namespace

Value detail::shift_lanes(const Input& value, const Input& distance, bool up) {
  if (distance.integer != 1) check_lane(distance);  // A neighbour means the same at every size.
  const Value step(convert(distance, DType::i32));
  const Value lane = lane_index();
  const Value source = up ? lane - step : lane + step;
  const Value not_negative = source >= 0;
  const Value exists = not_negative & (source <= last_lane());
  return Value(
      shuffle("shuffle", value, Operand<>(kernel::select(exists, source, lane), value.where)));
}

Val<bool> subgroup_any(const Operand<>& condition) { return ballot(condition) != 0; }

Val<bool> subgroup_all(const Operand<>& condition) {
  return ballot({Value(detail::logical_not(condition)), condition.where}) == 0;
}

Value detail::block_reduce(const Input& value, Combine how) {
  const Combiner combiner(value, how);
  const Value total = kernel::subgroup_reduce(combiner.input(), how, value.where);
  if (stays_in_subgroup()) return combiner.output(total);
  return combiner.output(combiner.scan_totals(total).load({subgroups() - 1, value.where}, 1));
}

Scan<Dynamic> detail::scan(const Input& value, Combine how, bool whole_block) {
  const Combiner combiner(value, how);
  const auto output = [&](const Value& inclusive, const Value& exclusive, const Value& total) {
    return Scan<Dynamic>{combiner.output(inclusive), combiner.output(exclusive),
                         combiner.output(total)};
  };
  const Scan<Dynamic> own = combiner.scan_subgroup();
  if (!whole_block || stays_in_subgroup()) return output(own.inclusive, own.exclusive, own.total);

  const Shared<Dynamic> sums = combiner.scan_totals(own.total);
  const Value later = subgroup_index() > 0;
  const Value before = sums.load({subgroup_index() - 1, value.where}, 1, {.when = later});
  const Value inclusive =
      kernel::select(later, combiner.combine(before, own.inclusive), own.inclusive);
  // The neutral value is never combined: `min` would prefer it to a NaN.
  const Value joined =
      kernel::select(lane_index() > 0, combiner.combine(before, own.exclusive), before);
  const Value exclusive = kernel::select(later, joined, own.exclusive);
  return output(inclusive, exclusive, sums.load({subgroups() - 1, value.where}, 1));
}

}  // namespace heddle::kernel
