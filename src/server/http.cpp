// cpp-httplib reads and writes the messages. Its own loop over sockets is not used: that has no
// limit on headers, cannot tell a handler that its client has left, and cuts streams when it stops.
#include "server/http.h"

#include <httplib.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <charconv>
#include <future>
#include <list>

#include "base/fail.h"
#include "base/text.h"
#include "server/connection.h"
#include "server/error.h"

namespace heddle::server {
namespace {

constexpr std::size_t kMaxHeadBytes = 64 << 10;
constexpr std::chrono::seconds kIdleTime{30};
constexpr std::chrono::seconds kHeadTime{20};
constexpr std::chrono::seconds kBodyTime{120};

/// It has what any version of the library asks of a stream, so none of it can say `override`.
// NOLINTBEGIN(modernize-use-override)
class ConnectionStream : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  ssize_t read(char* bytes, std::size_t most) {
    return static_cast<ssize_t>(connection_.read(bytes, most));
  }
  ssize_t write(const char* bytes, std::size_t count) {
    connection_.write({bytes, count});
    return static_cast<ssize_t>(count);
  }
  bool is_readable() const { return true; }
  bool is_writable() const { return !connection_.is_broken(); }
  bool wait_readable() const { return is_readable(); }
  bool wait_writable() const { return is_writable(); }
  void get_remote_ip_and_port(std::string&, int&) const {}
  void get_local_ip_and_port(std::string&, int&) const {}
  socket_t socket() const { return INVALID_SOCKET; }
  time_t duration() const { return 0; }

 private:
  Connection& connection_;
};
// NOLINTEND(modernize-use-override)

/// The request that this thread is serving, for the library's callbacks.
struct Exchange {
  Connection& connection;
  std::string path = {};
  /// Whether the request has been read to its end, so that another can follow it.
  bool is_consumed = false;
};
thread_local Exchange* exchange = nullptr;

/// Leaves the library nothing to match, slice, compress or split into parts.
void simplify(httplib::Request& request) {
  exchange->path = std::exchange(request.path, "/");
  exchange->is_consumed =
      !request.has_header("Transfer-Encoding") &&
      (!request.has_header("Content-Length") || request.get_header_value("Content-Length") == "0");
  request.ranges.clear();
  request.headers.erase("Accept-Encoding");
  request.headers.erase("Content-Type");
}

std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader,
                      std::size_t limit) {
  const auto too_large = [&] {
    return ApiError(413, fmt::format("the body is larger than the limit of {} bytes", limit), "",
                    "request_too_large");
  };
  const bool is_chunked = lowered(request.get_header_value("Transfer-Encoding")) == "chunked";
  if (!is_chunked) {
    const std::string text = request.get_header_value("Content-Length");
    std::size_t length = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), length);
    if (error == std::errc::result_out_of_range || length > limit) throw too_large();
    if (error != std::errc() || *end != '\0' || request.has_header("Transfer-Encoding") ||
        request.get_header_value_count("Content-Length") != 1)
      throw ApiError(411, "the request needs one valid Content-Length, or a chunked body");
  }
  // This bounds what the callback never sees: chunks' framing, and compressed input without output.
  exchange->connection.allow(2 * limit + kMaxHeadBytes, kBodyTime);
  std::string body;
  bool fits = true;
  const bool is_whole = reader([&](const char* bytes, std::size_t count) {
    fits = fits && count <= limit - body.size();
    if (fits) body.append(bytes, count);
    return fits;
  });
  if (!fits || exchange->connection.allowance_is_spent()) throw too_large();
  if (!is_whole) throw ApiError(400, "the body is unfinished, or its encoding cannot be read");
  // The library is lax about how chunks end, so nothing after them is trusted.
  exchange->is_consumed = !is_chunked;
  return body;
}

void fill(httplib::Response& out, HttpResponse response) {
  out.status = response.status;
  for (const auto& [name, value] : response.headers) out.set_header(name, value);
  if (!response.stream) return out.set_content(response.body, response.content_type);
  const auto provide = [stream = std::move(response.stream)](std::size_t, httplib::DataSink& sink) {
    stream([&](std::string_view bytes) {
      // An empty chunk would end the body.
      if (!bytes.empty()) sink.write(bytes.data(), bytes.size());
      return exchange->connection.flush();
    });
    sink.done();
    return true;
  };
  out.set_chunked_content_provider(response.content_type, provide);
}

void finish_head(const httplib::Request&, httplib::Response& response) {
  const auto replace = [&](const char* name, const std::string& value) {
    response.headers.erase(name);
    response.set_header(name, value);
  };
  if (response.status >= 400 && response.body.empty()) {
    exchange->is_consumed = false;
    response.body = ApiError(response.status, "the request's head is malformed or too long").json();
    replace("Content-Type", "application/json");
    replace("Content-Length", std::to_string(response.body.size()));
  }
  response.headers.erase("Keep-Alive");
  if (!exchange->is_consumed) replace("Connection", "close");
}

void turn_away(int socket) {
  const std::string body = ApiError(503, "the server has too many connections").json();
  const std::string response = fmt::format(
      "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n"
      "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
      body.size(), body);
  send(socket, response.data(), response.size(), MSG_NOSIGNAL);
  close(socket);
}

}  // namespace

/// Opens the library's reader of one request, whose arguments differ between versions.
struct Protocol : httplib::Server {
  template <class Self>
  static bool exchange_messages(Self& self, httplib::Stream& stream, bool& closes) {
    if constexpr (requires { self.process_request(stream, false, closes, simplify); }) {
      return self.process_request(stream, false, closes, simplify);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, closes, simplify);
    }
  }

  using httplib::Server::process_request;
  using httplib::Server::svr_sock_;
};

class HttpServer::Listener {
 public:
  Listener(const HttpOptions& options, Handler handler)
      : options_(options), handler_(std::move(handler)) {
    route();
    listen();
    acceptor_ = std::thread([this] { accept_all(); });
  }

  ~Listener() {
    eventfd_write(stop_signal_, 1);
    acceptor_.join();
    close(stop_signal_);
  }

  int port() const { return options_.port; }

 private:
  void route() {
    using httplib::ContentReader, httplib::Request, httplib::Response;
    const auto answer = [this](const Request& request, Response& response,
                               const ContentReader* reader) {
      Connection& connection = exchange->connection;
      fill(response,
           handler_(
               {request.method == "HEAD" ? "GET" : request.method, exchange->path,
                request.get_header_value("Authorization"),
                [&] { return reader ? read_body(request, *reader, options_.max_body_bytes) : ""; },
                [&connection] { return connection.client_left(); }}));
    };
    protocol_.set_pre_routing_handler([answer](const Request& request, Response& response) {
      if (request.method == "POST") return Protocol::HandlerResponse::Unhandled;
      answer(request, response, nullptr);
      return Protocol::HandlerResponse::Handled;
    });
    protocol_.Post("/", [answer](const Request& request, Response& response,
                                 const ContentReader& body) { answer(request, response, &body); });
    protocol_.set_post_routing_handler(finish_head);
  }

  void listen() {
    // The library's default would let a second server share the port.
    protocol_.set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    errno = 0;
    const int port = options_.port == 0 ? protocol_.bind_to_any_port(options_.host)
                     : protocol_.bind_to_port(options_.host, options_.port) ? options_.port
                                                                            : -1;
    if (port < 0) {
      fail<IoError>("serve: cannot listen on {} at port {}: {}", options_.host, options_.port,
                    errno != 0 ? std::strerror(errno) : "there is no such address");
    }
    options_.port = port;
    const int socket = protocol_.svr_sock_;
    ::listen(socket, SOMAXCONN);  // The library's backlog of 5 would drop most of a burst.
    fcntl(socket, F_SETFL, O_NONBLOCK);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    stop_signal_ = eventfd(0, EFD_CLOEXEC);
    if (stop_signal_ < 0) fail<IoError>("serve: cannot listen: {}", std::strerror(errno));
  }

  void accept_all() {
    std::list<std::future<void>> connections;
    std::array<pollfd, 2> watched{{{protocol_.svr_sock_, POLLIN, 0}, {stop_signal_, POLLIN, 0}}};
    while (poll(watched.data(), watched.size(), -1) < 0 || watched[1].revents == 0) {
      const int socket = accept4(watched[0].fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (socket < 0) {
        // Without a free descriptor, the socket stays ready and the loop would spin.
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        continue;
      }
      connections.remove_if([](const std::future<void>& connection) {
        return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      if (connections.size() >= options_.max_connections) {
        turn_away(socket);
        continue;
      }
      try {
        connections.push_back(std::async(std::launch::async, [this, socket] { serve(socket); }));
      } catch (const std::system_error&) {
        turn_away(socket);
      }
    }
    close(watched[0].fd);
  }

  void serve(int socket) {
    Connection connection(socket, stop_signal_);
    ConnectionStream stream(connection);
    for (bool closes = false; !closes;) {
      connection.allow(0, kIdleTime);
      if (!connection.await_input()) return;
      connection.allow(kMaxHeadBytes, kHeadTime);
      Exchange current{connection};
      exchange = &current;
      const bool is_answered = Protocol::exchange_messages(protocol_, stream, closes);
      exchange = nullptr;
      closes = !connection.flush() || !is_answered || !current.is_consumed || closes;
    }
    connection.linger();
  }

  HttpOptions options_;
  Handler handler_;
  Protocol protocol_;
  int stop_signal_ = -1;
  std::thread acceptor_;
};

HttpServer::HttpServer(const HttpOptions& options, Handler handler)
    : listener_(std::make_unique<Listener>(options, std::move(handler))) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->port(); }

}  // namespace heddle::server
