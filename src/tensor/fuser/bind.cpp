// Turns a group's records into the steps of one expression.
#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "tensor/fuser/launch.h"
#include "tensor/fuser/work.h"
#include "tensor/pointwise.h"
#include "tensor/reduction.h"

namespace heddle::tensors {
namespace {

class Binder {
 public:
  Binder(const Stream& stream, const Group& group) : stream_(stream), group_(group) {
    work_.space = is_alone() ? own_shape(group.records[0]) : group.space;
    erase(work_.space, 1);
    work_.expression.steps.reserve(group.records.size());
    work_.directions.reserve(group.records.size());
    written_.reserve(group.records.size());
  }

  Work bind() {
    for (const Record& record : group_.records) add(record);
    for (const Written& written : written_) {
      if (std::ranges::find(group_.unstored, written.storage) != group_.unstored.end()) continue;
      const int array = find_array(*written.region, written.span);
      work_.expression.arrays[array].stored = written.step;
    }
    pin_products();
    return std::move(work_);
  }

 private:
  using Source = Expression::Use::Source;
  using Step = Expression::Step;

  struct Written {
    const Storage* storage;
    const Region* region;
    AxisSet span;
    int step;
  };

  bool is_alone() const { return group_.records.size() == 1; }

  void add(const Record& record) {
    const AxisSet span = is_alone() ? own_span(record) : record.span;
    const Region& write = record.writes[0];
    Step step = record.is_pointwise()                           ? pointwise_step(record, span)
                : std::holds_alternative<GemmCall>(record.call) ? product_step(write, span)
                                                                : reduction_step(record);
    step.written = write.dtype();
    std::erase_if(written_, [&](const Written& earlier) { return holds(earlier, write, span); });
    written_.push_back(
        {write.storage.get(), &write, span, static_cast<int>(work_.directions.size())});
    work_.expression.steps.push_back(std::move(step));
    work_.directions.push_back({span, all_axes(work_.space) & ~span});
  }

  Step pointwise_step(const Record& record, AxisSet span) {
    const auto& call = std::get<PointwiseCall>(record.call);
    Step step{.op = call.op, .result = call.result};
    step.operands.reserve(call.operands.size());
    auto read = record.reads.begin();
    auto scalar = call.scalars.begin();
    for (const auto& [source, rounded, computed] : call.operands) {
      Expression::Use use;
      if (source == PointwiseOperand::Source::scalar) {
        use = {Source::scalar, add_scalar(*scalar++, rounded)};
      } else if (source == PointwiseOperand::Source::position) {
        const Shape& shape = record.writes[0].shape;
        use = use_region({.shape = shape, .strides = contiguous_strides(shape)}, span);
      } else {
        use = use_region(*read++, span);
      }
      step.operands.push_back({use.source, use.index, rounded, computed});
    }
    return step;
  }

  Step reduction_step(const Record& record) {
    const auto& call = std::get<ReductionCall>(record.call);
    const Region& read = record.reads[0];
    const Expression::Use use = use_region(read, all_axes(work_.space));
    Step step{.reduction = call.op,
              .operands = {{use.source, use.index, read.dtype(), call.accumulator}},
              .result = call.accumulator};
    if (!call.op->gives_position) return step;
    Region positions{.shape = read.shape, .strides = Strides(read.shape.size())};
    for (std::int64_t axis = read.rank(), stride = 1; axis-- > 0;) {
      if (call.reduced[axis])
        positions.strides[axis] = std::exchange(stride, stride * read.shape[axis]);
    }
    const int array = use_region(positions, all_axes(work_.space)).index;
    step.operands.push_back({Source::array, array, DType::i64, DType::i64});
    return step;
  }

  Step product_step(const Region& write, AxisSet span) {
    const DType dtype = write.dtype();
    const int array = work_.add_array(dtype, {{}, Strides(work_.space.size()), span});
    work_.expression.arrays[array] = {dtype, Expression::Array::Kind::product, /*loaded=*/true};
    regions_.emplace_back();
    return {.op = &kCopy, .operands = {{Source::array, array, dtype, dtype}}, .result = dtype};
  }

  bool holds(const Written& written, const Region& region, AxisSet span) const {
    return written.storage == region.storage.get() &&
           coincide_in(work_.space, written.span, *written.region, span, region);
  }

  /// A region without storage stands for its offsets.
  int find_array(const Region& region, AxisSet span) {
    for (int i = 0; i < std::ssize(regions_); ++i) {
      if (regions_[i] && coincide_in(work_.space, work_.arrays[i].span, *regions_[i], span, region))
        return i;
    }
    regions_.emplace_back(region);
    Work::Array array{{}, strides_in(work_.space, span, region), span};
    if (region.storage) array.buffer = memory_of(stream_, region).buffer();
    const int index =
        work_.add_array(region.storage ? region.dtype() : DType::i64, std::move(array));
    if (!region.storage) work_.expression.arrays[index].kind = Expression::Array::Kind::position;
    return index;
  }

  Expression::Use use_region(const Region& region, AxisSet span) {
    for (const Written& written : written_ | std::views::reverse) {
      if (holds(written, region, span)) return {Source::step, written.step};
    }
    const int array = find_array(region, span);
    work_.expression.arrays[array].loaded = true;
    return {Source::array, array};
  }

  /// The argument's dtype follows from its use, so `x * 2` and `x * 2.5` are one kernel.
  int add_scalar(const Scalar& scalar, DType use) {
    const auto add = [&](auto number) {
      work_.expression.scalars.push_back(dtype_of<decltype(number)>);
      work_.scalars.push_back(kernel::Argument::scalar(dtype_of<decltype(number)>, number));
    };
    if (use == DType::f64) {
      add(scalar.to<double>());
    } else if (is_floating(use)) {
      add(scalar.to<float>());
    } else {
      add(use == DType::boolean ? std::int64_t{scalar.to<bool>()} : scalar.to<std::int64_t>());
    }
    return static_cast<int>(work_.scalars.size()) - 1;
  }

  void pin_products() {
    std::vector<Step>& steps = work_.expression.steps;
    std::array pins{Expression::kNone, Expression::kNone};
    for (const Step& user : steps) {
      for_each_operand(user, Source::step, [&](int index) {
        Step& step = steps[index];
        const bool is_double = step.written == DType::f64;
        if (step.op == nullptr || step.op->is_plain || !(is_double || step.written == DType::f32))
          return;
        int& pin = pins[is_double ? 1 : 0];
        if (pin == Expression::kNone) pin = add_scalar(-0.0, step.written);
        step.pin = pin;
      });
    }
  }

  const Stream& stream_;
  const Group& group_;
  Work work_;
  std::vector<std::optional<Region>> regions_;  // For each array but a product.
  std::vector<Written> written_;
};

}  // namespace

Work bind_work(const Stream& stream, const Group& group) { return Binder(stream, group).bind(); }

}  // namespace heddle::tensors
