#include "base/fail.h"
#include "runtime/program.h"
#include "runtime/stream_state.h"

namespace heddle {

using runtime::Access;

namespace {

void note_done(const runtime::EventState& event) {
  if (const auto stream = event.stream.lock()) stream->note_finished(event.queued);
}

}  // namespace

bool Event::done() const {
  runtime::DeviceState& device = state_->device;
  const bool done = device.naming_faults([&] { return device.driver->done(*state_->event); });
  if (done) note_done(*state_);
  return done;
}

void Event::wait() const {
  runtime::DeviceState& device = state_->device;
  device.naming_faults([&] { device.driver->synchronize(*state_->event); });
  note_done(*state_);
  device.collect();
  state_->logs.report();
  device.throw_kept_fault();
}

double Event::seconds_since(const Event& start) const {
  HEDDLE_REQUIRE(&start.state_->device == &state_->device,
                 "seconds_since: the events are on {} and {}, which share no clock",
                 start.state_->device.name, state_->device.name);
  start.wait();
  wait();
  return state_->device.driver->seconds_between(*start.state_->event, *state_->event);
}

Stream::Stream(const Device& device, int priority) {
  runtime::DeviceState& state = Access::state(device);
  *this = state.add_stream(state.making_room([&] { return state.driver->create_stream(priority); }),
                           priority);
}

Device Stream::device() const { return Access::device(state_->device); }
int Stream::priority() const { return state_->priority; }

AnyBuffer Stream::allocate(DType dtype, std::int64_t count) const {
  runtime::Recording* recording = state_->own_capture();
  if (recording == nullptr) return runtime::allocate(*state_, dtype, count);
  AnyBuffer buffer = runtime::allocate(*state_, dtype, count, recording->pool.get());
  recording->scratch.emplace_back(Access::allocation(buffer));
  return buffer;
}

void Stream::write(const AnyBuffer& destination, const void* source) const {
  state_->begin("write");
  const runtime::Range range = state_->use("write", destination);
  if (range.bytes == 0) return;
  HEDDLE_REQUIRE(source != nullptr, "write: the source of {} bytes is null", range.bytes);
  if (state_->capture() == nullptr) return state_->write(range, source);
  // The bytes go to memory that the graph keeps, and each replay copies them from there.
  const AnyBuffer kept = runtime::allocate(*state_, DType::u8, range.bytes);
  state_->write(runtime::range_of(kept), source);
  Access::allocation(kept)->ready_after = state_->queued();
  state_->submit(runtime::Copy{range, state_->use("write", kept)});
}

void Stream::read(void* destination, const AnyBuffer& source) const {
  state_->begin_read("read");
  const runtime::Range range = state_->use("read", source);
  if (range.bytes == 0) {
    state_->synchronize();
  } else {
    HEDDLE_REQUIRE(destination != nullptr, "read: the destination of {} bytes is null",
                   range.bytes);
    state_->read(destination, range);
  }
  state_->device.collect();
  state_->report();
}

void Stream::copy(const AnyBuffer& destination, const AnyBuffer& source) const {
  HEDDLE_REQUIRE(destination.dtype() == source.dtype() && destination.size() == source.size(),
                 "copy: the source has {} elements of {} but the destination has {} of {}",
                 source.size(), source.dtype(), destination.size(), destination.dtype());
  HEDDLE_REQUIRE(!destination.overlaps(source),
                 "copy: the source and the destination overlap; copy through a third buffer");
  state_->begin("copy");
  const runtime::Copy copy{state_->use("copy", destination), state_->use("copy", source)};
  if (copy.source.bytes > 0) state_->submit(copy);
}

void Stream::zero(const AnyBuffer& destination) const {
  state_->begin("zero");
  const runtime::Range range = state_->use("zero", destination);
  if (range.bytes > 0) state_->submit(runtime::Zero{range});
}

Event Stream::record() const {
  state_->require_no_capture("record");
  state_->begin("record");
  auto event = std::make_shared<runtime::EventState>(state_->device);
  event->logs.add(state_->pending_logs);
  event->stream = state_->weak_from_this();
  event->queued = state_->queued();
  event->event = state_->mark();
  return Access::event(std::move(event));
}

void Stream::wait(const Event& event) const {
  state_->require_no_capture("wait");
  state_->begin("wait");
  const runtime::EventState& awaited = Access::state(event);
  if (&awaited.device != &state_->device) {
    event.wait();  // Drivers know nothing of each other's events.
    return;
  }
  state_->pending_logs.add(awaited.logs);
  state_->wait(*awaited.event);
}

void Stream::synchronize() const {
  state_->require_no_capture("synchronize");
  state_->begin("synchronize");
  state_->synchronize();
  state_->device.collect();
  state_->report();
}

void* Stream::native_handle() const {
  // The caller may queue work of its own, which the next launch must not overlap.
  state_->break_chain();
  return state_->native_handle();
}

void runtime::set_flush_hook(const Stream& stream, std::function<void()> hook) {
  Access::state(stream).set_hook(std::move(hook));
}

bool runtime::is_capturing(const Stream& stream) {
  return Access::state(stream).capture() != nullptr;
}

bool runtime::is_capturing_another(const Stream& stream) {
  return captures_another_stream(Access::state(stream));
}

void runtime::require_usable(const Stream& stream, const char* operation) {
  Access::state(stream).require_usable(operation);
}

bool runtime::is_capturing_any() { return thread_is_capturing(); }

std::shared_ptr<runtime::CaptureFate> runtime::capture_fate(const Stream& stream) {
  const Recording* recording = Access::state(stream).own_capture();
  return recording ? recording->fate : nullptr;
}

std::unique_ptr<runtime::ReplayCheck>& runtime::replay_check(const Stream& stream) {
  return Access::state(stream).capture()->check;
}

void runtime::note_use(const Stream& stream, const AnyBuffer& buffer) {
  Access::state(stream).use("use", buffer);
}

bool runtime::is_captured_by_another_thread(const Stream& stream) {
  return Access::state(stream).captured_by_another_thread();
}

}  // namespace heddle
