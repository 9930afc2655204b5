#include "drivers/remote/transport.h"

#include <openssl/x509v3.h>

#include <algorithm>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>
#include <asio/ssl/context.hpp>
#include <asio/ssl/stream.hpp>
#include <asio/steady_timer.hpp>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "base/fail.h"
#include "base/files.h"
#include "base/private_socket.h"
#include "drivers/remote/background.h"

namespace heddle::drivers::remote {
namespace {

using asio::ip::tcp;
using std::chrono::milliseconds;
using Loop = std::shared_ptr<asio::io_context>;
using TlsContext = std::shared_ptr<asio::ssl::context>;
// Asio's templates are instantiated once for each handler's type, so there are only these two.
using Done = std::function<void(const std::error_code&)>;
using Moved = std::function<void(const std::error_code&, std::size_t bytes)>;

constexpr std::size_t kHeaderBytes = 4;
constexpr std::size_t kReadBytes = 256 << 10;
// In each direction. Past it a sender waits, and a receiver stops reading.
constexpr std::size_t kMostQueuedBytes = 8 << 20;
// Silence is counted in ticks, so that a process which was suspended does not blame its peer.
constexpr int kTicksInTimeout = 8;
constexpr int kHeartbeatsInTimeout = 5;
constexpr milliseconds kLinger{2000};

std::string endpoint_text(const tcp::endpoint& endpoint) {
  const std::string host = endpoint.address().to_string();
  return fmt::format("{}:{}", endpoint.address().is_v6() ? '[' + host + ']' : host,
                     endpoint.port());
}

bool is_loopback(const tcp::endpoint& endpoint) { return endpoint.address().is_loopback(); }

template <class Failure>
std::vector<tcp::endpoint> resolve(asio::io_context& loop, const std::string& host, int port) {
  std::error_code error;
  std::vector<tcp::endpoint> endpoints;
  for (const auto& entry : tcp::resolver(loop).resolve(host, std::to_string(port),
                                                       tcp::resolver::numeric_service, error))
    endpoints.push_back(entry.endpoint());
  if (endpoints.empty()) fail<Failure>("cannot find the host {:?}: {}", host, error.message());
  return endpoints;
}

/// Without its exit handler, as a loop may be using it when the process begins to exit.
void start_openssl() { OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr); }

TlsContext make_tls_context() {
  start_openssl();
  auto context = std::make_shared<asio::ssl::context>(asio::ssl::context::tls);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_3_VERSION);
  SSL_CTX_set_num_tickets(context->native_handle(), 0);
  // Or OpenSSL would ask the terminal for an encrypted key's password.
  context->set_password_callback([](std::size_t, auto) { return std::string(); });
  return context;
}

/// Runs the loop until it has no work left. `close` runs on it, and must cancel all its work.
BackgroundWork run_loop(const Loop& loop, const std::function<void()>& close) {
  // Asio makes these statics at their first use. Made now, they outlive the loop at exit.
  for (const auto category : {asio::error::get_system_category, asio::error::get_misc_category,
                              asio::error::get_ssl_category, asio::ssl::error::get_stream_category})
    category();
  start_openssl();  // Tokens need it in plain text too.
  const auto work = [loop] {
    loop->run();
    OPENSSL_thread_stop();
  };
  return run_in_background(work, [loop, close] { asio::post(*loop, close); });
}

/// The socket and the timers belong to the loop's one thread, and the queues to `mutex_`. A post is
/// made only under that lock while the channel is open, so the loop is still there to run it.
class SocketChannel final : public Channel, public std::enable_shared_from_this<SocketChannel> {
 public:
  using Greet = std::function<void(const std::shared_ptr<Channel>&, std::string_view)>;

  SocketChannel(Loop loop, TlsContext context, tcp::socket socket, const tcp::endpoint& peer)
      : loop_(std::move(loop)),
        context_(std::move(context)),
        socket_(std::move(socket)),
        peer_(endpoint_text(peer)) {
    std::error_code ignored;
    ignored = socket_.set_option(tcp::no_delay(true), ignored);
    if (context_) tls_.emplace(socket_, *context_);
  }

  bool send(std::string_view frame) override {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return reason_ || outbox_.size() < kMostQueuedBytes; });
    if (reason_) return false;
    queue_frame(frame);
    return true;
  }

  std::optional<std::string> receive() override {
    std::unique_lock lock(mutex_);
    has_frame_.wait(lock, [&] { return reason_ || !inbox_.empty(); });
    if (inbox_.empty()) return std::nullopt;
    std::string frame = std::move(inbox_.front());
    inbox_.pop_front();
    inbox_bytes_ -= frame.size() + sizeof(std::string);
    if (paused_ && !reason_ && inbox_bytes_ < kMostQueuedBytes / 2) {
      paused_ = false;
      post(&SocketChannel::read);
    }
    return frame;
  }

  bool poll(int microseconds) override {
    std::unique_lock lock(mutex_);
    return has_frame_.wait_for(lock, std::chrono::microseconds(microseconds),
                               [&] { return reason_ || !inbox_.empty(); });
  }

  /// On the loop's thread, as `greet` is.
  void admit(int timeout_seconds) override {
    admitted_ = true;
    timeout_seconds_ = timeout_seconds;
    deadline_.cancel();
    watch();
  }

  void keep_alive(int timeout_seconds) override {
    const std::lock_guard lock(mutex_);
    heartbeat_ = milliseconds(timeout_seconds * 1000LL / kHeartbeatsInTimeout);
    if (!reason_) post(&SocketChannel::beat);
  }

  void close(const std::string& reason) override {
    const std::lock_guard lock(mutex_);
    if (reason_) return;
    post(&SocketChannel::linger);
    mark_closed(reason);
  }

  std::optional<std::string> closed() const override {
    const std::lock_guard lock(mutex_);
    return reason_;
  }
  const std::string& peer() const override { return peer_; }

  // The rest run on the loop's thread.

  SSL* native_tls() { return tls_->native_handle(); }
  void shake_hands(asio::ssl::stream_base::handshake_type side, Done done) {
    if (!tls_) return done({});
    tls_->async_handshake(side, std::move(done));
  }

  void await_greeting(int seconds, Greet greet) {
    greet_ = std::move(greet);
    after(deadline_, milliseconds(seconds * 1000LL), &SocketChannel::expire);
    shake_hands(asio::ssl::stream_base::server,
                [self = shared_from_this()](const std::error_code& error) {
                  error ? self->drop(error.message()) : self->read();
                });
  }

  void read() {
    if (dropped_) return;
    chunk_.resize(admitted_ ? kReadBytes : kLargestGreeting);
    Moved done = [self = shared_from_this()](const std::error_code& error, std::size_t bytes) {
      error ? self->drop(error) : self->take(bytes);
    };
    if (tls_) return tls_->async_read_some(asio::buffer(chunk_), std::move(done));
    socket_.async_read_some(asio::buffer(chunk_), std::move(done));
  }

  /// Closes at once.
  void drop(const std::string& reason) {
    {
      const std::lock_guard lock(mutex_);
      if (!reason_) mark_closed(reason);
    }
    dropped_ = true;
    private_.reset();
    std::error_code ignored;
    ignored = socket_.shutdown(tcp::socket::shutdown_both, ignored);
    ignored = socket_.close(ignored);
    for (asio::steady_timer* timer : {&deadline_, &watchdog_, &pulse_}) timer->cancel();
  }

  bool is_dropped() const { return dropped_; }
  bool is_stranger() const { return !admitted_; }

 private:
  using Step = void (SocketChannel::*)();

  void post(Step step) {
    asio::post(*loop_, [self = shared_from_this(), step] { ((*self).*step)(); });
  }
  void after(asio::steady_timer& timer, milliseconds delay, Step step) {
    if (dropped_) return;
    timer.expires_after(delay);
    timer.async_wait(Done([self = shared_from_this(), step](const std::error_code& error) {
      if (!error) ((*self).*step)();
    }));
  }

  /// These two need the lock.
  void mark_closed(const std::string& reason) {
    reason_ = reason;
    has_room_.notify_all();
    has_frame_.notify_all();
  }
  void queue_frame(std::string_view frame) {
    for (std::size_t i = 0; i < kHeaderBytes; ++i)
      outbox_ += static_cast<char>(frame.size() >> (8 * i));
    outbox_ += frame;
    if (!std::exchange(writing_, true)) post(&SocketChannel::write);
  }

  void drop(const std::error_code& error) {
    const bool ended = error == asio::error::eof || error == asio::ssl::error::stream_truncated;
    drop(ended ? "the other side closed the connection" : error.message());
  }

  void take(std::size_t bytes) {
    silent_ticks_ = 0;
    if (closed()) return read();
    partial_.append(chunk_.data(), bytes);
    std::string_view rest = partial_;
    while (rest.size() >= kHeaderBytes && !closed()) {
      std::size_t size = 0;
      for (std::size_t i = 0; i < kHeaderBytes; ++i)
        size |= std::size_t{static_cast<unsigned char>(rest[i])} << (8 * i);
      if (const std::size_t most = admitted_ ? kLargestFrame : kLargestGreeting; size > most)
        return drop(fmt::format("a frame of {} bytes is past the limit of {}", size, most));
      if (rest.size() < kHeaderBytes + size) break;
      deliver(rest.substr(kHeaderBytes, size));
      rest.remove_prefix(kHeaderBytes + size);
    }
    partial_.erase(0, partial_.size() - rest.size());
    {
      const std::lock_guard lock(mutex_);
      paused_ = !reason_ && inbox_bytes_ >= kMostQueuedBytes;
      if (paused_) return;
    }
    read();
  }

  void deliver(std::string_view frame) {
    if (!admitted_) return greet_(shared_from_this(), frame);
    if (frame.empty()) return;
    const std::lock_guard lock(mutex_);
    inbox_bytes_ += frame.size() + sizeof(std::string);
    inbox_.emplace_back(frame);
    has_frame_.notify_one();
  }

  void write() {
    if (sent_ == sending_.size()) {
      const std::lock_guard lock(mutex_);
      sent_ = 0;
      sending_.clear();
      sending_.swap(outbox_);
      has_room_.notify_all();
      writing_ = !sending_.empty();
      if (!writing_) return reason_ ? end_sending() : void();
    }
    if (dropped_) return;
    Moved done = [self = shared_from_this()](const std::error_code& error, std::size_t bytes) {
      if (error) return self->drop(error);
      self->sent_ += bytes;
      self->has_written_ = true;
      self->write();
    };
    const asio::const_buffer rest(sending_.data() + sent_, sending_.size() - sent_);
    if (tls_) return tls_->async_write_some(rest, std::move(done));
    socket_.async_write_some(rest, std::move(done));
  }

  void end_sending() {
    std::error_code ignored;
    ignored = socket_.shutdown(tcp::socket::shutdown_send, ignored);
  }

  /// Closing with bytes unread would reset the connection, and the peer could miss the last frame.
  /// So this reads on until the peer closes too.
  void linger() {
    after(deadline_, kLinger, &SocketChannel::abandon);
    const std::lock_guard lock(mutex_);
    if (!writing_) end_sending();
    if (std::exchange(paused_, false)) read();
  }
  void abandon() { drop("it was closed"); }
  void expire() {
    if (!admitted_) drop("it sent no greeting in time");
  }

  void watch() {
    bool paused = false;
    {
      const std::lock_guard lock(mutex_);
      paused = paused_;
    }
    // While nothing is read the peer cannot be heard, but it shows life by taking what is sent.
    if (std::exchange(has_written_, false) && paused) silent_ticks_ = 0;
    if (paused && sending_.empty()) silent_ticks_ = 0;
    if (++silent_ticks_ > kTicksInTimeout)
      return drop(fmt::format("the other side was silent for {} s", timeout_seconds_));
    after(watchdog_, milliseconds(timeout_seconds_ * 1000LL / kTicksInTimeout),
          &SocketChannel::watch);
  }

  void beat() {
    const std::lock_guard lock(mutex_);
    if (reason_) return;
    if (!writing_) queue_frame({});
    after(pulse_, heartbeat_, &SocketChannel::beat);
  }

  const Loop loop_;
  const TlsContext context_;
  tcp::socket socket_;
  std::optional<PrivateSocket> private_{socket_.native_handle()};
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  const std::string peer_;
  asio::steady_timer deadline_{*loop_};
  asio::steady_timer watchdog_{*loop_};
  asio::steady_timer pulse_{*loop_};
  Greet greet_;
  bool admitted_ = false;
  bool dropped_ = false;
  int timeout_seconds_ = 0;
  int silent_ticks_ = 0;
  bool has_written_ = false;  // Since the last tick.
  std::vector<char> chunk_;
  std::string partial_;  // Received, and short of a whole frame.
  std::string sending_;
  std::size_t sent_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_frame_;
  std::optional<std::string> reason_;
  milliseconds heartbeat_{};
  std::string outbox_;
  bool writing_ = false;
  std::deque<std::string> inbox_;
  std::size_t inbox_bytes_ = 0;
  bool paused_ = false;
};

/// Runs the operation that `start` begins. Past the time-out `cancel` must make it end.
std::error_code complete(asio::io_context& loop, int seconds,
                         const std::function<void(Done)>& start,
                         const std::function<void()>& cancel) {
  std::optional<std::error_code> result;
  start([&](const std::error_code& error) { result = error; });
  loop.run_for(std::chrono::seconds(seconds));
  loop.restart();
  if (result) return *result;
  cancel();
  loop.run();
  loop.restart();
  return asio::error::timed_out;
}

TlsContext client_tls(const std::string& ca_file) {
  TlsContext context = make_tls_context();
  context->set_verify_mode(asio::ssl::verify_peer);
  std::error_code error;
  if (ca_file.empty()) {
    error = context->set_default_verify_paths(error);
  } else {
    const std::string text = read_file(ca_file);
    error = context->add_certificate_authority(asio::buffer(text), error);
  }
  if (error) fail<DeviceError>("cannot read certificates from {:?}: {}", ca_file, error.message());
  return context;
}

void verify_worker(asio::io_context& loop, SocketChannel& channel, const DialOptions& options) {
  SSL* tls = channel.native_tls();
  const char* host = options.host.c_str();
  X509_VERIFY_PARAM* expected = SSL_get0_param(tls);
  X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  if (X509_VERIFY_PARAM_set1_ip_asc(expected, host) != 1 &&
      (X509_VERIFY_PARAM_set1_host(expected, host, 0) != 1 ||
       SSL_set_tlsext_host_name(tls, host) != 1))
    fail<DeviceError>("no certificate can name the host {:?}", options.host);
  const std::error_code error = complete(
      loop, options.timeout_seconds,
      [&](Done done) { channel.shake_hands(asio::ssl::stream_base::client, std::move(done)); },
      [&] { channel.drop("the handshake took too long"); });
  if (!error) return;
  if (const long verdict = SSL_get_verify_result(tls); verdict != X509_V_OK) {
    fail<DeviceError>(
        "the worker's certificate is refused: {}; it must name {}, and HEDDLE_REMOTE_CA_FILE must "
        "hold it or its issuer",
        X509_verify_cert_error_string(verdict), options.host);
  }
  fail<DeviceError>("the TLS handshake failed: {}; was the worker given a certificate?",
                    error.message());
}

TlsContext worker_tls(const ListenOptions& options) {
  TlsContext context = make_tls_context();
  const std::string chain = read_file(options.certificate_file);
  const std::string key = read_file(options.key_file);
  std::error_code error;
  error = context->use_certificate_chain(asio::buffer(chain), error);
  HEDDLE_REQUIRE(!error, "{:?} is no certificate in PEM form: {}", options.certificate_file,
                 error.message());
  error = context->use_private_key(asio::buffer(key), asio::ssl::context::pem, error);
  HEDDLE_REQUIRE(!error && SSL_CTX_check_private_key(context->native_handle()) == 1,
                 "{:?} is not the unencrypted key, in PEM form, of {:?}", options.key_file,
                 options.certificate_file);
  return context;
}

class SocketListener final : public Listener {
 public:
  explicit SocketListener(ListenOptions options) : options_(std::move(options)) {
    const tcp::endpoint wanted = resolve<ValueError>(*loop_, options_.host, options_.port).front();
    HEDDLE_REQUIRE(is_loopback(wanted) || !options_.certificate_file.empty(),
                   "{} is not loopback, so it needs TLS; give a certificate and its key",
                   options_.host);
    if (!options_.certificate_file.empty()) context_ = worker_tls(options_);
    try {
      acceptor_ = tcp::acceptor(*loop_, wanted);
    } catch (const std::system_error& error) {
      fail<IoError>("cannot listen on {}: {}", endpoint_text(wanted), error.code().message());
    }
    private_.emplace(acceptor_.native_handle());
    endpoint_ = endpoint_text(acceptor_.local_endpoint());
    port_ = acceptor_.local_endpoint().port();
    accept();
    work_ = run_loop(loop_, [this] {
      private_.reset();
      std::error_code ignored;
      ignored = acceptor_.close(ignored);
      pause_.cancel();
      for (const auto& channel : channels_) channel->drop("the worker stopped");
    });
  }

  ~SocketListener() override { end_background(work_); }

  const std::string& endpoint() const override { return endpoint_; }
  int port() const override { return port_; }

 private:
  void accept() {
    if (!acceptor_.is_open()) return;
    acceptor_.async_accept(next_, next_peer_, Done([this](const std::error_code& error) {
                             if (!acceptor_.is_open()) return;
                             error ? accept_later() : take_stranger();
                           }));
  }

  /// Out of descriptors, say, which trying again at once would not mend.
  void accept_later() {
    pause_.expires_after(milliseconds(100));
    pause_.async_wait(Done([this](const std::error_code&) { accept(); }));
  }

  void take_stranger() {
    std::erase_if(channels_, [](const auto& channel) { return channel->is_dropped(); });
    // The oldest goes, so that idle connections cannot keep a client out.
    const auto is_stranger = [](const auto& channel) { return channel->is_stranger(); };
    if (std::ranges::count_if(channels_, is_stranger) >= std::ptrdiff_t{kMostStrangers})
      (*std::ranges::find_if(channels_, is_stranger))->drop("too many connections were waiting");
    channels_.push_back(std::make_shared<SocketChannel>(
        loop_, context_, std::exchange(next_, tcp::socket(*loop_)), next_peer_));
    channels_.back()->await_greeting(options_.greeting_seconds, options_.greet);
    accept();
  }

  const ListenOptions options_;
  const Loop loop_ = std::make_shared<asio::io_context>(1);
  TlsContext context_;
  tcp::acceptor acceptor_{*loop_};
  std::optional<PrivateSocket> private_;
  asio::steady_timer pause_{*loop_};
  tcp::socket next_{*loop_};
  tcp::endpoint next_peer_;
  std::vector<std::shared_ptr<SocketChannel>> channels_;
  std::string endpoint_;
  int port_ = 0;
  BackgroundWork work_{};
};

}  // namespace

std::shared_ptr<Channel> dial(const DialOptions& options) {
  const Loop loop = std::make_shared<asio::io_context>(1);
  const std::vector<tcp::endpoint> endpoints =
      resolve<DeviceError>(*loop, options.host, options.port);
  const bool local = std::ranges::all_of(endpoints, is_loopback);
  const bool tls = options.tls.value_or(!local);
  if (!tls && !local) {
    fail<DeviceError>("{} is not loopback, so plain text is refused; unset HEDDLE_REMOTE_TLS",
                      options.host);
  }
  const TlsContext context = tls ? client_tls(options.ca_file) : nullptr;
  std::error_code error;
  for (const tcp::endpoint& endpoint : endpoints) {
    tcp::socket socket(*loop);
    error = complete(
        *loop, options.timeout_seconds,
        [&](Done done) { socket.async_connect(endpoint, std::move(done)); },
        [&] { socket.close(); });
    if (error) continue;
    const auto channel =
        std::make_shared<SocketChannel>(loop, context, std::move(socket), endpoint);
    if (tls) verify_worker(*loop, *channel, options);
    channel->admit(options.timeout_seconds);
    channel->read();
    // Weakly, as the channel holds the loop, which may end with this still queued.
    run_loop(loop, [weak = std::weak_ptr(channel)] {
      if (const auto open = weak.lock()) open->drop("this process is exiting");
    });
    return channel;
  }
  fail<DeviceError>("cannot connect: {}; is `heddle worker` running there?", error.message());
}

std::unique_ptr<Listener> listen(ListenOptions options) {
  return std::make_unique<SocketListener>(std::move(options));
}

}  // namespace heddle::drivers::remote
