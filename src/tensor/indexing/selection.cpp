#include "tensor/indexing/selection.h"

#include <heddle/tensor.h>

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "libs/prim/indexed.h"
#include "runtime/program.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/parts.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

template <class Integer>
void require_in_range(const Selection& selection, const AnyBuffer& indices, std::int64_t size) {
  const std::int64_t least = selection.wraps ? -size : 0;
  const auto* first = static_cast<const Integer*>(runtime::address_of(indices));
  for (const Integer value : std::span(first, indices.size())) {
    if (value >= least && value < size) continue;
    fail<IndexError>("{}: the index {} is outside an axis of size {}", selection.operation, value,
                     size);
  }
}

/// Throws for an index out of range. False if only a kernel can tell.
bool check_on_host(const Selection& selection, Tensor index, std::int64_t size) {
  if (size == 0) fail<IndexError>("{}: an axis of size 0 has no index", selection.operation);
  Queue& queue = queue_of(index);
  if (!is_host(queue.device()) || runtime::is_capturing(queue.stream())) return false;
  for (int axis = 0; axis < index.dim(); ++axis) {
    if (index.stride(axis) == 0) index = index.narrow(axis, 0, 1);
  }
  index = index.contiguous();
  // A copy to a vector would take longer than the operator itself.
  const auto scan = [&](const Stream& stream, Views /*writes*/, Views reads) {
    stream.synchronize();
    (index.dtype() == DType::i32
         ? require_in_range<std::int32_t>
         : require_in_range<std::int64_t>)(selection, reads[0].buffer(), size);
  };
  queue.run({selection.operation, scan, {}, {region_of(index)}});
  return true;
}

/// What a record or a derivative may keep of a selection.
Selection without_indices(Selection selection) {
  selection.indices.clear();
  return selection;
}

Selection with_saved_indices(Selection selection, const Backward& back) {
  for (int i = 0; i < back.saved_count(); ++i) selection.indices.push_back(back.saved(i));
  return selection;
}

/// The selection from the real parts of `x`, where those of a complex number have an axis.
Selection of_parts(const Tensor& x, Selection selection) {
  if (!is_complex(x.dtype())) return selection;
  selection.axes.push_back(static_cast<int>(selection.shape.size()));
  selection.shape.push_back(2);
  for (Tensor& index : selection.indices) index = index.unsqueeze(-1);
  return selection;
}

/// `x` as `prim::Lookup` wants its table.
View as_table(const View& x, const Selection& selection) {
  Shape shape;
  Strides strides;
  Strides followed(selection.shape.size(), 0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (selection.axes[axis] != Selection::kIndexed) {
      followed[selection.axes[axis]] = x.stride(axis);
      continue;
    }
    shape.push_back(x.size(axis));
    strides.push_back(x.stride(axis));
  }
  shape.insert(shape.end(), selection.shape.begin(), selection.shape.end());
  strides.insert(strides.end(), followed.begin(), followed.end());
  return {x.buffer(), shape, strides};
}

prim::Lookup as_lookup(const Selection& selection, Views indices) {
  return {{indices.begin(), indices.end()},
          selection.wraps,
          selection.distinct,
          selection.checked ? "" : selection.operation,
          selection.reversed};
}

/// Queues a call that gets the indices after its other reads.
void submit_lookup(const Selection& selection, const Tensor& write, std::vector<Region> reads,
                   LibraryCall call) {
  if (element_count(selection.shape) == 0) return;
  for (const Tensor& index : selection.indices)
    reads.push_back(broadcast_to(selection.operation, region_of(index), selection.shape));
  queue_of(write).submit(
      {selection.operation, std::move(call), {region_of(write)}, std::move(reads)});
}

void queue_take(const Tensor& out, const Tensor& x, const Selection& whole) {
  const Selection selection = of_parts(x, whole);
  submit_lookup(
      selection, real_parts(out), {region_of(real_parts(x))},
      [layout = without_indices(selection)](const Stream& stream, Views writes, Views reads) {
        prim::gather(stream, writes[0], as_table(reads[0], layout),
                     as_lookup(layout, reads.subspan(1)));
      });
}

void queue_put(const Tensor& x, const Update& update) {
  const Writing how = update.how;
  if (how == Writing::add && !prim::can_scatter_add(x.device().target(), real_dtype(x.dtype()))) {
    const Tensor wide = x.to(DType::i32);
    queue_put(wide, {update.selection, update.values.to(DType::i32), how});
    apply_into(x, kCopy, {wide});
    return;
  }
  const Selection selection = of_parts(x, update.selection);
  const Tensor parts = real_parts(x);
  const Region values =
      broadcast_to(selection.operation, region_of(real_parts(update.values)), selection.shape);
  // It reads the tensor too, as the elements that are not named keep their values.
  submit_lookup(
      selection, parts, {values, region_of(parts)},
      [how, layout = without_indices(selection)](const Stream& stream, Views writes, Views reads) {
        (how == Writing::add ? prim::scatter_add : prim::scatter)(
            stream, as_table(writes[0], layout), reads[0], as_lookup(layout, reads.subspan(2)));
      });
}

void prepare_update(const Tensor& x, Update& update) {
  const char* name = update.selection.operation;
  if (update.values.dim() == 0) update.values = brought_to(name, x, update.values);
  require_same_device(name, x, update.values);
  HEDDLE_REQUIRE(update.values.dtype() == x.dtype(),
                 "{}: the tensor holds {} and the values {}; convert them with `to`", name,
                 x.dtype(), update.values.dtype());
  if (update.how == Writing::add) require_arithmetic(name, x.dtype());
  broadcast_to(name, region_of(update.values), update.selection.shape);
  update.selection = prepared(x, std::move(update.selection));
}

/// A copy, if writing `x` could change the operand.
Tensor apart_from(const Tensor& x, const Tensor& operand) {
  const Region& written = region_of(x);
  const Region& read = region_of(operand);
  // Exposed memory can be behind several storages.
  const bool may_change = read.storage == written.storage
                              ? read.may_overlap(written)
                              : read.storage->exposed && written.storage->exposed;
  return may_change ? operand.clone() : operand;
}

Derivative derivative_of_put(const Update& update) {
  return [how = update.how, layout = without_indices(update.selection)](const Backward& back) {
    const Selection selection = with_saved_indices(layout, back);
    const Tensor grad = back.grad();
    Gradients gradients(2);
    if (back.wants(0))
      gradients[0] = how == Writing::add ? grad : put(grad, {selection, values_for(grad, 0)});
    if (back.wants(1)) gradients[1] = take(grad, selection);
    return gradients;
  };
}

}  // namespace

Selection Selection::whole(const char* operation, const Shape& shape) {
  Selection selection{operation, shape, std::vector<int>(shape.size())};
  std::iota(selection.axes.begin(), selection.axes.end(), 0);
  return selection;
}

Tensor brought_to(const char* operation, const Tensor& x, const Tensor& index) {
  if (is_host(index.device())) return index.to(x.device());
  require_same_device(operation, x, index);
  return index;
}

Tensor values_for(const Tensor& x, const TensorOrScalar& values) {
  const std::optional<Scalar>& number = Access::scalar_of(values);
  return number ? full({}, *number, {x.dtype(), x.device()}) : Access::tensor_of(values);
}

Selection prepared(const Tensor& x, Selection selection) {
  const bool names_nothing =
      std::ranges::any_of(selection.indices, [](const Tensor& i) { return i.numel() == 0; });
  bool all_checked = true;
  auto index = selection.indices.begin();
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (selection.axes[axis] != Selection::kIndexed) continue;
    if (index->numel() > 0 && index->dtype() != DType::i32 && index->dtype() != DType::i64) {
      fail<IndexError>("{}: an index holds {}, and must hold i32 or i64", selection.operation,
                       index->dtype());
    }
    if (!selection.checked && !names_nothing)
      all_checked = check_on_host(selection, *index, x.size(axis)) && all_checked;
    *index = brought_to(selection.operation, x, *index);
    ++index;
  }
  selection.checked = all_checked;
  return selection;
}

Tensor take(const Tensor& x, Selection selection) {
  Primitive call(selection.operation, {x});
  selection = prepared(x, std::move(selection));
  for (const Tensor& index : selection.indices) call.save(index);
  const Tensor out = make_result(queue_of(x), x.dtype(), selection.shape);
  queue_take(out, x, selection);
  return call.result(out, [layout = without_indices(selection)](const Backward& back) -> Gradients {
    Form form = back.input(0);
    // In 16 bits, the sum for a frequent index would soon stop growing.
    if (!layout.distinct) form.dtype = computed_dtype(form.dtype);
    return {put(form.zeros(), {with_saved_indices(layout, back), back.grad().to(form.dtype),
                               layout.distinct ? Writing::replace : Writing::add})};
  });
}

const Tensor& put_(const Tensor& x, Update update) {
  Primitive call(update.selection.operation, {x, update.values},
                 /*only_moves=*/update.how != Writing::add);
  call.will_write(x);
  prepare_update(x, update);
  update.values = apart_from(x, update.values);
  for (Tensor& index : update.selection.indices) {
    index = apart_from(x, index);
    call.save(index);
  }
  queue_put(x, update);
  return call.wrote(x, derivative_of_put(update));
}

Tensor put(const Tensor& x, Update update) {
  Primitive call(update.selection.operation, {x, update.values},
                 /*only_moves=*/update.how != Writing::add);
  prepare_update(x, update);
  for (const Tensor& index : update.selection.indices) call.save(index);
  const Tensor out = x.clone();
  queue_put(out, update);
  return call.result(out, derivative_of_put(update));
}

}  // namespace heddle::tensors
