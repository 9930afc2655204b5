#pragma once

#include <set>
#include <tuple>

#include "tensor/storage.h"

namespace heddle::nn {

/// Equal for tensors that are the same elements, and not merely parts of one storage.
using Elements = std::tuple<const tensors::Storage*, std::int64_t, DType, Shape, Strides>;

inline Elements elements_of(const Tensor& tensor) {
  const tensors::Region& region = tensors::region_of(tensor);
  return {region.storage.get(), region.offset, region.dtype(), region.shape, region.strides};
}

/// Keeps the first name of each.
inline NamedTensors without_ties(NamedTensors all) {
  std::set<Elements> seen;
  std::erase_if(all, [&](const auto& own) { return !seen.insert(elements_of(own.second)).second; });
  return all;
}

}  // namespace heddle::nn
