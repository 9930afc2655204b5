#include "tensor/fuser/values.h"

#include <algorithm>

#include "tensor/pointwise.h"

namespace heddle::tensors {
namespace {

using kernel::Value;

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// A bf16 above a zero is its own f32, so one instruction both rounds and widens.
Value round_as_bf16(const Value& single) {
  const Value pair = kernel::concatenate({kernel::constant(DType::f32, 0), single});
  return kernel::bitcast(cast(pair, DType::bf16), DType::f32);
}

Lanes apply_step(const Expression::Step& step, const std::vector<Lanes>& operands) {
  if (step.op == &kCopy) return operands[0].to(step.operands[0].computed).to(step.result);
  int lanes = 1;
  for (const Lanes& operand : operands) lanes = std::max(lanes, operand.count());
  const auto has_result_dtype = [&](const Lanes& x) { return x.dtype() == step.result; };
  std::vector<Value> inputs;
  if (step.op->packs && lanes > 1 && is_half(step.result) &&
      std::ranges::all_of(operands, has_result_dtype) &&
      kernel::target().has(Feature::packed_halves)) {
    for (const Lanes& operand : operands) inputs.push_back(operand.pack(lanes, step.result));
    return Lanes::unpack(step.op->expression(inputs), step.result);
  }
  std::vector<Value> results;
  for (int lane = 0; lane < lanes; ++lane) {
    inputs.clear();
    for (std::size_t i = 0; i < operands.size(); ++i)
      inputs.push_back(operands[i].at(lane, step.operands[i].computed));
    results.push_back(step.op->expression(inputs));
  }
  return {results, step.result};
}

}  // namespace

Lanes::Lanes(const std::vector<Value>& elements, DType dtype) : dtype_(dtype) {
  const bool packs = is_half(dtype) && elements.size() > 1;
  const bool rounds_pairs = packs && elements[0].dtype() == DType::f32;
  std::vector<Value> converted;
  converted.reserve(elements.size());
  for (const Value& element : elements)
    converted.push_back(rounds_pairs ? element : cast(element, dtype));
  if (!packs) {
    elements_ = std::move(converted);
    return;
  }
  set_packed(cast(concatenate(converted), dtype));
  if (rounds_pairs && dtype == DType::bf16 && kernel::target().has(Feature::packed_halves)) {
    elements_.clear();
    for (const Value& element : elements) elements_.push_back(round_as_bf16(element));
  }
}

void Lanes::set_packed(const Value& vector) {
  packed_.emplace(vector);
  const Value wide = cast(vector, DType::f32);
  for (int i = 0; i < vector.lanes(); ++i) elements_.push_back(lane(wide, i));
}

Lanes Lanes::unpack(const Value& vector, DType dtype) {
  if (vector.lanes() == 1) return {{vector}, dtype};
  Lanes lanes(dtype);
  if (is_half(dtype)) {
    lanes.set_packed(cast(vector, dtype));
    return lanes;
  }
  for (int i = 0; i < vector.lanes(); ++i) lanes.elements_.push_back(cast(lane(vector, i), dtype));
  return lanes;
}

Lanes Lanes::to(DType dtype) const { return dtype == dtype_ ? *this : Lanes(elements_, dtype); }

Value Lanes::at(int lane, DType as) const {
  if (packed_ && as == dtype_) return kernel::lane(*packed_, lane);
  return cast(elements_[count() == 1 ? 0 : lane], as);
}

Value Lanes::pack(int lanes, DType as) const {
  if (packed_) return cast(*packed_, as);
  if (count() == 1 && at(0, as).lanes() == lanes) return at(0, as);
  std::vector<Value> parts;
  parts.reserve(lanes);
  for (int i = 0; i < lanes; ++i) parts.push_back(at(i, as));
  return concatenate(parts);
}

Values::Values(const Expression& expression, std::span<const Value> scalars, const Values* outer)
    : expression_(expression),
      scalars_(scalars),
      outer_(outer),
      arrays_(expression.arrays.size()),
      steps_(expression.steps.size()) {}

Lanes Values::operand(const Expression::Use& use) const {
  if (use.source == Expression::Use::Source::scalar) return {{scalars_[use.index]}, use.rounded};
  const bool is_array = use.source == Expression::Use::Source::array;
  return (is_array ? array(use.index) : step(use.index)).to(use.rounded);
}

void Values::compute(int step) {
  const Expression::Step& about = expression_.steps[step];
  std::vector<Lanes> operands;
  operands.reserve(about.operands.size());
  for (const Expression::Use& use : about.operands) operands.push_back(operand(use));
  const Lanes value = apply_step(about, operands).to(about.written);
  if (about.pin == Expression::kNone) return set_step(step, value);
  std::vector<Value> pinned;
  pinned.reserve(value.count());
  for (int lane = 0; lane < value.count(); ++lane)
    pinned.push_back(value.at(lane, about.written) + scalars_[about.pin]);
  set_step(step, {pinned, about.written});
}

void Values::compute_all() {
  for (int step = 0; step < std::ssize(steps_); ++step) compute(step);
}

}  // namespace heddle::tensors
