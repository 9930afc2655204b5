// What the generated kernels share: their loops, their arguments and their cache.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include <heddle/kernel.h>

namespace heddle::tensors {

/// One loop over some arrays.
struct Axis {
  std::int64_t size = 1;
  Strides strides;  ///< One for each array.
};

/// Drops the axes of size 1, and merges neighbours that every array crosses evenly. At least one
/// axis is left.
std::vector<Axis> collapse(const std::vector<Axis>& axes, std::size_t arrays);

/// Puts the axes in the order in which one array lies in memory, outermost first.
void order_by(std::vector<Axis>& axes, std::size_t array);

/// i32 where offsets and counts up to `largest` leave room for a block's overshoot, else i64.
DType index_dtype(std::int64_t largest);

/// The coordinates of row-major position `flat`. The first size is not read.
std::vector<kernel::Value> unflatten(const kernel::Value& flat,
                                     std::span<const kernel::Value> sizes);

/// The offset of the coordinates in an array with these strides.
kernel::Value offset_of(std::span<const kernel::Value> coordinates,
                        std::span<const kernel::Value> strides, DType index);

/// Bools are passed as bytes, so that any byte but 0 is true.
kernel::Argument buffer_argument(const AnyBuffer& buffer, bool writable);

/// Takes a kernel's parameters in the order in which the host listed them.
class ParameterReader {
 public:
  explicit ParameterReader(const kernel::Parameters& parameters) : parameters_(parameters) {}

  kernel::Value scalar() { return parameters_.get<kernel::Value>(next_++); }
  std::vector<kernel::Value> scalars(std::size_t count);
  kernel::InOut<kernel::Dynamic> buffer() {
    return parameters_.get<kernel::InOut<kernel::Dynamic>>(next_++);
  }

 private:
  const kernel::Parameters& parameters_;
  std::size_t next_ = 0;
};

/// The kernels of one generator. `Key` is ordered, and has the threads a block as `block` and the
/// kernel's name as `name()`.
template <class Key>
class GeneratedKernels {
 public:
  using Body = void (*)(const Key&, const kernel::Parameters&);

  explicit GeneratedKernels(Body body) : body_(body) {}

  const kernel::AnyKernel& find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = kernels_.find(key);
    if (found != kernels_.end()) return found->second;
    const auto trace = [key, body = body_](const kernel::Parameters& parameters) {
      kernel::release_next();
      kernel::await_previous();
      body(key, parameters);
    };
    // Without a bound, ptxas may spill to fit as many blocks as a multiprocessor can hold.
    const kernel::KernelOptions options{.block = key.block, .resident_blocks = 2};
    return kernels_.emplace(key, kernel::AnyKernel(key.name(), options, trace)).first->second;
  }

 private:
  Body body_;
  std::mutex mutex_;
  std::map<Key, kernel::AnyKernel> kernels_;
};

}  // namespace heddle::tensors
