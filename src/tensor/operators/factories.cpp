#include <heddle/tensor/factories.h>

#include <cmath>

#include <heddle/tensor/pointwise.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/options.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

using X = const kernel::Value&;

constexpr Pointwise kArange{"arange", Typing::generating, [](X position, X start, X step) {
                              return start + cast(position, step.dtype()) * step;
                            }};

// From the nearer end, so that both ends are exact.
constexpr Pointwise kLinspace{
    "linspace", Typing::generating, [](X position, X start, X end, X last) {
      const kernel::Value step = (end - start) / cast(max(last, 1), DType::f64);
      return select(2 * position < max(last, 1), start + cast(position, DType::f64) * step,
                    end - cast(last - position, DType::f64) * step);
    }};

constexpr Pointwise kEye{"eye", Typing::generating, [](X position, X columns) {
                           return position / columns == position % columns;
                         }};

Tensor filled(const Tensor& out, Scalar value, const TensorOptions& options) {
  out.fill_(value);
  region_of(out).storage->version = 0;
  return made(out, options);
}

std::int64_t count_steps(const Scalar& start, const Scalar& end, const Scalar& step, bool real) {
  const double steps = (end.to<double>() - start.to<double>()) / step.to<double>();
  HEDDLE_REQUIRE(steps >= 0 && steps < 0x1p62, "arange: steps of {} do not lead from {} to {}",
                 step.to<double>(), start.to<double>(), end.to<double>());
  if (real) return static_cast<std::int64_t>(std::ceil(steps));
  const __int128 span = __int128{end.to<std::int64_t>()} - start.to<std::int64_t>();
  const auto by = step.to<std::int64_t>();
  return static_cast<std::int64_t>(span / by + (span % by != 0 ? 1 : 0));
}

}  // namespace

Tensor empty(const Shape& shape, const TensorOptions& options) {
  // No record writes it, so its memory cannot wait for one: a capture might have begun by then.
  const Stream& stream = queue_for(options).stream();
  const AnyBuffer buffer =
      stream.allocate(options.dtype.value_or(DType::f32), element_count(shape));
  return made(wrap_new(stream, {buffer, shape}), options);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(default_dtype(value));
  return filled(make_result(queue_for(options), dtype, shape), value, options);
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1.0, options); }

Tensor empty_like(const Tensor& model, const TensorOptions& options) {
  const Tensor dense = empty(model.shape(), {options.dtype.value_or(model.dtype()),
                                             options.device.value_or(model.device())});
  Region region = region_of(dense);
  region.strides = dense_strides_like(region_of(model));
  return made(Access::tensor(std::move(region)), options);
}

Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options) {
  return filled(make_result_like(model, options), value, options);
}

Tensor zeros_like(const Tensor& model, const TensorOptions& options) {
  return full_like(model, 0, options);
}
Tensor ones_like(const Tensor& model, const TensorOptions& options) {
  return full_like(model, 1, options);
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool real =
      is_floating(start.dtype()) || is_floating(end.dtype()) || is_floating(step.dtype());
  const Tensor out =
      make_result(queue_for(options), options.dtype.value_or(real ? DType::f32 : DType::i64),
                  {count_steps(start, end, step, real)});
  const Composition call("arange", {});
  if (real) {
    apply_into(out, kArange, {start.to<double>(), step.to<double>()});
  } else {
    apply_into(out, kArange, {start.to<std::int64_t>(), step.to<std::int64_t>()});
  }
  return made(call.result(out), options);
}

Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options) {
  HEDDLE_REQUIRE(steps >= 0, "linspace: the number of steps is {}, and cannot be negative", steps);
  const Tensor out = make_result(queue_for(options), options.dtype.value_or(DType::f32), {steps});
  const Composition call("linspace", {start, end});
  return made(call.result(apply_into(out, kLinspace, {start, end, steps - 1})), options);
}

Tensor logspace(double start, double end, std::int64_t steps, double base,
                const TensorOptions& options) {
  const Composition call("logspace", {start, end, base});
  const Tensor exponents = linspace(start, end, steps, {DType::f64, options.device});
  return made(call.result(pow(base, exponents).to(options.dtype.value_or(DType::f32))), options);
}

Tensor eye(std::int64_t rows, std::int64_t columns, const TensorOptions& options) {
  const Tensor out =
      make_result(queue_for(options), options.dtype.value_or(DType::f32), {rows, columns});
  return made(apply_into(out, kEye, {columns}), options);
}

Tensor from_host(const void* elements, DType dtype, const Shape& shape,
                 const TensorOptions& options) {
  Queue& queue = queue_for(options);
  AnyBuffer buffer;
  const auto upload = [&](const Stream&, Views, Views) {
    buffer = queue.device().upload(dtype, elements, element_count(shape));
  };
  queue.run({"upload", upload});
  return made(wrap_new(queue.stream(), {buffer, shape}).to(options.dtype.value_or(dtype)), options);
}

Tensor from_view(const View& view) {
  HEDDLE_REQUIRE(view.defined(), "from_view: the view has no buffer");
  Tensor tensor = wrap(view);
  region_of(tensor).storage->exposed = true;
  return tensor;
}

Tensor from_buffer(const AnyBuffer& buffer) { return from_view({buffer, {buffer.size()}}); }

}  // namespace heddle
