// Sparse tensors, and the operators that move their values. Each of those is linear, so its
// derivative is another of them.
#include "tensor/libraries/sparse.h"

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/parts.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

View memory_of(const Tensor& x) { return x.defined() ? queue_of(x).memory(region_of(x)) : View(); }

sparse::Pattern checked_pattern(const Shape& shape, const sparse::Layout& layout,
                                const Tensor& offsets, const Tensor& indices,
                                const Device& device) {
  const Tensor own_offsets = offsets.defined() ? offsets.to(device) : offsets;
  const Tensor own_indices = indices.to(device);
  return {device.stream(), shape, layout, memory_of(own_offsets), memory_of(own_indices)};
}

}  // namespace

SparseTensor::SparseTensor(const Shape& shape, const sparse::Layout& layout, const Tensor& offsets,
                           const Tensor& indices, Tensor values)
    : SparseTensor(checked_pattern(shape, layout, offsets, indices, values.device()), values) {}

SparseTensor::SparseTensor(sparse::Pattern pattern, Tensor values)
    : pattern_(std::move(pattern)), values_(std::move(values)) {
  HEDDLE_REQUIRE(values_.shape() == pattern_.values_shape(),
                 "sparse: the values have the shape {}, and the indices need {}",
                 to_string(values_.shape()), to_string(pattern_.values_shape()));
  HEDDLE_REQUIRE(values_.device() == pattern_.device(),
                 "sparse: the values are on {}, and the pattern on {}", values_.device().name(),
                 pattern_.device().name());
  HEDDLE_REQUIRE(!is_floating(dtype()) || size_of(dtype()) > 1, "sparse: the values cannot hold {}",
                 dtype());
}

Tensor SparseTensor::offsets() const {
  const View view = pattern_.offsets(device().stream());
  return view.defined() ? wrap_new(device().stream(), view) : Tensor();
}

Tensor SparseTensor::indices() const {
  return wrap_new(device().stream(), pattern_.indices(device().stream()));
}

SparseTensor SparseTensor::to(const sparse::Layout& layout) const {
  const Stream stream = device().stream();
  const sparse::Pattern places =
      sparse::unite(stream, shape(), layout, {sparse::Structure::entries(stream, pattern_)});
  return {places, sparse::sampled(places, *this)};
}

SparseTensor SparseTensor::to(const Device& other) const {
  if (other == device()) return *this;
  return {shape(), layout(), offsets(), indices(), values_.to(other)};
}

Tensor SparseTensor::to_dense() const {
  Primitive call("to_dense", {values_});
  const Tensor out = result_beside(values_, dtype(), shape());
  run_library("to_dense", {out}, {values_},
              [places = pattern_](const Stream& stream, Views writes, Views reads) {
                sparse::to_dense(stream, writes[0], {places, reads[0]});
              });
  return call.result(out, [places = pattern_](const Backward& back) -> Gradients {
    return {sparse::at_entries(back.grad(), places).values()};
  });
}

SparseTensor SparseTensor::t() const {
  sparse::Layout turned = layout();
  if (turned.format <= sparse::Format::coo) return {pattern_.transposed(), values_};
  std::swap(turned.block[0], turned.block[1]);
  return SparseTensor(sparse::Structure::flipped(pattern_), values_).to(turned);
}

namespace sparse {

Tensor sampled(const Pattern& pattern, const SparseTensor& a) {
  Primitive call("sparse", {a.values()});
  const Tensor out = result_beside(a.values(), a.dtype(), pattern.values_shape());
  run_library("sparse", {out}, {a.values()},
              [pattern, own = a.pattern()](const Stream& stream, Views writes, Views reads) {
                sample(stream, {pattern, writes[0]}, {{own, reads[0]}});
              });
  return call.result(out, [pattern, own = a.pattern()](const Backward& back) -> Gradients {
    return {sampled(own, {pattern, back.grad()})};
  });
}

SparseTensor from_dense(const Tensor& dense, const Layout& layout) {
  return at_entries(dense, pattern_of(dense.device().stream(), memory_of(dense), layout));
}

SparseTensor gather(const Tensor& dense, const Pattern& pattern) {
  const Stream stream = pattern.device().stream();
  if (!Structure::has_repeats(stream, pattern)) return at_entries(dense, pattern);
  return at_entries(dense, unite(stream, pattern.shape(), pattern.layout(),
                                 {Structure::entries(stream, pattern)}));
}

SparseTensor at_entries(const Tensor& dense, const Pattern& pattern) {
  Primitive call("sparse gather", {dense});
  const Tensor values = result_beside(dense, dense.dtype(), pattern.values_shape());
  run_library("sparse gather", {values}, {dense},
              [pattern](const Stream& stream, Views writes, Views reads) {
                gather(stream, {pattern, writes[0]}, reads[0]);
              });
  return {pattern, call.result(values, [pattern](const Backward& back) -> Gradients {
            return {SparseTensor(pattern, back.grad()).to_dense().view(back.input(0).shape)};
          })};
}

Tensor scatter(const Tensor& dense, const SparseTensor& a) {
  Primitive call("sparse scatter", {dense, a.values()});
  const Tensor out = dense.clone();
  run_library("sparse scatter", {out}, {a.values(), out},
              [pattern = a.pattern()](const Stream& stream, Views writes, Views reads) {
                scatter(stream, writes[0], {pattern, reads[0]});
              });
  return call.result(out, [pattern = a.pattern()](const Backward& back) -> Gradients {
    const SparseTensor own = at_entries(back.grad(), pattern);
    return {
        back.wants(0) ? scatter(back.grad(), own.with_values(zeros_like(own.values()))) : Tensor(),
        own.values()};
  });
}

SparseTensor add(const SparseTensor& a, const SparseTensor& b, Scalar alpha) {
  require_same_device("add", a.values(), b.values());
  const Pattern places = pattern_of_sum(a.device().stream(), a.pattern(), b.pattern());
  return {places, heddle::add(sampled(places, a), sampled(places, b), alpha)};
}

}  // namespace sparse
}  // namespace heddle
