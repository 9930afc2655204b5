#pragma once

#include <map>
#include <mutex>

#include <heddle/kernel.h>

namespace heddle::tensors {

/// The kernel of a key, which lives as long as the process. `Key` is ordered, and has an
/// `expression` and the threads a block as `block`. The body is `Tracer(key, parameters).trace()`.
template <class Tracer, class Key>
const kernel::AnyKernel& generated_kernel(const Key& key) {
  static std::mutex mutex;
  static auto& kernels = *new std::map<Key, kernel::AnyKernel>;
  const std::scoped_lock lock(mutex);
  const auto found = kernels.find(key);
  if (found != kernels.end()) return found->second;
  const auto trace = [key](const kernel::Parameters& parameters) {
    kernel::release_next();
    kernel::await_previous();
    Tracer(key, parameters).trace();
  };
  // Without a bound, ptxas may spill to fit as many blocks as a multiprocessor can hold.
  constexpr int kResidentThreads = 512;
  const kernel::KernelOptions options{.block = key.block,
                                      .resident_blocks = key.block < kResidentThreads ? 2 : 1};
  return kernels.emplace(key, kernel::AnyKernel(key.expression.name(), options, trace))
      .first->second;
}

}  // namespace heddle::tensors
