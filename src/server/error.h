// Failures, as OpenAI's API reports them.
#pragma once

#include <exception>
#include <functional>
#include <string>

#include <heddle/base/error.h>

namespace heddle::server {

class ApiError : public Error {
 public:
  /// `param` is the field at fault, and `code` a word for programs. Either may be empty.
  ApiError(int status, const std::string& message, std::string param = {}, std::string code = {})
      : Error(message), status_(status), param_(std::move(param)), code_(std::move(code)) {}

  /// A `ValueError` or an `UnsupportedError` is the client's fault, and any other the server's.
  static ApiError from(const std::exception& error);

  int status() const { return status_; }
  /// {"error": {"message", "type", "param", "code"}}
  std::string json() const;

 private:
  int status_;
  std::string param_;
  std::string code_;
};

/// Runs `work`, and blames the field `param` for any `ValueError` or `UnsupportedError`.
template <class Work>
auto blaming(const std::string& param, const Work& work) {
  try {
    return work();
  } catch (const ValueError& error) {
    throw ApiError(400, param + ": " + error.what(), param);
  } catch (const UnsupportedError& error) {
    throw ApiError(400, param + ": " + error.what(), param, "unsupported_value");
  }
}

/// Throws `ApiError` once a request's client has left or the server is ending. Slow work calls it
/// between its parts.
using RequireWanted = std::function<void()>;

}  // namespace heddle::server
