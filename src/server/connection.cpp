#include "server/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

namespace heddle::server {
namespace {

constexpr std::chrono::seconds kWriteTime{60};
constexpr std::chrono::seconds kLingerTime{2};

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Connection::Connection(int socket, int stop_signal) : socket_(socket), stop_signal_(stop_signal) {
  // A token must not wait for the acknowledgement of the last.
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Connection::~Connection() { close(socket_); }

void Connection::allow(std::size_t bytes, Clock::duration time) {
  allowed_bytes_ = bytes;
  deadline_ = Clock::now() + time;
}

bool Connection::wait(short event, Clock::time_point deadline, bool stoppable) const {
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0) return false;
    std::array<pollfd, 2> watched{{{socket_, event, 0}, {stop_signal_, POLLIN, 0}}};
    if (poll(watched.data(), stoppable ? 2 : 1, static_cast<int>(left.count())) > 0)
      return watched[1].revents == 0;
  }
}

bool Connection::await_input() {
  while (unread_.empty()) {
    if (!flush() || !wait(POLLIN, deadline_, true)) return false;
    const ssize_t count = recv(socket_, input_.data(), input_.size(), 0);
    if (count == 0 || (count < 0 && !should_retry())) return false;
    if (count > 0) unread_ = {input_.data(), static_cast<std::size_t>(count)};
  }
  return true;
}

std::size_t Connection::read(char* bytes, std::size_t most) {
  if (allowance_is_spent() || !await_input()) return 0;
  const std::size_t count = unread_.copy(bytes, std::min(most, allowed_bytes_));
  unread_.remove_prefix(count);
  allowed_bytes_ -= count;
  return count;
}

bool Connection::flush() {
  for (std::string_view rest = output_; !rest.empty() && !broken_;) {
    const ssize_t count = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      rest.remove_prefix(static_cast<std::size_t>(count));
    } else {
      // A client that is reading gets the rest of its response even from a server that is stopping.
      broken_ = !should_retry() || !(wait(POLLOUT, Clock::now() + kWriteTime, true) ||
                                     wait(POLLOUT, Clock::now() + kLingerTime, false));
    }
  }
  output_.clear();
  return !broken_;
}

bool Connection::client_left() const {
  pollfd watched{socket_, POLLRDHUP, 0};
  return broken_ || poll(&watched, 1, 0) > 0;
}

void Connection::linger() {
  shutdown(socket_, SHUT_WR);
  allow(SIZE_MAX, kLingerTime);
  while (await_input()) unread_ = {};
}

}  // namespace heddle::server
