#include "drivers/remote/connection.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/fail.h"

namespace heddle::drivers::remote {

Connection::Connection(std::string name, std::shared_ptr<Channel> channel)
    : name_(std::move(name)), channel_(std::move(channel)), process_(getpid()) {
  // A device is never destroyed, so no one would join the thread of one that has lost its worker.
  std::thread([this] { receive_all(); }).detach();
}

Connection::~Connection() {
  channel_->close("the device was closed");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loss_.has_value(); });
}

void Connection::require_own_process() const {
  if (getpid() == process_) return;
  fail<DeviceError>("{}: it was opened before a fork, and serves only the parent; open it again",
                    name_);
}

void Connection::throw_loss() const { fail<DeviceError>("{}: {}", name_, *loss_); }

void Connection::send(std::string_view request, std::optional<Awaited> awaited) {
  require_own_process();
  const std::lock_guard order(order_mutex_);
  if (awaited) {
    const std::lock_guard lock(mutex_);
    if (loss_) throw_loss();
    awaited_.push_back(*awaited);
  }
  if (channel_->send(request)) return;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loss_.has_value(); });
  throw_loss();
}

std::string Connection::call(std::string_view request) {
  Outcome outcome;
  send(request, Awaited{&outcome});
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return outcome.arrived || loss_; });
  if (!outcome.arrived) throw_loss();
  if (outcome.problem) outcome.problem->raise();
  return std::move(outcome.fields);
}

void Connection::post(std::string_view request) { send(request, std::nullopt); }

void Connection::fetch(std::string_view request, std::span<std::byte> destination) {
  send(request, Awaited{nullptr, destination});
}

void Connection::release(Handle handle) noexcept {
  if (getpid() != process_) return;
  // A worker that is lost has freed everything.
  channel_->send(Writer()(Request::release, handle).bytes());
  const std::lock_guard lock(mutex_);
  unreached_.erase(handle);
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

std::optional<Problem> Connection::take_failure() {
  const std::lock_guard lock(mutex_);
  return fault_ ? fault_ : std::exchange(failure_, std::nullopt);
}

bool Connection::is_lost() { return getpid() != process_ || channel_->closed(); }

void Connection::receive_all() {
  std::string loss;
  try {
    while (const auto frame = channel_->receive()) receive(*frame);
    const std::string reason = *channel_->closed();
    loss = welcomed_ ? "the worker is lost, with all that it held: " + reason
                     : "the worker gave no welcome: " + reason +
                           "; if it has a certificate, set HEDDLE_REMOTE_CA_FILE or "
                           "HEDDLE_REMOTE_TLS=1";
  } catch (const std::exception& error) {
    loss = error.what();
    channel_->close(loss);
  }
  std::ranges::replace_if(loss, [](unsigned char c) { return c < ' ' || c == 127; }, '?');
  const std::lock_guard lock(mutex_);
  loss_ = std::move(loss);
  awaited_.clear();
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
  if (answer == Answer::failure) return note_failure(Problem::read(reader));
  HEDDLE_REQUIRE(!awaited_.empty() && (answer == Answer::data) == !awaited_.front().outcome,
                 "the worker's answer: nothing asked for it");
  const auto [outcome, destination] = awaited_.front();
  awaited_.pop_front();
  if (answer == Answer::data) {
    const std::string_view bytes = reader.text();
    // A read that failed brings none, after its failure.
    HEDDLE_REQUIRE(bytes.size() == destination.size() || bytes.empty(),
                   "the worker's answer: it has {} bytes for a read of {}", bytes.size(),
                   destination.size());
    std::memcpy(destination.data(), bytes.data(), bytes.size());
    return;
  }
  if (answer == Answer::error) {
    outcome->problem = Problem::read(reader);
  } else {
    outcome->fields = frame.substr(frame.size() - reader.remaining());
  }
  outcome->arrived = true;
  changed_.notify_all();
}

void Connection::note_failure(Problem problem) {
  using Kind = Problem::Kind;
  if (problem.kind != Kind::kernel && problem.kind != Kind::fault) {
    // Only a `DeviceError` may come from a wait, and that wait is not what went wrong.
    problem = {Kind::device, fmt::format("{}: queued work failed: {}", name_, problem.message)};
  }
  std::optional<Problem>& kept = problem.kind == Kind::fault ? fault_ : failure_;
  if (!kept) kept = std::move(problem);
}

}  // namespace heddle::drivers::remote
