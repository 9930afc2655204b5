#include <mutex>

#include "base/fail.h"
#include "base/math.h"
#include "runtime/stream_state.h"

namespace heddle {

struct runtime::ReadbackState : Resource {
  struct Part {
    DType dtype;
    std::span<std::byte> bytes;
  };

  explicit ReadbackState(StreamState& stream) : stream(stream.shared_from_this()) {}
  ~ReadbackState() override {
    if (!memory || stream->has_finished(queued)) return;
    if (arrived) {
      stream->device.retire(std::move(memory), std::move(Access::state(*arrived).event));
    } else {
      stream->device.retire(std::move(memory), Streams{stream});
    }
  }

  std::shared_ptr<StreamState> stream;
  std::shared_ptr<Lease> memory;
  std::vector<Part> parts;
  std::optional<Event> arrived;
  /// The stream's count of work after the last copy.
  std::int64_t queued = std::numeric_limits<std::int64_t>::max();
  mutable std::mutex mutex;
  /// The first wait's error, or null. A stream throws it once, but these bytes stay wrong.
  mutable std::optional<std::exception_ptr> outcome;
};

Readback Stream::read_async(const std::vector<AnyBuffer>& sources) const {
  constexpr std::int64_t kAlignment = 64;
  state_->begin_read("read_async");
  std::vector<runtime::Range> ranges;
  std::int64_t total = 0;
  for (const AnyBuffer& source : sources) {
    ranges.push_back(state_->use("read_async", source));
    total += round_up(source.bytes(), kAlignment);
  }
  state_->device.collect(/*quick=*/true);
  const auto state = std::make_shared<runtime::ReadbackState>(*state_);
  std::byte* next = nullptr;
  if (total > 0) {
    state->memory = state_->device.naming_faults([&] { return state_->device.pinned.take(total); });
    next = runtime::host_address(*state->memory);
  }
  for (std::size_t i = 0; i < sources.size(); ++i) {
    state->parts.push_back({sources[i].dtype(), {next, static_cast<std::size_t>(ranges[i].bytes)}});
    if (ranges[i].bytes > 0) state_->queue_read(next, ranges[i]);
    next += round_up(ranges[i].bytes, kAlignment);
  }
  state->queued = state_->queued();
  state->arrived = record();
  Readback readback;
  readback.state_ = state;
  return readback;
}

std::size_t Readback::size() const { return state_->parts.size(); }
bool Readback::done() const { return state_->arrived->done(); }

void Readback::wait() const {
  std::unique_lock lock(state_->mutex);
  if (!state_->outcome) {
    lock.unlock();
    std::exception_ptr error;
    try {
      state_->arrived->wait();
    } catch (const DeviceError&) {
      error = std::current_exception();
    }
    lock.lock();
    if (error || !state_->outcome) state_->outcome = error;
  }
  if (*state_->outcome) std::rethrow_exception(*state_->outcome);
}

std::span<const std::byte> Readback::bytes(std::size_t index) const {
  if (index >= size()) fail<IndexError>("readback: there is no buffer {} among {}", index, size());
  wait();
  return state_->parts[index].bytes;
}

std::span<const std::byte> Readback::bytes_of(std::size_t index, DType dtype) const {
  const std::span<const std::byte> all = bytes(index);
  HEDDLE_REQUIRE(state_->parts[index].dtype == dtype, "readback: buffer {} holds {}, not {}", index,
                 state_->parts[index].dtype, dtype);
  return all;
}

}  // namespace heddle
