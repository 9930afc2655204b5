#include "base/fail.h"
#include "runtime/program.h"
#include "runtime/stream_state.h"

namespace heddle {

using runtime::Access;

namespace {

/// The address as a number, or the offset in the driver's allocation where there are no pointers.
std::int64_t position(const AnyBuffer& buffer) {
  const runtime::Range range = runtime::range_of(buffer);
  if (range.memory == nullptr) return 0;
  return reinterpret_cast<std::intptr_t>(range.memory->address()) + range.offset;
}

}  // namespace

Device AnyBuffer::device() const {
  HEDDLE_REQUIRE(defined(), "device: the buffer is undefined, so it is on no device");
  return Access::device(allocation_->device);
}

AnyBuffer AnyBuffer::slice(std::int64_t first, std::int64_t count) const {
  if (first < 0 || count < 0 || first > size_ || count > size_ - first) {
    fail<IndexError>("slice: {} elements from {} do not lie in a buffer of {}", count, first,
                     size_);
  }
  AnyBuffer part = *this;
  part.offset_ += first * size_of(dtype_);
  part.size_ = count;
  return part;
}

AnyBuffer AnyBuffer::reinterpret(DType dtype) const {
  const int width = size_of(dtype);
  HEDDLE_REQUIRE(bytes() % width == 0 && runtime::is_aligned(*this, width),
                 "reinterpret: {} bytes at offset {} do not start and end on elements of {}",
                 bytes(), offset_, dtype);
  AnyBuffer other = *this;
  other.dtype_ = dtype;
  other.size_ = bytes() / width;
  return other;
}

bool AnyBuffer::overlaps(const AnyBuffer& other) const {
  if (size_ == 0 || other.size_ == 0) return false;
  if (allocation_ != other.allocation_) {
    // Only adopted memory can alias another allocation.
    const bool may_alias = allocation_->adopted || other.allocation_->adopted;
    if (!may_alias || &allocation_->device != &other.allocation_->device) return false;
  }
  const std::int64_t distance = position(other) - position(*this);
  return distance < bytes() && -distance < other.bytes();
}

void* AnyBuffer::address() const {
  if (defined()) allocation_->expose();
  return runtime::address_of(*this);
}

void* runtime::address_of(const AnyBuffer& buffer) {
  if (!buffer.defined()) return nullptr;
  const Range& whole = Access::allocation(buffer)->range;
  auto* base = whole.memory ? static_cast<std::byte*>(whole.memory->address()) : nullptr;
  return base == nullptr ? nullptr : base + whole.offset + Access::offset(buffer);
}

bool runtime::is_aligned(const AnyBuffer& buffer, int bytes) {
  return position(buffer) % bytes == 0;
}

const AnyBuffer& detail::require_dtype(const AnyBuffer& buffer, DType dtype) {
  HEDDLE_REQUIRE(!buffer.defined() || buffer.dtype() == dtype,
                 "buffer: it holds {}, not {}; use reinterpret to see its bytes as another type",
                 buffer.dtype(), dtype);
  return buffer;
}

}  // namespace heddle
