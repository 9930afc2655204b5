// Small messages over TCP. Asio is slow to compile, so only network.cpp sees it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "dist/control/waiting.h"

namespace heddle::dist {

inline constexpr std::size_t kLargestMessage = 64 << 20;

/// One connection. Its handlers run on the network's thread, and must not throw.
class Link {
 public:
  struct Handlers {
    std::function<void(std::string_view message)> on_message;
    /// Once, when either side has ended it.
    std::function<void()> on_end;
    /// A larger message ends the link. This much is for one that has yet to say who it is.
    std::size_t largest = 4 << 10;
  };

  virtual ~Link() = default;

  /// Begins to read. Within a handler, it replaces the handlers for the messages that follow.
  virtual void handle(Handlers handlers) = 0;
  /// It never waits, and does nothing once the link has ended.
  virtual void send(std::string_view message) = 0;
  /// After what has been sent.
  virtual void close() = 0;

  /// Numeric addresses of its two ends.
  virtual const std::string& own_host() const = 0;
  virtual const std::string& peer_host() const = 0;
};

/// Whether the text is "localhost", or a loopback address in numbers.
bool is_loopback(const std::string& host);

/// A thread, and the links that it serves. Ending it closes them, and waits a moment for the other
/// sides to notice.
class Network {
 public:
  using Accept = std::function<void(const std::shared_ptr<Link>&)>;

  Network();
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  /// On that host's address, or on all of its family. Gives the port, as 0 takes any. Throws
  /// `IoError`.
  int listen(const std::string& host, bool everywhere, int port, Accept accept);
  /// Throws `IoError`.
  std::shared_ptr<Link> dial(const std::string& host, int port, Clock::time_point deadline);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace heddle::dist
