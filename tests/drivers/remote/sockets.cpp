#include "drivers/remote/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>

namespace heddle::test {
namespace {

sockaddr_in loopback_at(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int new_descriptor() {
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return descriptor;
}

bool receive_exactly(int descriptor, std::string& bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = recv(descriptor, &bytes[done], bytes.size() - done, 0);
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

}  // namespace

Socket Socket::connect(int port) {
  Socket made(new_descriptor());
  const sockaddr_in address = loopback_at(port);
  if (::connect(made.descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    throw std::runtime_error("cannot connect");
  return made;
}

Socket Socket::listen() {
  Socket made(new_descriptor());
  const sockaddr_in address = loopback_at(0);
  if (bind(made.descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(made.descriptor_, 4) != 0)
    throw std::runtime_error("cannot listen");
  return made;
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

int Socket::port() const {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin_port);
}

std::optional<Socket> Socket::accept() const {
  const int descriptor = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  return Socket(descriptor);
}

void Socket::send_bytes(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count <= 0) return;
    bytes.remove_prefix(count);
  }
}

void Socket::send(std::string_view frame) const {
  std::string bytes;
  for (int i = 0; i < 4; ++i) bytes += static_cast<char>(frame.size() >> (8 * i));
  send_bytes(bytes.append(frame));
}

std::optional<std::string> Socket::receive() const {
  std::string header(4, '\0');
  if (!receive_exactly(descriptor_, header)) return std::nullopt;
  std::size_t size = 0;
  for (int i = 0; i < 4; ++i) size |= std::size_t{static_cast<std::uint8_t>(header[i])} << (8 * i);
  std::string frame(size, '\0');
  if (!receive_exactly(descriptor_, frame)) return std::nullopt;
  return frame;
}

void Socket::stop_sending() const { shutdown(descriptor_, SHUT_WR); }
void Socket::shut_down() const { shutdown(descriptor_, SHUT_RDWR); }

Relay::Relay(int worker_port) : worker_(Socket::connect(worker_port)) {
  thread_ = std::thread([this] {
    const std::optional<Socket> client = door_.accept();
    if (!client) return;
    const std::jthread up([&] { forward(*client, worker_, requests_); });
    forward(worker_, *client, answers_);
  });
}

Relay::~Relay() {
  cut();
  door_.shut_down();
  thread_.join();
}

void Relay::cut() {
  const std::lock_guard lock(mutex_);
  cut_ = true;
  worker_.shut_down();
  changed_.notify_all();
}

void Relay::hold(Direction& direction, bool held) {
  const std::lock_guard lock(mutex_);
  direction.held = held;
  changed_.notify_all();
}

void Relay::forward(const Socket& from, const Socket& to, Direction& direction) {
  while (true) {
    const std::optional<std::string> frame = from.receive();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !direction.held || cut_; });
    if (!frame || cut_) break;
    lock.unlock();
    direction.bytes += frame->size();
    // A kind is a small number, which its encoding doubles.
    ++(frame->empty() ? direction.heartbeats
                      : direction.frames[static_cast<std::uint8_t>(frame->front()) / 2]);
    to.send(*frame);
  }
  to.shut_down();
}

}  // namespace heddle::test
