// What lies between compressed attention and its linear layers.
#include "tensor/call.h"
#include "tensor/compressed/rows.h"
#include "tensor/operators/matmul.h"

namespace heddle::tensors {

namespace gathered = dnn::compressed;

Tensor turn_pairs(const Tensor& x, const Tensor& angles, const PairTurning& how) {
  const char* name = "turn_pairs";
  Primitive call(name, {x});
  call.save(angles);
  call.save(how.epsilon ? x : Tensor());
  const Tensor out = result_beside(x, how.dtype.value_or(x.dtype()), x.shape());
  run_library(name, {out}, {x, angles}, [how](const Stream& stream, Views to, Views from) {
    gathered::turn_pairs(stream, to[0], from[0], {from[1], how.backwards, how.epsilon});
  });
  return call.result(out, [name, how, dtype = x.dtype()](const Backward& back) -> Gradients {
    const Tensor given = back.grad();
    const Tensor source = back.saved(1);
    Primitive reverse(name, {given, source});
    const Tensor gradient = result_beside(given, dtype, given.shape());
    run_library(name, {gradient}, {given, source, back.saved(0)},
                [how](const Stream& stream, Views to, Views from) {
                  gathered::turn_pairs_backward(stream, to[0], from[0], from[1],
                                                {from[2], how.backwards, how.epsilon});
                });
    return {reverse.result(gradient, not_differentiable)};
  });
}

Tensor grouped_linear(const Tensor& x, const Tensor& weight) {
  const char* name = "grouped_linear";
  require_factors(name, x, weight);
  Primitive call(name, {x, weight});
  call.save(call.wants(1) ? x : Tensor());
  call.save(call.wants(0) ? weight : Tensor());
  const Tensor out = result_beside(x, x.dtype(), {x.size(0), x.size(1), weight.size(1)});
  queue_product(name, out.transpose(0, 1), x.transpose(0, 1), weight.transpose(1, 2));
  return call.result(out, [](const Backward& back) {
    Gradients gradients(2);
    if (back.wants(0)) gradients[0] = grouped_linear(back.grad(), back.saved(1).transpose(1, 2));
    if (back.wants(1))
      gradients[1] = bmm(back.grad().permute({1, 2, 0}), back.saved(0).transpose(0, 1));
    return gradients;
  });
}

}  // namespace heddle::tensors
