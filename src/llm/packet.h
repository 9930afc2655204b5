#pragma once

#include <cstring>
#include <string_view>
#include <vector>

#include <heddle/tensor.h>

namespace heddle::llm {

/// Small named vectors that go to a device in one copy. Vectors of the same sizes, added in the
/// same order, land at the same places, so a graph that was captured with one packet can replay
/// another.
class Packet {
 public:
  /// The name lives as long as the process.
  template <Element T>
  void add(std::string_view name, const std::vector<T>& values) {
    const std::size_t first = words_.size();
    const std::size_t bytes = values.size() * sizeof(T);
    // Each starts at a multiple of 16 bytes, so all are in one argument class.
    words_.resize(first + (bytes + 15) / 16 * 4);
    if (bytes > 0) std::memcpy(&words_[first], values.data(), bytes);
    fields_.push_back({name, dtype_of<T>, static_cast<std::int64_t>(first),
                       static_cast<std::int64_t>(bytes / sizeof(std::int32_t))});
  }

  /// Queues the copy to `place`, which is first allocated if it is undefined.
  void send(Tensor& place, const Device& device);
  /// After `send`: that vector on the device, or an undefined tensor for an empty one.
  Tensor operator[](std::string_view name) const;

 private:
  struct Field {
    std::string_view name;
    DType dtype;
    std::int64_t first;
    std::int64_t words;
  };

  std::vector<std::int32_t> words_;
  std::vector<Field> fields_;
  Tensor place_;
};

}  // namespace heddle::llm
