#include <heddle/tensor/factories.h>

#include <cmath>

#include "base/fail.h"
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

/// Makes the writes that filled a new tensor count as none.
Tensor as_new(Tensor tensor) {
  region_of(tensor).storage->version = 0;
  return tensor;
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
  return wrap_new(
      stream, {stream.allocate(options.dtype.value_or(DType::f32), element_count(shape)), shape});
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(default_dtype(value));
  return as_new(make_result(queue_for(options), dtype, shape).fill_(value));
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1.0, options); }

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool real =
      is_floating(start.dtype()) || is_floating(end.dtype()) || is_floating(step.dtype());
  const Tensor out =
      make_result(queue_for(options), options.dtype.value_or(real ? DType::f32 : DType::i64),
                  {count_steps(start, end, step, real)});
  if (real) return apply_into(out, kArange, {start.to<double>(), step.to<double>()});
  return apply_into(out, kArange, {start.to<std::int64_t>(), step.to<std::int64_t>()});
}

Tensor from_host(const void* elements, DType dtype, const Shape& shape,
                 const TensorOptions& options) {
  Queue& queue = queue_for(options);
  AnyBuffer buffer;
  const auto upload = [&](const Stream&, Views, Views) {
    buffer = queue.device().upload(dtype, elements, element_count(shape));
  };
  queue.run({"upload", upload});
  return wrap_new(queue.stream(), {buffer, shape}).to(options.dtype.value_or(dtype));
}

Tensor from_view(const View& view) {
  HEDDLE_REQUIRE(view.defined(), "from_view: the view has no buffer");
  Tensor tensor = wrap(view);
  region_of(tensor).storage->exposed = true;
  return tensor;
}

Tensor from_buffer(const AnyBuffer& buffer) { return from_view({buffer, {buffer.size()}}); }

}  // namespace heddle
