#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <heddle/base.h>

namespace heddle {

class Device;
class Stream;
namespace runtime {
struct Allocation;
struct Access;
}  // namespace runtime

/// A range of device memory whose element type is known at run time. The memory is reused only
/// after the last handle is gone and all the work queued on it has ended.
class AnyBuffer {
 public:
  /// A buffer of nothing, on no device.
  AnyBuffer() = default;

  bool defined() const { return allocation_ != nullptr; }
  Device device() const;
  DType dtype() const { return dtype_; }
  /// In elements.
  std::int64_t size() const { return size_; }
  std::int64_t bytes() const { return size_ * size_of(dtype_); }

  /// Elements `first` to `first + count`, without a copy. Throws `IndexError` past the end.
  AnyBuffer slice(std::int64_t first, std::int64_t count) const;
  /// The same bytes as another type. Throws `ValueError` unless they start and end on its elements.
  AnyBuffer reinterpret(DType dtype) const;
  /// Whether the two have a byte in common.
  bool overlaps(const AnyBuffer& other) const;

  /// A copy on `device`, made after the work queued on this memory and ready for any stream there;
  /// or this buffer, if it is there already.
  AnyBuffer to(const Device& device) const;

  /// The device's pointer, for other frameworks. Heddle does not order their work with its own.
  void* address() const;

 private:
  friend struct runtime::Access;
  std::shared_ptr<runtime::Allocation> allocation_;
  std::int64_t offset_ = 0;  // In bytes.
  std::int64_t size_ = 0;
  DType dtype_ = DType::u8;
};

namespace detail {
const AnyBuffer& require_dtype(const AnyBuffer& buffer, DType dtype);
void download(const AnyBuffer& buffer, void* destination);
}  // namespace detail

template <Element T>
class Buffer : public AnyBuffer {
 public:
  Buffer() = default;
  /// Throws `ValueError` unless the buffer holds `T`.
  explicit Buffer(const AnyBuffer& buffer)
      : AnyBuffer(detail::require_dtype(buffer, dtype_of<T>)) {}

  Buffer slice(std::int64_t first, std::int64_t count) const {
    return Buffer(AnyBuffer::slice(first, count));
  }

  Buffer to(const Device& device) const { return Buffer(AnyBuffer::to(device)); }

  /// Waits for the work queued on this memory, on any stream, and copies it to the host.
  std::vector<T> download() const {
    if constexpr (std::is_same_v<T, bool>) {
      const auto bytes = Buffer<std::uint8_t>(reinterpret(DType::u8)).download();
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(size());
      detail::download(*this, values.data());
      return values;
    }
  }
};

/// An array in a buffer: element `[i, j, ...]` is `buffer[i * strides[0] + j * strides[1] + ...]`.
class View {
 public:
  /// A view of nothing, which stands for an absent optional argument.
  View() = default;
  /// Row-major without gaps.
  View(AnyBuffer buffer, const Shape& shape);
  /// Throws `ValueError` for a negative stride, or if the buffer is too short.
  View(AnyBuffer buffer, Shape shape, Strides strides);

  bool defined() const { return buffer_.defined(); }
  /// From the first element to the last.
  const AnyBuffer& buffer() const { return buffer_; }
  DType dtype() const { return buffer_.dtype(); }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// A negative axis counts from the end.
  std::int64_t size(int axis) const { return shape_.at(axis < 0 ? axis + rank() : axis); }
  std::int64_t stride(int axis) const { return strides_.at(axis < 0 ? axis + rank() : axis); }
  bool is_contiguous() const;

  View transpose(int axis0, int axis1) const;
  View narrow(int axis, std::int64_t first, std::int64_t count) const;
  /// Drops `axis`, keeping position `index` along it.
  View select(int axis, std::int64_t index) const;

 private:
  AnyBuffer buffer_;
  Shape shape_;
  Strides strides_;
};

}  // namespace heddle
