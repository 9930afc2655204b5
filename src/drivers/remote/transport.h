// Frames over TCP, with or without TLS. Asio is slow to compile, so only transport.cpp sees it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace heddle::drivers::remote {

inline constexpr std::size_t kLargestFrame = 16 << 20;
/// What a connection may cost until it is admitted.
inline constexpr std::size_t kLargestGreeting = 4 << 10;
inline constexpr int kGreetingSeconds = 10;
inline constexpr std::size_t kMostStrangers = 64;

/// One connection. A frame is four bytes of length, the lowest first, and then its content. An
/// empty frame is a heartbeat, which only shows that its sender lives. Thread-safe.
class Channel {
 public:
  virtual ~Channel() = default;

  /// Queues a frame of 1 to `kLargestFrame` bytes, and waits only while much is queued already.
  /// False once the channel has closed.
  virtual bool send(std::string_view frame) = 0;
  /// Waits for the next frame. Nothing once the channel has closed and its frames are all taken.
  virtual std::optional<std::string> receive() = 0;
  /// Whether `receive` would not wait, after at most that long.
  virtual bool poll(int microseconds) = 0;

  /// Lifts a stranger's limits. From now on it is closed after that long a silence.
  virtual void admit(int timeout_seconds) = 0;
  /// Sends heartbeats often enough for a peer with that time-out.
  virtual void keep_alive(int timeout_seconds) = 0;
  /// What is queued is still sent, if the peer takes it soon.
  virtual void close(const std::string& reason) = 0;

  /// Why it has closed, if it has.
  virtual std::optional<std::string> closed() const = 0;
  /// Such as "127.0.0.1:50312".
  virtual const std::string& peer() const = 0;
};

struct DialOptions {
  std::string host;
  int port;
  std::optional<bool> tls;  ///< By default, wherever the host is not loopback.
  std::string ca_file;      ///< Empty for the system's authorities.
  int timeout_seconds;      ///< For connecting, and then for each silence.
};

/// Throws `DeviceError`, and never opens a socket for plain text off loopback.
std::shared_ptr<Channel> dial(const DialOptions& options);

struct ListenOptions {
  std::string host;
  int port;
  std::string certificate_file;  ///< Empty for plain text, which only loopback may have.
  std::string key_file;
  int greeting_seconds = kGreetingSeconds;
  /// Gets a new connection's first frame, and must admit or close it without waiting.
  std::function<void(const std::shared_ptr<Channel>&, std::string_view greeting)> greet;
};

/// Accepts connections on a thread of its own, and closes them all when it ends.
class Listener {
 public:
  virtual ~Listener() = default;
  /// Such as "127.0.0.1:7000" or "[::1]:7000".
  virtual const std::string& endpoint() const = 0;
  virtual int port() const = 0;
};

/// Throws `ValueError` for options that cannot work, and `IoError` where the system refuses.
std::unique_ptr<Listener> listen(ListenOptions options);

}  // namespace heddle::drivers::remote
