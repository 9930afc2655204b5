#include "runtime/stream_state.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "runtime/callbacks.h"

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
      if (hook->stream_ == stream && hook->depth_ == callback_depth()) return true;
    }
    return false;
  }

 private:
  static inline thread_local const RunningHook* innermost = nullptr;
  const StreamState* stream_;
  const RunningHook* outer_;
  const int depth_ = callback_depth();
};

thread_local int captures_on_thread = 0;

}  // namespace

StreamState::StreamState(DeviceState& device, std::unique_ptr<DriverStream> native, int number,
                         int priority, bool foreign)
    : device(device),
      priority(priority),
      pool(std::make_shared<Pool>(*device.driver, device.memory,
                                  number == 0 ? Pool::Kind::own_stream : Pool::Kind::other_stream)),
      number_(number),
      foreign_(foreign),
      native_(std::move(native)),
      staging_(*device.driver, device.pinned) {}

void StreamState::close() noexcept {
  set_hook(nullptr);
  // No one is left to wait for this stream, so the device's next wait throws its errors.
  const auto succeeds = [&](const auto& wait) {
    try {
      wait();
      return true;
    } catch (const std::exception&) {
      device.keep_fault(std::current_exception());
      return false;
    }
  };
  succeeds([&] { synchronize(); });
  while (!succeeds([&] { pending_logs.report(); })) continue;
  note_finished(queued_);  // A device that has failed or shut down runs nothing more.
  {
    const std::lock_guard lock(mutex_);
    log_.reset();
    staging_.release();
    native_.reset();
    closed_ = true;
  }
  pool->close();
  device.guard.tell_listeners();
}

void StreamState::set_hook(std::function<void()> hook) {
  auto shared = hook ? std::make_shared<const std::function<void()>>(std::move(hook)) : nullptr;
  const std::lock_guard lock(hook_mutex_);
  hook_.swap(shared);
}

bool StreamState::has_hook() {
  const std::lock_guard lock(hook_mutex_);
  return hook_ != nullptr;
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
  require_usable(operation);
  flush();
}

void StreamState::require_usable(const char* operation) const {
  if (captured_by_another_thread()) {
    fail<StreamCaptured>(
        "{}: another thread is capturing this stream; give each thread its own stream", operation);
  }
  HEDDLE_REQUIRE(capture() == own_capture(),
                 "{}: a memory hook or listener cannot use a stream during its capture, or the "
                 "work would become part of the graph",
                 operation);
}

Recording* StreamState::own_capture() const {
  Recording* recording = capture();
  return recording != nullptr && callback_depth() == capture_depth_ ? recording : nullptr;
}

bool thread_is_capturing() { return captures_on_thread > 0; }

bool captures_another_stream(const StreamState& stream) {
  return captures_on_thread > 0 && stream.own_capture() == nullptr &&
         std::ranges::any_of(stream.device.streams(),
                             [](const auto& other) { return other->own_capture() != nullptr; });
}

bool StreamState::captured_by_another_thread() const {
  const std::thread::id id = sole_user_;
  return id != std::thread::id() && id != std::this_thread::get_id();
}

void StreamState::run_aside(const std::function<void()>& capture) {
  const std::lock_guard turn(aside_mutex_);
  is_aside_ = true;
  try {
    capture();
  } catch (...) {
    is_aside_ = false;
    throw;
  }
  is_aside_ = false;
}

void StreamState::begin_capture(Recording& recording) {
  const std::lock_guard turn(aside_mutex_);
  const std::lock_guard lock(mutex_);
  HEDDLE_REQUIRE(recording_ == nullptr, "capture: the stream is being captured already");
  recording_ = &recording;
  ++captures_on_thread;
  capture_depth_ = callback_depth();
  capturer_ = std::this_thread::get_id();
  if (!is_aside_) sole_user_ = std::this_thread::get_id();
  recorded_chain_start_ = kNoChain;
}

void StreamState::end_capture() {
  const std::lock_guard lock(mutex_);
  capturer_ = std::thread::id();
  sole_user_ = std::thread::id();
  recording_ = nullptr;
  --captures_on_thread;
  chain_start_ = kNoChain;
}

void StreamState::require_no_capture(const char* operation) const {
  HEDDLE_REQUIRE(capture() == nullptr,
                 "{}: not possible during a graph capture, whose work has not run; do it before "
                 "or after the capture",
                 operation);
}

void StreamState::begin_read(const char* operation) {
  require_no_capture(operation);
  // What the other stream has recorded may write what this one would read.
  if (captures_another_stream(*this)) device.require_no_capture(operation);
  begin(operation);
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
    if (number_ == 0 && allocation->replayed_elsewhere) follow_replays(*allocation);
  }
  return range_of(buffer);
}

void StreamState::follow_replays(Allocation& allocation) {
  for (const auto& user : allocation.users()) {
    const std::int64_t replayed = user->replayed_until_;
    if (replayed <= user->followed_until_) continue;
    follow(*user);
    raise_to(user->followed_until_, replayed);
  }
}

void StreamState::submit(const Command& command) {
  locked([&] {
    own_chain() = kNoChain;
    dispatch(command);
  });
}

bool StreamState::dispatch(const Command& command) {
  if (Recording* recording = capture()) {
    recording->commands.push_back(command);
    if (const auto* launch = std::get_if<Launch>(&command))
      recording->kernels.insert(launch->label);
    return false;
  }
  if (captured_by_another_thread())
    fail<StreamCaptured>("stream: another thread has begun to capture it");
  execute(command);
  return true;
}

template <class Action>
void StreamState::queue(int label, Action action) {
  ++queued_;
  if (const auto timeline = device.timeline()) {
    auto start = device.driver->record(*native_);
    action();
    timeline->add(label, number_, std::move(start), device.driver->record(*native_));
  } else {
    action();
  }
  if (device.launch_blocking) finish();
}

void StreamState::execute(const Command& command) {
  const auto* launch = std::get_if<Launch>(&command);
  if (launch != nullptr && launch->overlap_previous && (foreign_ || device.timeline())) {
    Launch apart = *launch;
    apart.overlap_previous = false;
    return execute(std::move(apart));
  }
  queue(Labels::of(command), [&] {
    device.driver->submit(*native_, command);
    if (launch != nullptr) note_launch(launch->label);
  });
}

void StreamState::note_launch(int label) {
  if (label >= std::ssize(last_queued_)) last_queued_.resize(label + 1);
  last_queued_[label] = queued_;
}

std::vector<int> StreamState::unfinished_kernels() {
  const std::lock_guard lock(mutex_);
  std::vector<int> labels;
  for (int label = 0; label < std::ssize(last_queued_); ++label) {
    if (!has_finished(last_queued_[label])) labels.push_back(label);
  }
  std::ranges::sort(labels, {}, [&](int label) { return std::pair(last_queued_[label], label); });
  return labels;
}

void StreamState::break_chain() {
  const std::lock_guard lock(mutex_);
  own_chain() = kNoChain;
}

void StreamState::write(Range destination, const void* source) {
  locked([&] {
    chain_start_ = kNoChain;
    queue(Labels::kWrite, [&] { staging_.write(*native_, destination, source); });
  });
}

template <class Action>
bool StreamState::await_unlocked(Action action) {
  std::int64_t count = 0;
  const auto event = locked([&]() -> std::unique_ptr<DriverEvent> {
    if (!native_) return nullptr;
    chain_start_ = kNoChain;
    action();
    count = queued_;
    return device.driver->record(*native_);
  });
  if (!event) return false;
  device.naming_faults([&] { device.driver->synchronize(*event); });
  note_finished(count);
  const std::lock_guard lock(mutex_);
  if (queued_ == count) staging_.note_drained();
  return true;
}

bool StreamState::read(void* destination, Range source) {
  if (const auto staged =
          device.naming_faults([&] { return staging_.memory_for_read(source.bytes); })) {
    std::byte* bytes = host_address(*staged);
    const auto copy = [&] { device.driver->read(*native_, bytes, source); };
    if (!await_unlocked([&] { queue(Labels::kRead, copy); })) return false;
    std::memcpy(destination, bytes, source.bytes);
    return true;
  }
  // The driver's own read waits for earlier work, and would do so with the lock held.
  if (device.driver->stages_transfers() && !has_finished(queued_)) synchronize();
  return locked([&] {
    if (!native_) return false;
    chain_start_ = kNoChain;
    queue(Labels::kRead, [&] { staging_.read(*native_, destination, source); });
    note_finished(queued_);
    return true;
  });
}

void StreamState::queue_read(void* destination, Range source) {
  locked([&] {
    chain_start_ = kNoChain;
    queue(Labels::kRead, [&] { device.driver->read(*native_, destination, source); });
  });
}

bool StreamState::copy_from_peer(Range destination, Driver& peer, Range source) {
  return locked([&] {
    chain_start_ = kNoChain;
    bool direct = false;
    queue(Labels::kCopy,
          [&] { direct = device.driver->copy_from_peer(*native_, destination, peer, source); });
    return direct;
  });
}

void StreamState::zero(Range destination) {
  locked([&] {
    chain_start_ = kNoChain;
    execute(Zero{destination});
  });
}

void StreamState::replay(const Recording& recording, DriverGraph* native) {
  locked([&] {
    chain_start_ = kNoChain;
    ++device.launches;
    if (native == nullptr || device.launch_blocking || device.timeline()) {
      for (const Command& command : recording.commands) execute(command);
      return;
    }
    ++queued_;
    device.driver->replay(*native_, *native);
    for (const int label : recording.kernels) note_launch(label);
  });
}

std::unique_ptr<DriverEvent> StreamState::mark() {
  return locked([&] {
    chain_start_ = kNoChain;
    return device.driver->record(*native_);
  });
}

void StreamState::wait(DriverEvent& event) {
  locked([&] {
    chain_start_ = kNoChain;
    ++queued_;
    device.driver->wait(*native_, event);
  });
}

void StreamState::synchronize() {
  if (!device.driver->stages_transfers()) return locked([&] { finish(); });
  await_unlocked([] {});
}

void StreamState::finish() {
  if (!native_) return;
  device.driver->synchronize(*native_);
  note_finished(queued_);
}

void StreamState::report() {
  pending_logs.report();
  device.throw_kept_fault();
}

std::shared_ptr<Log> StreamState::log() {
  Recording* recording = capture();
  if (recording != nullptr) {
    if (!recording->log) recording->log = std::make_shared<Log>(*this, true);
    return recording->log;
  }
  if (auto known = locked([&] { return log_; })) return known;
  const auto made = std::make_shared<Log>(*this, false);  // It allocates, so no lock is held.
  return locked([&] { return log_ ? log_ : log_ = made; });
}

std::unique_ptr<DriverEvent> StreamState::mark_pending_work() {
  if (has_finished(queued_)) return nullptr;
  return locked([&] { return native_ ? device.driver->record(*native_) : nullptr; });
}

void StreamState::follow(StreamState& other) {
  if (const auto event = other.mark_pending_work()) wait(*event);
}

void StreamState::trim() {
  const auto unused = pool->remove_unused();
  if (!unused.empty()) synchronize();
}

void StreamState::release_staging() {
  locked([&] {
    if (!staging_.holds_memory()) return;
    finish();
    staging_.release();
  });
}

}  // namespace heddle::runtime
