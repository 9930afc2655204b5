// One client's socket, on which nothing waits or reads without a limit.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

namespace heddle::server {

class Connection {
 public:
  using Clock = std::chrono::steady_clock;

  /// Owns `socket`, which does not block. Once `stop_signal` can be read, waits end.
  Connection(int socket, int stop_signal);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// What all further reads may take together.
  void allow(std::size_t bytes, Clock::duration time);
  bool allowance_is_spent() const { return allowed_bytes_ == 0; }
  /// Whether a byte arrives in the allowed time. What has been written is sent first.
  bool await_input();
  /// 0 at the end of the input or of the allowance.
  std::size_t read(char* bytes, std::size_t most);

  /// Keeps the bytes until `flush`, so that a response takes one packet.
  void write(std::string_view bytes) { output_ += bytes; }
  /// False once the client has left, or has taken nothing for a long time.
  bool flush();
  bool is_broken() const { return broken_; }
  /// Whether the client has closed its end. It does not wait.
  bool client_left() const;

  /// Discards input for a short while. Closing a socket with unread input resets it, and a client
  /// that is still sending would then lose the response that tells it why.
  void linger();

 private:
  bool wait(short event, Clock::time_point deadline, bool stoppable) const;

  int socket_;
  int stop_signal_;
  std::array<char, 16384> input_{};
  std::string_view unread_;
  std::string output_;
  std::size_t allowed_bytes_ = 0;
  Clock::time_point deadline_;
  bool broken_ = false;
};

}  // namespace heddle::server
