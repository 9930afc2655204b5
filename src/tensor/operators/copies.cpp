// Copies within a device, between devices, and from the host.
#include <cmath>

#include <heddle/tensor.h>

#include "runtime/interruptible.h"
#include "runtime/program.h"
#include "tensor/call.h"
#include "tensor/operators/overwrite.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

// The engine converts a gradient back by itself.
Gradients pass_through(const Backward& back) { return {back.grad()}; }

/// Alone among conversions, that to bool looks at an imaginary part.
Tensor convertible(const Tensor& source, DType dtype) {
  return dtype == DType::boolean && is_complex(source.dtype()) ? source != 0 : source;
}

Tensor copy_as(const char* name, const Tensor& source, DType dtype, const Strides& strides) {
  Primitive call(name, {source});
  const Tensor out = make_result(queue_of(source), dtype, source.shape(), strides);
  return call.result(apply_into(out, kCopy, {convertible(source, dtype)}), pass_through);
}

/// Copies between two devices into a contiguous tensor of the source's shape and dtype.
void copy_across(const Tensor& destination, const Tensor& source) {
  if (source.numel() == 0) return;
  const Tensor dense = source.contiguous();
  const View from = queue_of(dense).memory(region_of(dense));
  runtime::poll_until_idle(queue_of(dense).stream());
  const auto copy = [&](const Stream&, Views writes, Views) {
    const Queue::InOrder in_order(queue_of(source));
    runtime::transfer(writes[0].buffer(), from.buffer());
  };
  queue_of(destination).run({"copy", copy, {region_of(destination)}});
}

}  // namespace

Tensor Tensor::clone() const {
  return copy_as("clone", *this, dtype(), dense_strides_like(region_of(*this)));
}

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this
                         : copy_as("contiguous", *this, dtype(), contiguous_strides(shape()));
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this
                                : copy_as("to", *this, dtype, dense_strides_like(region_of(*this)));
}

Tensor Tensor::to(const Device& device) const {
  if (device == this->device()) return *this;
  Primitive call("to", {*this});
  const Tensor result = empty(shape(), {dtype(), device});
  copy_across(result, *this);
  return call.result(result, pass_through);
}

Tensor Tensor::to(const Device& device, DType dtype) const {
  // The narrower of the two dtypes is the one that crosses.
  return size_of(dtype) < size_of(this->dtype()) ? to(dtype).to(device) : to(device).to(dtype);
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  return overwrite("copy", *this, source, [&] {
    if (source.device() != device() && source.dtype() == dtype() && source.shape() == shape() &&
        is_contiguous())
      return copy_across(*this, source);
    apply_into(*this, kCopy, {convertible(source.to(device()), dtype())});
  });
}

const Tensor& Tensor::fill_(Scalar value) const {
  if (dtype() == DType::boolean) value = value.to<bool>();
  require_fit("fill", value, dtype());
  if (!is_complex(dtype()) && is_complex(value.dtype())) value = value.to<double>();
  Tensor distinct = *this;
  for (int axis = 0; distinct.numel() > 0 && axis < dim(); ++axis) {
    if (stride(axis) == 0 && size(axis) > 1) distinct = distinct.narrow(axis, 0, 1);
  }
  overwrite("fill", distinct, value, [&] { apply_into(distinct, kCopy, {value}); });
  return *this;
}

const Tensor& Tensor::zero_() const { return fill_(0); }

const Tensor& Tensor::copy_from_host(const void* elements) const {
  if (!is_contiguous()) return copy_(from_host(elements, dtype(), shape(), {.device = device()}));
  const auto write = [&](const Stream& stream, Views writes, Views) {
    stream.write(writes[0].buffer(), elements);
  };
  // The host's values are inputs, whatever they are.
  return overwrite("write", *this, NAN,
                   [&] { queue_of(*this).run({"write", write, {region_of(*this)}}); });
}

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::contiguous) return is_contiguous();
  return dim() == (format == MemoryFormat::channels_last ? 4 : 5) &&
         detach().movedim({1}, {-1}).is_contiguous();
}

Tensor Tensor::contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::contiguous) return contiguous();
  const int rank = format == MemoryFormat::channels_last ? 4 : 5;
  HEDDLE_REQUIRE(dim() == rank, "contiguous: that memory format needs {} axes, and the shape is {}",
                 rank, to_string(shape()));
  if (is_contiguous(format)) return *this;
  return movedim({1}, {-1}).contiguous().movedim({-1}, {1});
}

}  // namespace heddle
