#include "tensor/operators/library.h"

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/queue.h"

namespace heddle::tensors {

Record library_record(const char* name, std::span<const Tensor> writes,
                      std::span<const Tensor> reads, LibraryCall call) {
  const auto regions_of = [&](std::span<const Tensor> tensors) {
    std::vector<Region> regions;
    for (const Tensor& tensor : tensors) {
      if (tensor.defined()) require_same_device(name, *writes.begin(), tensor);
      regions.push_back(tensor.defined() ? region_of(tensor) : Region{});
    }
    return regions;
  };
  return {name, std::move(call), regions_of(writes), regions_of(reads)};
}

void run_library(const char* name, std::initializer_list<Tensor> writes,
                 std::initializer_list<Tensor> reads, LibraryCall call) {
  queue_of(*writes.begin()).run(library_record(name, writes, reads, std::move(call)));
}

Tensor run_on_rows(const char* name, Tensor out, int trailing, std::initializer_list<Tensor> reads,
                   LibraryCall call) {
  Primitive primitive(name, std::vector<TensorOrScalar>(reads.begin(), reads.end()));
  run_library(name, {as_rows(name, "the result", out, trailing)}, reads, std::move(call));
  return primitive.result(std::move(out), not_differentiable);
}

Shape leading_shape(const char* operation, const char* argument, const Tensor& tensor,
                    int trailing) {
  HEDDLE_REQUIRE(tensor.defined(), "{}: {} is missing", operation, argument);
  HEDDLE_REQUIRE(tensor.dim() >= trailing, "{}: {} has the shape {}, and needs {} or more axes",
                 operation, argument, to_string(tensor.shape()), trailing);
  return {tensor.shape().begin(), tensor.shape().end() - trailing};
}

Shape joined(Shape leading, const Shape& trailing) {
  leading.insert(leading.end(), trailing.begin(), trailing.end());
  return leading;
}

Tensor as_rows(const char* operation, const char* argument, const Tensor& tensor, int trailing) {
  if (!tensor.defined() || tensor.dim() == trailing + 1) return tensor;
  const std::int64_t rows = element_count(leading_shape(operation, argument, tensor, trailing));
  return tensor.reshape(joined({rows}, {tensor.shape().end() - trailing, tensor.shape().end()}));
}

void require_library_dtype(const char* operation, DType dtype) {
  if (dtype != DType::f32 && dtype != DType::f16 && dtype != DType::bf16) {
    fail<UnsupportedError>("{}: it takes f32, f16 and bf16, not {}; convert with `to`", operation,
                           dtype);
  }
}

}  // namespace heddle::tensors
