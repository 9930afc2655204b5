// The client's end of the protocol: pairs answers with requests, and keeps what comes unasked.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "drivers/remote/protocol.h"
#include "drivers/remote/transport.h"
#include "runtime/stream_errors.h"

namespace heddle::drivers::remote {

/// Thread-safe. Once it is lost, every call that can throw throws `DeviceError` with the reason.
class Connection {
 public:
  /// `name` opens its messages.
  Connection(std::string name, std::shared_ptr<Channel> channel);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Sends a request, waits, and gives the fields of its reply or throws its error.
  std::string call(std::string_view request);
  /// Sends a request that has no answer.
  void post(std::string_view request);
  /// Sends a `read`. `destination` is filled before a later event of the stream is reached, and is
  /// left alone once the device is broken or lost.
  void fetch(std::string_view request, Handle stream, std::span<std::byte> destination);

  Handle new_handle() { return ++last_handle_; }
  void release(Handle handle) noexcept;

  /// Call it before the event's `record` is sent.
  void expect(Handle event);
  /// Whether the worker has said so yet. Throws once the device is broken.
  bool is_reached(Handle event);

  /// Where the failures of a new stream's work go.
  std::shared_ptr<runtime::StreamErrors> errors_of(Handle stream);
  /// Throws once the device is broken.
  void require_health();

  bool is_lost();

 private:
  struct Outcome {
    bool arrived = false;
    std::string fields;
    std::optional<Problem> problem;
  };

  /// `await_answer` notes what is to come, under the lock.
  void send(std::string_view request, const std::function<void()>& await_answer = {});
  void require_own_process() const;
  /// Null once it is lost.
  std::shared_ptr<Channel> channel();
  void receive_all(std::shared_ptr<Channel> channel);
  void receive(std::string_view frame);
  void receive_data(Reader& reader);
  void note_failure(Handle stream, Problem problem);
  [[noreturn]] void throw_loss() const;

  const std::string name_;
  const pid_t process_;
  std::atomic<Handle> last_handle_ = 0;
  std::mutex order_mutex_;  // Keeps `awaited_` and `reads_` in the order that requests are sent.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Channel> channel_;  // Dropped when it is lost, as a device is never destroyed.
  std::deque<Outcome*> awaited_;
  std::unordered_map<Handle, std::deque<std::span<std::byte>>> reads_;  // By stream.
  std::unordered_set<Handle> unreached_;
  std::unordered_map<Handle, std::shared_ptr<runtime::StreamErrors>> streams_;
  std::optional<Problem> fault_;  // It has broken the device for good.
  bool welcomed_ = false;
  std::optional<std::string> loss_;  // Set by `receive_all` as it ends, so that it writes no more.
};

}  // namespace heddle::drivers::remote
