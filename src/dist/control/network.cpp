#include "dist/control/network.h"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <future>
#include <list>
#include <optional>
#include <thread>

#include "base/fail.h"
#include "base/private_socket.h"

namespace heddle::dist {
namespace {

using asio::ip::tcp;
using Loop = std::shared_ptr<asio::io_context>;
// Asio's templates are instantiated once for each handler's type, so there are only these.
using Step = std::function<void()>;
using Done = std::function<void(const std::error_code&)>;
using Moved = std::function<void(const std::error_code&, std::size_t bytes)>;

// A message's length comes first, with the lowest byte first.
constexpr std::size_t kHeaderBytes = 4;
constexpr std::chrono::seconds kLinger{1};
constexpr std::chrono::milliseconds kPause{50};

/// IPv4 where there is a choice, so that every rank makes the same one.
tcp::endpoint resolve(asio::io_context& loop, const std::string& host, int port) {
  std::error_code error;
  std::optional<tcp::endpoint> chosen;
  for (const auto& entry : tcp::resolver(loop).resolve(host, std::to_string(port),
                                                       tcp::resolver::numeric_service, error)) {
    if (!chosen || (chosen->address().is_v6() && entry.endpoint().address().is_v4()))
      chosen = entry.endpoint();
  }
  if (!chosen) fail<IoError>("cannot find the host {:?}: {}", host, error.message());
  return *chosen;
}

/// What stands before `has_ended_` belongs to the loop's thread, and what follows it to the mutex.
class SocketLink final : public Link, public std::enable_shared_from_this<SocketLink> {
 public:
  explicit SocketLink(const Loop& loop) : loop_(loop), socket_(*loop) {}

  tcp::socket& socket() { return socket_; }

  void handle(Handlers handlers) override {
    if (loop_->get_executor().running_in_this_thread()) return take(std::move(handlers));
    post([this, handlers = std::move(handlers)] { take(handlers); });
  }

  void send(std::string_view message) override {
    // Not in the step: the loop takes those of its own thread and of others out of order.
    {
      const std::scoped_lock lock(mutex_);
      if (is_closing_ || has_ended_) return;
      for (std::size_t i = 0; i < kHeaderBytes; ++i)
        waiting_ += static_cast<char>(message.size() >> (8 * i));
      waiting_ += message;
    }
    write_soon();
  }

  void close() override {
    {
      const std::scoped_lock lock(mutex_);
      is_closing_ = true;
    }
    write_soon();
  }

  const std::string& own_host() const override { return own_host_; }
  const std::string& peer_host() const override { return peer_host_; }

  void note_connected() {
    std::error_code ignored;
    ignored = socket_.set_option(tcp::no_delay(true), ignored);
    private_.emplace(socket_.native_handle());
    own_host_ = socket_.local_endpoint(ignored).address().to_string();
    peer_host_ = socket_.remote_endpoint(ignored).address().to_string();
  }

  void end() {
    std::error_code ignored;
    private_.reset();
    ignored = socket_.close(ignored);
    if (has_ended_.exchange(true)) return;
    if (const auto handlers = std::exchange(handlers_, nullptr); handlers && handlers->on_end)
      handlers->on_end();
  }
  bool has_ended() const { return has_ended_; }

 private:
  void post(Step step) {
    if (has_ended_) return;
    asio::post(*loop_, Step([self = shared_from_this(), step = std::move(step)] {
      if (!self->has_ended_) step();
    }));
  }

  void write_soon() {
    post([this] {
      if (writing_.empty()) write();
    });
  }

  void take(Handlers handlers) {
    if (!std::exchange(handlers_, std::make_shared<Handlers>(std::move(handlers)))) read();
  }

  void read() {
    socket_.async_read_some(
        asio::buffer(chunk_),
        Moved([self = shared_from_this()](const std::error_code& error, std::size_t bytes) {
          error || self->has_ended_ ? self->end() : self->deliver(bytes);
        }));
  }

  void deliver(std::size_t bytes) {
    partial_.append(chunk_.data(), bytes);
    std::string_view rest = partial_;
    while (rest.size() >= kHeaderBytes) {
      std::size_t size = 0;
      for (std::size_t i = 0; i < kHeaderBytes; ++i)
        size |= std::size_t{static_cast<unsigned char>(rest[i])} << (8 * i);
      const auto handlers = handlers_;  // They may be replaced while they run.
      if (size > handlers->largest) return end();
      if (rest.size() < kHeaderBytes + size) break;
      handlers->on_message(rest.substr(kHeaderBytes, size));
      rest.remove_prefix(kHeaderBytes + size);
    }
    partial_.erase(0, partial_.size() - rest.size());
    read();
  }

  /// A link that closes reads on until the other side has closed too. With bytes unread the
  /// connection would be reset, and its last messages lost.
  void write() {
    const std::scoped_lock lock(mutex_);
    if (writing_.empty()) writing_.swap(waiting_);
    if (writing_.empty()) {
      std::error_code ignored;
      if (is_closing_) ignored = socket_.shutdown(tcp::socket::shutdown_send, ignored);
      return;
    }
    socket_.async_write_some(
        asio::buffer(writing_),
        Moved([self = shared_from_this()](const std::error_code& error, std::size_t bytes) {
          // After an error, reading finds the end, behind what has still come.
          self->writing_.erase(0, error ? std::string::npos : bytes);
          self->write();
        }));
  }

  const Loop loop_;
  tcp::socket socket_;
  std::optional<PrivateSocket> private_;
  std::string own_host_;
  std::string peer_host_;
  std::shared_ptr<const Handlers> handlers_;
  std::array<char, 16 << 10> chunk_{};
  std::string partial_;
  std::string writing_;
  std::atomic<bool> has_ended_ = false;
  std::mutex mutex_;
  std::string waiting_;
  bool is_closing_ = false;
};

}  // namespace

bool is_loopback(const std::string& host) {
  std::error_code error;
  const asio::ip::address address = asio::ip::make_address(host, error);
  return error ? host == "localhost" : address.is_loopback();
}

/// The lists belong to the loop's thread.
struct Network::State {
  struct Door {
    tcp::acceptor acceptor;
    Accept accept;
    asio::steady_timer pause{acceptor.get_executor()};
    std::optional<PrivateSocket> kept{acceptor.native_handle()};
  };

  void add(const std::shared_ptr<SocketLink>& link) {
    std::erase_if(links, [](const auto& own) { return own->has_ended(); });
    links.push_back(link);
  }

  void serve(const std::shared_ptr<Door>& door) {
    if (!door->acceptor.is_open()) return;
    const auto link = std::make_shared<SocketLink>(loop);
    door->acceptor.async_accept(link->socket(), Done([=, this](const std::error_code& error) {
                                  if (!door->acceptor.is_open()) return;
                                  error ? serve_later(door) : admit(door, link);
                                }));
  }

  /// Out of descriptors, say, which trying again at once would not mend.
  void serve_later(const std::shared_ptr<Door>& door) {
    door->pause.expires_after(kPause);
    door->pause.async_wait(Done([=, this](const std::error_code&) { serve(door); }));
  }

  void admit(const std::shared_ptr<Door>& door, const std::shared_ptr<SocketLink>& link) {
    link->note_connected();
    add(link);
    door->accept(link);
    serve(door);
  }

  const Loop loop = std::make_shared<asio::io_context>(1);
  asio::executor_work_guard<asio::io_context::executor_type> work{loop->get_executor()};
  std::list<std::shared_ptr<Door>> doors;
  std::list<std::shared_ptr<SocketLink>> links;
  std::future<void> thread;
};

Network::Network() : state_(std::make_unique<State>()) {
  const BlockedSignals blocked;
  state_->thread = std::async(std::launch::async, [loop = state_->loop] {
    is_background = true;
    loop->run();
  });
}

Network::~Network() {
  State& state = *state_;
  asio::post(*state.loop, Step([&state] {
    std::error_code ignored;
    for (const auto& door : state.doors) {
      door->kept.reset();
      ignored = door->acceptor.close(ignored);
    }
    for (const auto& link : state.links) link->close();
  }));
  state.work.reset();
  if (state.thread.wait_for(kLinger) == std::future_status::timeout) {
    asio::post(*state.loop, Step([&state] {
      for (const auto& link : state.links) link->end();
    }));
  }
  state.thread.wait();
  for (const auto& link : state.links) link->end();
}

int Network::listen(const std::string& host, bool everywhere, int port, Accept accept) {
  tcp::endpoint wanted = resolve(*state_->loop, host, port);
  if (everywhere) wanted = tcp::endpoint(wanted.protocol(), wanted.port());
  try {
    const auto door =
        std::make_shared<State::Door>(tcp::acceptor(*state_->loop, wanted), std::move(accept));
    const int taken = door->acceptor.local_endpoint().port();
    asio::post(*state_->loop,
               Step([&state = *state_, door] { state.serve(state.doors.emplace_back(door)); }));
    return taken;
  } catch (const std::system_error& error) {
    fail<IoError>("cannot listen on port {}: {}", port, error.code().message());
  }
}

std::shared_ptr<Link> Network::dial(const std::string& host, int port, Clock::time_point deadline) {
  const tcp::endpoint endpoint = resolve(*state_->loop, host, port);
  const auto link = std::make_shared<SocketLink>(state_->loop);
  const auto promise = std::make_shared<std::promise<std::error_code>>();
  std::future<std::error_code> outcome = promise->get_future();
  const Done done = [link, promise](const std::error_code& error) {
    error ? link->end() : link->note_connected();
    promise->set_value(error);
  };
  asio::post(*state_->loop, Step([=, &state = *state_] {
    state.add(link);
    link->socket().async_connect(endpoint, done);
  }));
  while (outcome.wait_for(kPause) == std::future_status::timeout) {
    heed_interrupt();
    if (Clock::now() < deadline) continue;
    asio::post(*state_->loop, Step([link] { link->end(); }));
    fail<IoError>("{} does not answer on port {}", host, port);
  }
  if (const std::error_code error = outcome.get())
    fail<IoError>("cannot reach {} on port {}: {}", host, port, error.message());
  return link;
}

}  // namespace heddle::dist
