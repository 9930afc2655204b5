#include "runtime/stream_state.h"

#include "base/fail.h"

namespace heddle::runtime {
namespace {

/// A flush hook that this thread is running.
class RunningHook {
 public:
  explicit RunningHook(const StreamState* stream) : stream_(stream), outer_(innermost) {
    innermost = this;
  }
  RunningHook(const RunningHook&) = delete;
  RunningHook& operator=(const RunningHook&) = delete;
  ~RunningHook() { innermost = outer_; }

  static bool exists_for(const StreamState* stream) {
    for (const RunningHook* hook = innermost; hook != nullptr; hook = hook->outer_) {
      if (hook->stream_ == stream) return true;
    }
    return false;
  }

 private:
  static inline thread_local const RunningHook* innermost = nullptr;
  const StreamState* stream_;
  const RunningHook* outer_;
};

}  // namespace

StreamState::StreamState(DeviceState& device)
    : device(device),
      pool(std::make_shared<Pool>(*device.driver, device.memory)),
      native_(device.driver->create_stream()) {}

void StreamState::close() noexcept {
  set_hook(nullptr);
  try {
    synchronize();
    // No one is left to wait for this stream, so the device's next wait throws its faults.
    for (bool done = false; !done;) {
      try {
        pending_logs.report();
        done = true;
      } catch (const KernelError&) {
        device.keep_fault(std::current_exception());
      }
    }
  } catch (const DeviceError&) {
    finished_ = queued_.load();  // A device that has failed or shut down runs nothing more.
  }
  pool->remove_unused();
  const std::lock_guard lock(mutex_);
  native_.reset();
  closed_ = true;
}

void StreamState::set_hook(std::function<void()> hook) {
  auto shared = hook ? std::make_shared<const std::function<void()>>(std::move(hook)) : nullptr;
  const std::lock_guard lock(hook_mutex_);
  hook_.swap(shared);
}

void StreamState::flush() {
  if (RunningHook::exists_for(this) || captured_by_another_thread()) return;
  std::unique_lock lock(hook_mutex_);
  const auto hook = hook_;
  lock.unlock();
  if (!hook) return;
  const RunningHook running(this);
  (*hook)();
}

void StreamState::begin(const char* operation) {
  HEDDLE_REQUIRE(!captured_by_another_thread(),
                 "{}: another thread is capturing this stream; give each thread its own stream",
                 operation);
  flush();
}

bool StreamState::captured_by_another_thread() const {
  const std::thread::id id = capturer_;
  return id != std::thread::id() && id != std::this_thread::get_id();
}

void StreamState::begin_capture(Recording& recording) {
  const std::lock_guard lock(mutex_);
  HEDDLE_REQUIRE(recording_ == nullptr, "capture: the stream is being captured already");
  recording_ = &recording;
  capturer_ = std::this_thread::get_id();
  chain_start_ = kNoChain;
}

void StreamState::end_capture() {
  const std::lock_guard lock(mutex_);
  capturer_ = std::thread::id();
  recording_ = nullptr;
  chain_start_ = kNoChain;
}

void StreamState::require_no_capture(const char* operation) const {
  HEDDLE_REQUIRE(capture() == nullptr,
                 "{}: not possible during a graph capture, whose work has not run; do it before "
                 "or after the capture",
                 operation);
}

Range StreamState::use(const char* operation, const AnyBuffer& buffer) {
  const auto& allocation = Access::allocation(buffer);
  if (!allocation) return {};
  HEDDLE_REQUIRE(&allocation->device == &device,
                 "{}: a buffer is on {} but the stream is on {}; copy it there first", operation,
                 allocation->device.name, device.name);
  if (Recording* recording = capture()) {
    const bool is_scratch = allocation->lease && allocation->lease->pool == recording->pool;
    if (!is_scratch) recording->memory.insert(allocation);
  } else {
    allocation->note_use(*this);
  }
  return range_of(buffer);
}

void StreamState::submit(const Command& command) {
  const std::lock_guard lock(mutex_);
  chain_start_ = kNoChain;
  dispatch(command);
}

bool StreamState::dispatch(const Command& command) {
  if (Recording* recording = capture()) {
    recording->commands.push_back(command);
    return false;
  }
  HEDDLE_REQUIRE(recording_ == nullptr, "stream: another thread has begun to capture it");
  ++queued_;
  device.driver->submit(*native_, command);
  return true;
}

void StreamState::break_chain() {
  const std::lock_guard lock(mutex_);
  chain_start_ = kNoChain;
}

bool StreamState::read(void* destination, Range source) {
  const std::lock_guard lock(mutex_);
  if (!native_) return false;
  chain_start_ = kNoChain;
  device.driver->read(*native_, destination, source);
  finished_ = queued_.load();
  return true;
}

void StreamState::synchronize() {
  const std::lock_guard lock(mutex_);
  if (!native_) return;
  device.driver->synchronize(*native_);
  finished_ = queued_.load();
}

void StreamState::report() {
  pending_logs.report();
  device.throw_kept_fault();
}

std::shared_ptr<Log> StreamState::log() {
  Recording* recording = capture();
  if (recording == nullptr) {
    std::call_once(log_made_, [&] { log_ = std::make_shared<Log>(*this, false); });
    return log_;
  }
  if (!recording->log) recording->log = std::make_shared<Log>(*this, true);
  return recording->log;
}

std::unique_ptr<DriverEvent> StreamState::mark_pending_work() {
  if (has_finished(queued_)) return nullptr;
  const std::lock_guard lock(mutex_);
  return native_ ? device.driver->record(*native_) : nullptr;
}

void StreamState::follow(StreamState& other) {
  if (const auto event = other.mark_pending_work()) {
    enqueue([&](DriverStream& native) { device.driver->wait(native, *event); });
  }
}

void StreamState::trim() {
  const auto unused = pool->remove_unused();
  if (!unused.empty()) synchronize();
}

}  // namespace heddle::runtime
