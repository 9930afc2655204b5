#include "tensor/fuser/expression.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "tensor/pointwise.h"

namespace heddle::tensors {
namespace {

using Source = Expression::Use::Source;

class Binder {
 public:
  void add(const Record& record) {
    const auto& call = std::get<PointwiseCall>(record.call);
    const Region& write = record.writes[0];
    Expression::Step step{.op = call.op, .result = call.result, .written = write.dtype()};
    auto read = record.reads.begin();
    auto scalar = call.scalars.begin();
    for (const auto& [source, rounded, computed] : call.operands) {
      Expression::Use use;
      if (source == PointwiseOperand::Source::scalar) {
        use = use_scalar(*scalar++, rounded);
      } else if (source == PointwiseOperand::Source::position) {
        use = use_region({.shape = write.shape, .strides = contiguous_strides(write.shape)});
      } else {
        use = use_region(*read++);
      }
      step.operands.push_back({use.source, use.index, rounded, computed});
    }
    std::erase_if(written_, [&](const Written& w) { return w.region->coincides_with(write); });
    written_.push_back({&write, static_cast<int>(bound_.expression.steps.size())});
    bound_.expression.steps.push_back(std::move(step));
  }

  BoundExpression finish(const std::vector<const Storage*>& unstored) {
    for (const auto& [region, step] : written_) {
      if (std::ranges::find(unstored, region->storage.get()) != unstored.end()) continue;
      const int array = find_array(*region);
      bound_.expression.arrays[array].stored = step;
    }
    return std::move(bound_);
  }

 private:
  struct Written {
    const Region* region;
    int step;
  };

  int find_array(const Region& region) {
    std::vector<Region>& arrays = bound_.arrays;
    for (int i = 0; i < std::ssize(arrays); ++i) {
      if (arrays[i].coincides_with(region)) return i;
    }
    arrays.push_back(region);
    bound_.expression.arrays.push_back(
        {.dtype = region.storage ? region.dtype() : DType::i64, .is_position = !region.storage});
    return static_cast<int>(arrays.size()) - 1;
  }

  Expression::Use use_region(const Region& region) {
    for (const Written& written : written_) {
      if (written.region->coincides_with(region)) return {Source::step, written.step};
    }
    const int array = find_array(region);
    bound_.expression.arrays[array].loaded = true;
    return {Source::array, array};
  }

  /// The argument's dtype follows from its use, so `x * 2` and `x * 2.5` are one kernel.
  Expression::Use use_scalar(const Scalar& scalar, DType use) {
    const auto add = [&](auto number) {
      bound_.expression.scalars.push_back(dtype_of<decltype(number)>);
      bound_.scalars.push_back(kernel::Argument::scalar(dtype_of<decltype(number)>, number));
    };
    if (use == DType::f64) {
      add(scalar.to<double>());
    } else if (is_floating(use)) {
      add(scalar.to<float>());
    } else {
      add(use == DType::boolean ? std::int64_t{scalar.to<bool>()} : scalar.to<std::int64_t>());
    }
    return {Source::scalar, static_cast<int>(bound_.scalars.size()) - 1};
  }

  BoundExpression bound_;
  std::vector<Written> written_;
};

}  // namespace

std::string Expression::name() const {
  constexpr std::size_t kMostNames = 4;
  std::vector<std::string_view> names;
  for (const Step& step : steps) {
    if (std::ranges::count(names, step.op->name) == 0) names.emplace_back(step.op->name);
  }
  if (names.size() > kMostNames) {
    names.resize(kMostNames);
    names.emplace_back("etc");
  }
  return fmt::format("{}", fmt::join(names, "_"));
}

std::vector<kernel::Value> Expression::trace(
    const std::function<kernel::Value(int array)>& element,
    const std::vector<kernel::Value>& scalar_values) const {
  std::vector<kernel::Value> values;
  for (const Step& step : steps) {
    std::vector<kernel::Value> operands;
    for (const Use& use : step.operands) {
      const kernel::Value value = use.source == Source::array    ? element(use.index)
                                  : use.source == Source::scalar ? scalar_values[use.index]
                                                                 : values[use.index];
      operands.push_back(cast(cast(value, use.rounded), use.computed));
    }
    values.push_back(cast(cast(step.op->expression(operands), step.result), step.written));
  }
  return values;
}

BoundExpression bind_expression(const Group& group) {
  Binder binder;
  for (const Record& record : group.records) binder.add(record);
  return binder.finish(group.unstored);
}

}  // namespace heddle::tensors
