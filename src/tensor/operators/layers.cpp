// The operators on `dnn` and `rng`. Those libraries check shapes and dtypes, so each call runs at
// once and throws from there.
#include <heddle/tensor/layers.h>

#include <heddle/dnn.h>
#include <heddle/rng.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

Tensor result_like(const Tensor& x) { return make_result(queue_of(x), x.dtype(), x.shape()); }

/// The kernel's twin, for gradients and for f64.
Tensor composed_rotate(const Tensor& x, const Tensor& angles) {
  require_floating("rotate", x);
  const Shape leading = leading_shape("rotate", "the input", x, 2);
  const Shape expected = joined(leading, {x.size(-1)});
  HEDDLE_REQUIRE(
      x.size(-1) % 2 == 0 && angles.shape() == expected,
      "rotate: an input of shape {} needs an even last size and angles of shape {}, not {}",
      to_string(x.shape()), to_string(expected), to_string(angles.shape()));
  const Composition call("rotate", {x, angles});
  // Widening after the cut keeps the backward pass from storing wide gradients.
  std::vector<Tensor> half = x.chunk(2, -1);
  for (Tensor& each : half) each = each.to(accumulator_for(x.dtype()));
  const std::vector<Tensor> turn = angles.unsqueeze(-2).chunk(2, -1);
  const Tensor first = half[0] * turn[0] - half[1] * turn[1];
  const Tensor second = half[1] * turn[0] + half[0] * turn[1];
  return call.result(cat({first.to(x.dtype()), second.to(x.dtype())}, -1));
}

}  // namespace

Tensor rotary_angles(const Tensor& positions, const Tensor& frequencies) {
  const char* name = "rotary_angles";
  const Shape shape = joined(positions.shape(), {2 * frequencies.numel()});
  return run_on_rows(name, make_result(queue_of(positions), DType::f32, shape), 1,
                     {as_rows(name, "the positions", positions, 0), frequencies},
                     [](const Stream& stream, Views writes, Views reads) {
                       dnn::rotary_angles(stream, writes[0], reads[0], reads[1]);
                     });
}

Tensor rotate(const Tensor& x, const Tensor& angles) {
  if (would_record({x, angles}) || x.dtype() == DType::f64) return composed_rotate(x, angles);
  const char* name = "rotate";
  return run_on_rows(name, result_like(x), 2,
                     {as_rows(name, "the input", x, 2), as_rows(name, "the angles", angles, 1)},
                     [](const Stream& stream, Views writes, Views reads) {
                       dnn::rotate(stream, writes[0], reads[0], reads[1]);
                     });
}

Tensor sample(const Tensor& logits, const Tensor& temperatures, const Tensor& seeds,
              const Tensor& draws) {
  const char* name = "sample";
  const Shape shape = leading_shape(name, "the tensor of logits", logits, 1);
  return run_on_rows(
      name, make_result(queue_of(logits), DType::i32, shape), 0,
      {as_rows(name, "the logits", logits, 1), as_rows(name, "the temperatures", temperatures, 0),
       as_rows(name, "the seeds", seeds, 0), as_rows(name, "the draws", draws, 0)},
      [](const Stream& stream, Views writes, Views reads) {
        rng::sample(stream, writes[0], reads[0], {reads[1], reads[2], reads[3]});
      });
}

}  // namespace heddle
