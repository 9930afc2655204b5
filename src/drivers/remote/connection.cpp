#include "drivers/remote/connection.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/fail.h"

namespace heddle::drivers::remote {

Connection::Connection(std::string name, std::shared_ptr<Channel> channel)
    : name_(std::move(name)), process_(getpid()), channel_(std::move(channel)) {
  // A device is never destroyed, so no one would join the thread of one that has lost its worker.
  std::thread(&Connection::receive_all, this, channel_).detach();
}

Connection::~Connection() {
  if (const auto open = channel()) open->close("the device was closed");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loss_.has_value(); });
}

void Connection::require_own_process() const {
  if (getpid() == process_) return;
  fail<DeviceError>("{}: it was opened before a fork, and serves only the parent; open it again",
                    name_);
}

std::shared_ptr<Channel> Connection::channel() {
  const std::lock_guard lock(mutex_);
  return channel_;
}

void Connection::throw_loss() const { fail<DeviceError>("{}: {}", name_, *loss_); }

void Connection::send(std::string_view request, const std::function<void()>& await_answer) {
  require_own_process();
  const std::lock_guard order(order_mutex_);
  if (await_answer) {
    const std::lock_guard lock(mutex_);
    if (loss_) throw_loss();
    await_answer();
  }
  if (const auto open = channel(); open && open->send(request)) return;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loss_.has_value(); });
  throw_loss();
}

std::string Connection::call(std::string_view request) {
  Outcome outcome;
  send(request, [&] { awaited_.push_back(&outcome); });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return outcome.arrived || loss_; });
  if (!outcome.arrived) throw_loss();
  if (outcome.problem) outcome.problem->raise();
  return std::move(outcome.fields);
}

void Connection::post(std::string_view request) { send(request); }

void Connection::fetch(std::string_view request, Handle stream, std::span<std::byte> destination) {
  send(request, [&] { reads_[stream].push_back(destination); });
}

void Connection::release(Handle handle) noexcept {
  if (getpid() != process_) return;
  // A worker that is lost has freed everything.
  if (const auto open = channel()) open->send(Writer()(Request::release, handle).bytes());
  const std::lock_guard lock(mutex_);
  unreached_.erase(handle);
  streams_.erase(handle);
}

void Connection::expect(Handle event) {
  require_own_process();
  const std::lock_guard lock(mutex_);
  unreached_.insert(event);
}

bool Connection::is_reached(Handle event) {
  require_own_process();
  const std::lock_guard lock(mutex_);
  if (fault_) fault_->raise();
  if (!unreached_.contains(event)) return true;
  if (loss_) throw_loss();
  return false;
}

std::shared_ptr<runtime::StreamErrors> Connection::errors_of(Handle stream) {
  const std::lock_guard lock(mutex_);
  return streams_[stream] = std::make_shared<runtime::StreamErrors>();
}

void Connection::require_health() {
  const std::lock_guard lock(mutex_);
  if (fault_) fault_->raise();
}

bool Connection::is_lost() {
  if (getpid() != process_) return true;
  const auto open = channel();
  return !open || open->closed();
}

void Connection::receive_all(std::shared_ptr<Channel> channel) {
  std::string loss;
  try {
    while (const auto frame = channel->receive()) receive(*frame);
    const std::string reason = *channel->closed();
    loss = welcomed_ ? "the worker is lost, with all that it held: " + reason
                     : "the worker gave no welcome: " + reason +
                           "; if it has a certificate, set HEDDLE_REMOTE_CA_FILE or "
                           "HEDDLE_REMOTE_TLS=1";
  } catch (const std::exception& error) {
    loss = error.what();
    channel->close(loss);
  }
  std::ranges::replace_if(loss, [](unsigned char c) { return c < ' ' || c == 127; }, '?');
  channel.reset();
  const std::lock_guard lock(mutex_);
  channel_.reset();
  loss_ = std::move(loss);
  awaited_.clear();
  reads_.clear();
  changed_.notify_all();
}

void Connection::receive(std::string_view frame) {
  Reader reader("the worker's answer", frame);
  const Answer answer = reader.choice("its kind", Answer::failure);
  if (answer == Answer::refusal) fail("the worker refused: {}", reader.text());
  const std::lock_guard lock(mutex_);
  welcomed_ = true;
  if (answer == Answer::reached) {
    unreached_.erase(reader.number<Handle>());
    return;
  }
  if (answer == Answer::failure) {
    const auto stream = reader.number<Handle>();
    return note_failure(stream, Problem::read(reader));
  }
  if (answer == Answer::data) return receive_data(reader);
  HEDDLE_REQUIRE(!awaited_.empty(), "the worker's answer: nothing asked for it");
  Outcome* outcome = awaited_.front();
  awaited_.pop_front();
  if (answer == Answer::error) {
    outcome->problem = Problem::read(reader);
  } else {
    outcome->fields = frame.substr(frame.size() - reader.remaining());
  }
  outcome->arrived = true;
  changed_.notify_all();
}

void Connection::receive_data(Reader& reader) {
  const auto found = reads_.find(reader.number<Handle>());
  HEDDLE_REQUIRE(found != reads_.end(), "the worker's answer: nothing asked for it");
  const std::span<std::byte> destination = found->second.front();
  found->second.pop_front();
  if (found->second.empty()) reads_.erase(found);
  const std::string_view bytes = reader.text();
  // The wait for it may have thrown, and its memory be gone.
  if (fault_) return;
  HEDDLE_REQUIRE(bytes.size() == destination.size(),
                 "the worker's answer: it has {} bytes for a read of {}", bytes.size(),
                 destination.size());
  std::memcpy(destination.data(), bytes.data(), bytes.size());
}

void Connection::note_failure(Handle stream, Problem problem) {
  using Kind = Problem::Kind;
  if (problem.kind == Kind::fault) {
    if (!fault_) fault_ = std::move(problem);
    return;
  }
  if (problem.kind != Kind::kernel) {
    // Only a `DeviceError` may come from a wait, and that wait is not what went wrong.
    problem = {Kind::device, fmt::format("{}: queued work failed: {}", name_, problem.message)};
  }
  // A stream is waited for before it is released, so one that is gone has had its errors.
  if (const auto found = streams_.find(stream); found != streams_.end())
    found->second->add([problem] { problem.raise(); });
}

}  // namespace heddle::drivers::remote
