#include <heddle/tensor.h>

#include <numeric>

#include "base/fail.h"
#include "libs/dnn/spatial.h"
#include "tensor/call.h"
#include "tensor/libraries/images.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

template <class Options>
using LinearMap = void (*)(const Stream&, const View& to, const View& from, const Options&);

/// A linear map and its transpose are each other's derivatives.
template <class Options>
Tensor apply_linear(const char* name, const Tensor& x, const ImageForm& form,
                    LinearMap<Options> map, LinearMap<Options> transpose, const Options& options) {
  require_floating(name, x);
  Primitive call(name, {x});
  const Tensor out = form.result_beside(x);
  run_library(name, {out}, {x}, [=](const Stream& stream, Views writes, Views reads) {
    map(stream, writes[0], reads[0], options);
  });
  return call.result(out, [=, own = ImageForm::of(x)](const Backward& back) -> Gradients {
    return {apply_linear(name, back.grad(), own, transpose, map, options)};
  });
}

Tensor to_winners(const char* name, const Tensor& grad, const Tensor& indices,
                  const ImageForm& form, const dnn::Pooling& pooling) {
  Primitive call(name, {grad});
  call.save(indices);
  const Tensor out = form.result_beside(grad);
  run_library(name, {out}, {grad, indices}, [=](const Stream& stream, Views writes, Views reads) {
    dnn::max_pool_backward(stream, writes[0], reads[0], reads[1], pooling);
  });
  return call.result(out, [](const Backward& back) -> Gradients {
    const Tensor winners = back.saved(0);
    return {gather(back.grad().flatten(2), 2, winners.flatten(2)).view(winners.shape())};
  });
}

/// Without an `index_dtype`, the indices are only for the tape.
ValuesAndIndices pool_largest(const char* name, const Tensor& x, const Shape& shape,
                              const dnn::Pooling& pooling, std::optional<DType> index_dtype) {
  Primitive call(name, {x});
  if (!index_dtype && call.is_recorded())
    index_dtype = x.numel() < 1 << 30 ? DType::i32 : DType::i64;
  const ImageForm form{shape, has_channels_last(x)};
  const Tensor values = form.result_beside(x);
  const Tensor indices = index_dtype ? form.result_beside(x, index_dtype) : Tensor();
  run_library(name, {values, indices}, {x}, [=](const Stream& stream, Views writes, Views reads) {
    dnn::max_pool(stream, writes[0], writes[1], reads[0], pooling);
  });
  call.save(indices);
  return {call.result(values,
                      [=, own = ImageForm::of(x)](const Backward& back) -> Gradients {
                        return {to_winners(name, back.grad(), back.saved(0), own, pooling)};
                      }),
          indices};
}

Shape with_sides(const char* name, const Tensor& x, const Shape& sides) {
  return joined({x.size(0), x.size(1)},
                dnn::for_each_axis(name, "size", sides, dnn::spatial_axes(name, x.shape()), 0));
}

Tensor pooled_operand(const Tensor& x) { return x.dim() == 5 ? autocast("pool3d", x) : x; }

Tensor pool_average(const char* name, const Tensor& x, const Shape& shape,
                    const dnn::Pooling& pooling) {
  return apply_linear(name, pooled_operand(x), {shape, has_channels_last(x)}, dnn::avg_pool,
                      dnn::avg_pool_backward, pooling);
}

}  // namespace

Tensor max_pool(const Tensor& x, const dnn::Pooling& pooling) {
  return pool_largest("max_pool", pooled_operand(x), dnn::pooled_shape(x.shape(), pooling), pooling,
                      {})
      .values;
}

ValuesAndIndices max_pool_with_indices(const Tensor& x, const dnn::Pooling& pooling) {
  return pool_largest("max_pool", pooled_operand(x), dnn::pooled_shape(x.shape(), pooling), pooling,
                      DType::i64);
}

Tensor avg_pool(const Tensor& x, const dnn::Pooling& pooling) {
  return pool_average("avg_pool", x, dnn::pooled_shape(x.shape(), pooling), pooling);
}

ValuesAndIndices adaptive_max_pool(const Tensor& x, const Shape& sides) {
  const char* name = "adaptive_max_pool";
  return pool_largest(name, pooled_operand(x), with_sides(name, x, sides), {}, DType::i64);
}

Tensor adaptive_avg_pool(const Tensor& x, const Shape& sides) {
  const char* name = "adaptive_avg_pool";
  const Shape shape = with_sides(name, x, sides);
  if (element_count(sides) != 1 || x.numel() == 0) return pool_average(name, x, shape, {});
  // A whole channel is too much for one thread.
  Dims pixels(x.dim() - 2);
  std::iota(pixels.begin(), pixels.end(), 2);
  return mean(pooled_operand(x), pixels, /*keepdim=*/true);
}

Tensor interpolate(const Tensor& x, const Shape& sides, const dnn::Resampling& resampling) {
  const char* name = "interpolate";
  const ImageForm form{with_sides(name, x, sides), has_channels_last(x)};
  HEDDLE_REQUIRE(std::ranges::count(sides, 0) == 0, "{}: the sizes {} leave no output", name,
                 to_string(sides));
  return apply_linear(name, autocast(name, x), form, dnn::interpolate, dnn::interpolate_backward,
                      resampling);
}

}  // namespace heddle
