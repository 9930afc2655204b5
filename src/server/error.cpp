#include "server/error.h"

#include "server/fields.h"

namespace heddle::server {

ApiError ApiError::from(const std::exception& error) {
  if (const auto* known = dynamic_cast<const ApiError*>(&error)) return *known;
  const bool is_clients = dynamic_cast<const ValueError*>(&error) != nullptr ||
                          dynamic_cast<const UnsupportedError*>(&error) != nullptr;
  return {is_clients ? 400 : 500, error.what()};
}

std::string ApiError::json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = status_ == 429 ? "rate_limit_error" : "invalid_request_error";
  return dump({{"error",
                {{"message", what()},
                 {"type", status_ >= 500 ? "server_error" : type},
                 {"param", or_null(param_)},
                 {"code", or_null(code_)}}}});
}

}  // namespace heddle::server
