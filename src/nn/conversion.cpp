// Moving a module to another device, dtype or memory format.
#include <heddle/nn/module.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "tensor/queue.h"

namespace heddle::nn {
namespace {

Tensor converted(const Tensor& tensor, const Conversion& conversion) {
  const DType own = tensor.dtype();
  return tensor.to(conversion.device.value_or(tensor.device()),
                   is_floating(own) ? conversion.dtype.value_or(own) : own);
}

/// Converts the stretch of one storage that the tensors span, so that they go on sharing it.
void convert_together(const std::vector<Tensor>& sharing, const Conversion& conversion) {
  tensors::Region span = tensors::region_of(sharing[0]);
  std::int64_t end = 0;
  for (const Tensor& tensor : sharing) {
    const tensors::Region& region = tensors::region_of(tensor);
    span.offset = std::min(span.offset, region.offset);
    end = std::max(end, region.offset + region.extent());
  }
  span.shape = {end - span.offset};
  span.strides = {1};
  const Tensor before = tensors::Access::tensor(span);
  const Tensor after = converted(before, conversion);
  if (after.is_same(before)) return;
  for (const Tensor& tensor : sharing) {
    tensor.set_data(tensors::Access::tensor({tensors::region_of(after).storage,
                                             tensor.storage_offset() - span.offset, tensor.shape(),
                                             tensor.strides()}));
  }
}

void convert_alone(const Tensor& tensor, const Conversion& conversion) {
  const Tensor before = tensor.detach();
  Tensor after = converted(before, conversion);
  if (const auto format = conversion.format) {
    const int axes = format == MemoryFormat::channels_last ? 4 : 5;
    if (format == MemoryFormat::contiguous || after.dim() == axes)
      after = after.contiguous(*format);
  }
  if (!after.is_same(before)) tensor.set_data(after);
}

}  // namespace

void Module::check_tree(const Conversion& conversion) const {
  check_conversion(conversion);
  for (const auto& child : children_) child.second->check_tree(conversion);
}

void Module::to(const Conversion& conversion) {
  HEDDLE_REQUIRE(is_floating(conversion.dtype.value_or(DType::f32)),
                 "to: a module takes a floating-point dtype, not {}", *conversion.dtype);
  check_tree(conversion);
  std::vector<std::vector<Tensor>> groups;
  std::map<std::pair<const tensors::Storage*, DType>, std::size_t> places;
  for (const NamedTensors& named :
       {named_parameters(), collect(Role::buffer, Role::transient_buffer)}) {
    for (const auto& [name, tensor] : named) {
      HEDDLE_REQUIRE(tensor.is_leaf(), "to: {} made the buffer {}, so it is no leaf; detach it",
                     tensor.grad_fn(), name);
      const auto [place, is_new] = places.try_emplace(
          {tensors::region_of(tensor).storage.get(), tensor.dtype()}, groups.size());
      if (is_new) groups.emplace_back();
      std::vector<Tensor>& group = groups[place->second];
      if (std::ranges::none_of(group,
                               [&, &own = tensor](const Tensor& t) { return t.is_same(own); }))
        group.push_back(tensor);
    }
  }
  for (const std::vector<Tensor>& group : groups) {
    if (group.size() == 1) {
      convert_alone(group[0], conversion);
    } else {
      convert_together(group, conversion);
    }
    // Runs the conversion, so that the device never holds the whole model twice.
    tensors::queue_of(group[0]).flush();
  }
}

}  // namespace heddle::nn
