// HTTP/1.1, with a thread for each connection.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace heddle::server {

/// Its functions may be called until its response has been sent.
struct HttpRequest {
  /// "GET" for HEAD too.
  std::string method;
  std::string path;
  std::string authorization;
  /// A POST's body, decompressed. Throws `ApiError`. Only the handler itself may call it.
  std::function<std::string()> read_body;
  std::function<bool()> client_left;
};

struct HttpResponse {
  /// Sends at once, and gives false if the client has left.
  using Send = std::function<bool(std::string_view)>;

  int status = 200;
  std::string body = {};
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers = {};
  /// Makes the body piece by piece, in place of `body`.
  std::function<void(const Send&)> stream = {};
};

struct HttpOptions {
  std::string host;
  /// 0 takes any that is free.
  int port = 0;
  std::size_t max_body_bytes = 0;
  std::size_t max_connections = 0;
};

/// A request that is not HTTP gets an `ApiError`'s object, and never reaches the handler.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  /// Listens at once. Throws `IoError`.
  HttpServer(const HttpOptions& options, Handler handler);
  /// Closes idle connections, and waits for the handlers that are running.
  ~HttpServer();

  int port() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace heddle::server
