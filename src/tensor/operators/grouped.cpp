// Grouped products. The gradients of each of the three forms are the other two.
#include <heddle/blas.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/gemm_record.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

Tensor flipped(const Tensor& matrices) { return matrices.transpose(-2, -1); }

/// In the layout of the factor that it is the gradient of.
Tensor grouped_gradient(const Tensor& a, const Tensor& b, const Tensor& offsets, bool by_columns) {
  return by_columns ? flipped(grouped_mm(flipped(b), flipped(a), offsets))
                    : grouped_mm(a, b, offsets);
}

}  // namespace

Tensor grouped_mm(const Tensor& left, const Tensor& right, const Tensor& offsets) {
  const char* name = "grouped_mm";
  const Tensor a = autocast(name, left);
  const Tensor b = autocast(name, right);
  require_factors(name, a, b);
  HEDDLE_REQUIRE(
      std::min(a.dim(), b.dim()) == 2 && a.dim() + b.dim() <= 5 && offsets.dim() == 1,
      "grouped_mm: the shapes {}, {} and {} are not two matrices, of which one may have a "
      "first axis for the groups, and one offset for each group",
      to_string(a.shape()), to_string(b.shape()), to_string(offsets.shape()));
  Primitive call(name, {a, b, offsets});
  call.save(call.wants(1) ? a : Tensor());
  call.save(call.wants(0) ? b : Tensor());
  call.save(offsets);
  const Shape batch = a.dim() == b.dim() ? offsets.shape() : Shape();
  const Tensor out = make_result(queue_of(a), a.dtype(), joined(batch, {a.size(-2), b.size(-1)}));
  run_library(name, {out}, {a, b, offsets},
              [options = product_options()](const Stream& stream, Views writes, Views reads) {
                blas::gemm_grouped(stream, writes[0], reads[0], reads[1], reads[2], options);
              });
  return call.result(
      out, [a_layout = is_column_major(a), b_layout = is_column_major(b)](const Backward& back) {
        const Tensor grad = back.grad();
        Gradients gradients(3);
        if (back.wants(0))
          gradients[0] = grouped_gradient(grad, flipped(back.saved(1)), back.saved(2), a_layout);
        if (back.wants(1))
          gradients[1] = grouped_gradient(flipped(back.saved(0)), grad, back.saved(2), b_layout);
        return gradients;
      });
}

}  // namespace heddle
