#include "drivers/cuda/memory.h"

#include <algorithm>
#include <cstring>

namespace heddle::drivers::cuda {
namespace {

// Large enough that the cost of starting a copy vanishes, and small enough to pin quickly.
constexpr std::size_t kHalfBytes = 8 << 20;
constexpr std::size_t kReadbackBytes = 1 << 20;
constexpr std::size_t kAlignment = 256;

}  // namespace

void Staging::write(StreamHandle stream, Address destination, const void* source,
                    std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    if (used_ == kHalfBytes) switch_halves(stream);
    Pinned& memory = halves_[current_].memory;
    if (memory.get() == nullptr) {
      check(api().allocate_pinned(memory.out(), kHalfBytes, 0), "pin host memory");
    }
    const std::size_t count = std::min(bytes - done, kHalfBytes - used_);
    std::byte* staged = static_cast<std::byte*>(memory.get()) + used_;
    std::memcpy(staged, static_cast<const std::byte*>(source) + done, count);
    check(api().copy_to_device(destination + done, staged, count, stream), "copy to the device");
    used_ += (count + kAlignment - 1) / kAlignment * kAlignment;
    done += count;
  }
}

void Staging::switch_halves(StreamHandle stream) {
  OwnedEvent& full = halves_[current_].drained;
  if (full.get() == nullptr)
    check(api().create_event(full.out(), kUntimedEvent), "create an event");
  check(api().record_event(full.get(), stream), "record an event");
  if (EventHandle next = halves_[1 - current_].drained.get()) {
    check(api().synchronize_event(next), "finish queued work");
  }
  current_ = 1 - current_;
  used_ = 0;
}

void Staging::read(StreamHandle stream, void* destination, Address source, std::size_t bytes) {
  // The driver stages a large read well by itself, but is slow to start on a small one.
  const bool staged = bytes <= kReadbackBytes;
  if (staged && readback_.get() == nullptr) {
    check(api().allocate_pinned(readback_.out(), kReadbackBytes, 0), "pin host memory");
  }
  check(api().copy_to_host(staged ? readback_.get() : destination, source, bytes, stream),
        "copy to the host");
  check(api().synchronize_stream(stream), "finish queued work");
  if (staged) std::memcpy(destination, readback_.get(), bytes);
  used_ = 0;  // Every earlier write has been drained too.
}

}  // namespace heddle::drivers::cuda
