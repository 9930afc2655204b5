// The little HTTP that the hub needs.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <heddle/base.h>

namespace heddle::io {

/// The server could not be reached, broke off, or is failing for now.
class NetworkError : public IoError {
 public:
  using IoError::IoError;
};

struct HttpResponse {
  long status = 0;
  /// Names are in lower case.
  std::map<std::string, std::string> headers;
  /// Where a redirect leads, as an absolute URL.
  std::string redirect;

  /// Empty where the header is absent.
  std::string header(const std::string& name) const;
};

/// Keeps its connections open between requests. For one thread at a time.
class HttpClient {
 public:
  /// Takes a piece of a body, and the piece's position in the whole file.
  using Sink = std::function<void(std::int64_t position, std::string_view bytes)>;

  /// `token` goes only to the scheme, host and port of `home_url`.
  HttpClient(const std::string& home_url, std::string token);

  /// Follows redirects that stay on the home server. Throws `NetworkError`.
  HttpResponse head(const std::string& url);

  /// Asks for the bytes from `start` on (a server may send all instead), following redirects.
  /// Only the body of a success reaches `sink`. Throws `NetworkError`, or what `sink` throws.
  HttpResponse get(const std::string& url, std::int64_t start, const Sink& sink);

 private:
  HttpResponse follow(std::string url, std::int64_t start, const Sink* sink);
  HttpResponse send(const std::string& url, std::int64_t start, const Sink* sink);

  std::string home_origin_;
  std::string token_;
  std::shared_ptr<void> handle_;
};

/// Percent-encodes all but letters, digits, "-._~" and the characters of `kept`.
std::string escape_url(std::string_view text, std::string_view kept = "");

}  // namespace heddle::io
