// The protocol's frames on plain sockets, apart from the transport under test. All on 127.0.0.1.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "drivers/remote/protocol.h"

namespace heddle::test {

class Socket {
 public:
  static Socket connect(int port);
  /// On a free port.
  static Socket listen();

  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Socket();

  int port() const;
  /// Nothing once it is shut down.
  std::optional<Socket> accept() const;
  void send_bytes(std::string_view bytes) const;
  void send(std::string_view frame) const;
  /// A frame, which may be a heartbeat; nothing at the connection's end.
  std::optional<std::string> receive() const;
  void stop_sending() const;
  void shut_down() const;

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  int descriptor_;
};

/// Stands between one client and a worker, and counts the frames that pass.
class Relay {
 public:
  explicit Relay(int worker_port);
  ~Relay();

  std::string address() const { return "remote://127.0.0.1:" + std::to_string(door_.port()); }

  /// While it holds them, nothing arrives in that direction, and the connections stay open.
  void hold_answers(bool held) { hold(answers_, held); }
  void hold_requests(bool held) { hold(requests_, held); }
  /// As when a process dies.
  void cut();

  /// The answers that a client waits for: each ends a round trip.
  int replies() const {
    using drivers::remote::Answer;
    return answers_.frames[static_cast<int>(Answer::reply)] +
           answers_.frames[static_cast<int>(Answer::error)];
  }
  int count(drivers::remote::Request kind) const {
    return requests_.frames[static_cast<int>(kind)];
  }
  std::size_t request_bytes() const { return requests_.bytes; }
  int worker_heartbeats() const { return answers_.heartbeats; }
  int client_heartbeats() const { return requests_.heartbeats; }

 private:
  struct Direction {
    std::array<std::atomic<int>, 128> frames{};  // By kind.
    std::atomic<int> heartbeats = 0;
    std::atomic<std::size_t> bytes = 0;
    bool held = false;
  };

  void hold(Direction& direction, bool held);
  void forward(const Socket& from, const Socket& to, Direction& direction);

  const Socket door_ = Socket::listen();
  const Socket worker_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool cut_ = false;
  Direction requests_;
  Direction answers_;
  std::thread thread_;
};

}  // namespace heddle::test
