// Copies within a device, between devices, and to and from the host.
#include <heddle/tensor/factories.h>

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/checks.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

Tensor copy_as(const Tensor& source, DType dtype, const Strides& strides) {
  return apply_into(make_result(queue_of(source), dtype, source.shape(), strides), kCopy, {source});
}

/// Copies between two devices into a contiguous tensor of the source's shape and dtype.
void copy_across(const Tensor& destination, const Tensor& source) {
  if (source.numel() == 0) return;
  const Region& region = region_of(destination);
  const View from = source.contiguous().buffer_view();
  const auto copy = [&](const Stream&, Views writes, Views) {
    const Queue::InOrder in_order(queue_of(source));
    runtime::transfer(writes[0].buffer(), from.buffer());
  };
  queue_of(destination).run({"copy", copy, {region}});
  ++region.storage->version;
}

}  // namespace

Tensor Tensor::clone() const {
  return copy_as(*this, dtype(), dense_strides_like(region_of(*this)));
}

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : copy_as(*this, dtype(), contiguous_strides(shape()));
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this
                                : copy_as(*this, dtype, dense_strides_like(region_of(*this)));
}

Tensor Tensor::to(const Device& device) const {
  if (device == this->device()) return *this;
  Tensor result = empty(shape(), {dtype(), device});
  copy_across(result, *this);
  region_of(result).storage->version = 0;
  return result;
}

Tensor Tensor::to(const Device& device, DType dtype) const {
  // The narrower of the two dtypes is the one that crosses.
  return size_of(dtype) < size_of(this->dtype()) ? to(dtype).to(device) : to(device).to(dtype);
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  if (source.device() != device() && source.dtype() == dtype() && source.shape() == shape() &&
      is_contiguous()) {
    copy_across(*this, source);
    return *this;
  }
  return apply_in_place(*this, kCopy, {source.to(device())});
}

const Tensor& Tensor::fill_(Scalar value) const {
  require_fit("fill", value, dtype());
  return apply_in_place(*this, kCopy, {value});
}

const Tensor& Tensor::zero_() const { return fill_(0); }

const Tensor& Tensor::copy_from_host(const void* elements) const {
  if (!is_contiguous()) return copy_(from_host(elements, dtype(), shape(), {.device = device()}));
  const Region& region = region_of(*this);
  const auto write = [&](const Stream& stream, Views writes, Views) {
    stream.write(writes[0].buffer(), elements);
  };
  queue_of(*this).run({"write", write, {region}});
  ++region.storage->version;
  return *this;
}

void Tensor::copy_to_host(void* elements) const {
  const Tensor dense = contiguous();
  const auto read = [&](const Stream& stream, Views, Views reads) {
    stream.read(elements, reads[0].buffer());
  };
  queue_of(*this).run({"read", read, {}, {region_of(dense)}});
}

Readback read_async(const std::vector<Tensor>& tensors) {
  HEDDLE_REQUIRE(!tensors.empty(), "read_async: there are no tensors to read");
  std::vector<Tensor> dense;
  std::vector<Region> regions;
  for (const Tensor& tensor : tensors) {
    require_same_device("read_async", tensors[0], tensor);
    regions.push_back(region_of(dense.emplace_back(tensor.contiguous())));
  }
  std::optional<Readback> readback;
  const auto read = [&](const Stream& stream, Views, Views reads) {
    std::vector<AnyBuffer> buffers;
    for (const View& view : reads) buffers.push_back(view.buffer());
    readback = stream.read_async(buffers);
  };
  queue_of(tensors[0]).run({"read_async", read, {}, std::move(regions)});
  return readback.value();
}

Scalar Tensor::item() const {
  HEDDLE_REQUIRE(numel() == 1, "item: the shape {} has {} elements, and must have one",
                 to_string(shape()), numel());
  // Converting on the host spares a kernel.
  const auto read = [&](auto value) {
    copy_to_host(&value);
    return Scalar(value);
  };
  switch (dtype()) {
    case DType::boolean:
      return read(std::uint8_t{}).to<bool>();
    case DType::i8:
      return read(std::int8_t{});
    case DType::i16:
      return read(std::int16_t{});
    case DType::i32:
      return read(std::int32_t{});
    case DType::i64:
      return read(std::int64_t{});
    case DType::u8:
      return read(std::uint8_t{});
    case DType::u16:
      return read(std::uint16_t{});
    case DType::u32:
      return read(std::uint32_t{});
    case DType::u64:
      return read(std::uint64_t{});
    case DType::f8_e4m3:
      return read(Float8E4M3{});
    case DType::f8_e5m2:
      return read(Float8E5M2{});
    case DType::f16:
      return read(Half{});
    case DType::bf16:
      return read(BFloat16{});
    case DType::f32:
      return read(float{});
    default:
      break;
  }
  return read(double{});
}

}  // namespace heddle
