// The operators on `prim`'s compaction. The size of a result depends on values, so each waits for a
// count.
#include <heddle/prim.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/indexing/selection.h"
#include "tensor/operators/library.h"
#include "tensor/operators/parts.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

void submit_unless_empty(const char* name, const Tensor& out, std::initializer_list<Tensor> reads,
                         LibraryCall call) {
  if (out.numel() > 0) queue_of(out).submit(library_record(name, {out}, reads, std::move(call)));
}

std::int64_t count_flags(const char* name, const Tensor& flags) {
  if (flags.numel() == 0) return 0;
  HEDDLE_REQUIRE(!runtime::is_capturing(queue_of(flags).stream()),
                 "{}: a capture cannot wait to count the elements under a mask; use where or "
                 "masked_fill",
                 name);
  const Tensor count = make_result(queue_of(flags), DType::i64, {});
  submit_unless_empty(name, count, {flags}, [](const Stream& stream, Views writes, Views reads) {
    prim::count_nonzero(stream, writes[0], reads[0]);
  });
  return count.item<std::int64_t>();
}

Tensor checked_mask(const char* name, const Tensor& x, const Tensor& mask) {
  HEDDLE_REQUIRE(mask.dtype() == DType::boolean,
                 "{}: the mask holds {}, and must hold bool; compare it with 0", name,
                 mask.dtype());
  return brought_to(name, x, mask);
}

Update masked_update(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const char* name = "masked_scatter";
  const Tensor flags = Access::tensor(broadcast_to(name, region_of(mask), x.shape()));
  Selection selection{name, {}, std::vector(x.dim(), Selection::kIndexed), nonzero_tuple(flags)};
  const std::int64_t count = selection.indices[0].numel();
  selection.shape = {count};
  selection.distinct = selection.checked = true;
  HEDDLE_REQUIRE(source.numel() >= count, "{}: the mask takes {} elements, and the source has {}",
                 name, count, source.numel());
  return {std::move(selection), source.flatten().narrow(0, 0, count)};
}

}  // namespace

Tensor nonzero(const Tensor& x) {
  const char* name = "nonzero";
  Primitive call(name, {x});
  const Tensor flags = (is_complex(x.dtype()) ? x != 0 : x).contiguous();
  const Tensor out = make_result(queue_of(x), DType::i64, {count_flags(name, flags), x.dim()});
  submit_unless_empty(name, out, {flags}, [](const Stream& stream, Views writes, Views reads) {
    prim::nonzero(stream, writes[0], reads[0]);
  });
  return call.result(out);
}

std::vector<Tensor> nonzero_tuple(const Tensor& x) { return nonzero(with_an_axis(x)).unbind(1); }

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const char* name = "masked_select";
  Primitive call(name, {x});
  const Tensor placed = checked_mask(name, x, mask);
  call.save(placed);
  const Shape shape = broadcast_shapes(name, x.shape(), mask.shape());
  const Tensor values = real_parts(x.expand(shape));
  const int parts = is_complex(x.dtype()) ? 2 : 1;
  const Tensor flags =
      (parts == 2 ? placed.unsqueeze(-1) : placed).expand(values.shape()).contiguous();
  const Tensor out = make_result(queue_of(x), x.dtype(), {count_flags(name, flags) / parts});
  submit_unless_empty(name, real_parts(out).flatten(), {values, flags},
                      [](const Stream& stream, Views writes, Views reads) {
                        prim::compact(stream, writes[0], reads[0], reads[1]);
                      });
  return call.result(out, [shape](const Backward& back) -> Gradients {
    const Tensor grad = back.grad();
    return {masked_scatter(values_for(grad, 0).expand(shape), back.saved(0), grad)};
  });
}

const Tensor& masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const Tensor table = with_an_axis(x);
  put_(table, masked_update(table, checked_mask("masked_scatter", x, mask), source));
  return x;
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const char* name = "masked_scatter";
  const Shape shape = broadcast_shapes(name, x.shape(), mask.shape());
  const Tensor table = with_an_axis(x.expand(shape));
  const Tensor out = put(table, masked_update(table, checked_mask(name, x, mask), source));
  return shape.empty() ? out.squeeze(0) : out;
}

}  // namespace heddle
