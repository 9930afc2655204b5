#include "io/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <exception>

#include "base/fail.h"
#include "base/settings.h"
#include "base/text.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kDefaultTimeoutSeconds = 10;
// libcurl counts milliseconds in an int.
constexpr int kMaxTimeoutSeconds = INT_MAX / 1000;

/// "scheme://host:port". Throws for anything but an HTTP or HTTPS URL.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return std::string(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") {
    fail<IoError>("download: {} is not an http:// or https:// address", quote(url));
  }
  return scheme + "://" + part(CURLUPART_HOST) + ":" + part(CURLUPART_PORT);
}

struct Transfer {
  CURL* handle;
  std::int64_t start;
  const HttpClient::Sink* sink;
  HttpResponse response;
  std::int64_t received = 0;
  std::exception_ptr error;
};

std::size_t on_header(char* data, std::size_t, std::size_t size, void* context) {
  auto& headers = static_cast<Transfer*>(context)->response.headers;
  const std::string_view line(data, size);
  // A proxy's answer may come before the server's.
  if (line.starts_with("HTTP/")) headers.clear();
  const std::size_t colon = line.find(':');
  if (colon == line.npos) return size;
  const std::string name = lowered(line.substr(0, colon));
  std::string value(line.substr(colon + 1));
  value.erase(value.find_last_not_of(" \t\r\n") + 1);
  headers[name] = value.erase(0, value.find_first_not_of(" \t"));
  return size;
}

std::size_t on_body(char* data, std::size_t, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  long status = 0;
  curl_easy_getinfo(transfer.handle, CURLINFO_RESPONSE_CODE, &status);
  if (transfer.sink == nullptr || (status != 200 && status != 206)) return size;
  // An exception must not unwind through libcurl.
  try {
    (*transfer.sink)((status == 206 ? transfer.start : 0) + transfer.received, {data, size});
  } catch (...) {
    transfer.error = std::current_exception();
    return 0;
  }
  transfer.received += static_cast<std::int64_t>(size);
  return size;
}

void apply_settings(CURL* handle, const char* timeout_variable) {
  const long seconds = std::min(
      integer_setting(timeout_variable, kDefaultTimeoutSeconds, 1, INT_MAX), kMaxTimeoutSeconds);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, seconds);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, seconds);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto bundle = setting(name)) {
      curl_easy_setopt(handle, CURLOPT_CAINFO, bundle->c_str());
      break;
    }
  }
  if (const auto folder = setting("SSL_CERT_DIR")) {
    curl_easy_setopt(handle, CURLOPT_CAPATH, folder->c_str());
  }
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const std::string& home_url, std::string token)
    : home_origin_(origin_of(home_url)), token_(std::move(token)) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started == CURLE_OK) handle_.reset(curl_easy_init(), curl_easy_cleanup);
  if (!handle_) fail<IoError>("download: libcurl could not start");
}

HttpResponse HttpClient::head(const std::string& url) { return follow(url, 0, nullptr); }

HttpResponse HttpClient::get(const std::string& url, std::int64_t start, const Sink& sink) {
  return follow(url, start, &sink);
}

HttpResponse HttpClient::follow(std::string url, std::int64_t start, const Sink* sink) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    HttpResponse response = send(url, start, sink);
    if (response.redirect.empty()) return response;
    const std::string next_origin = origin_of(response.redirect);
    // An answer that already describes the linked file saves asking at the next address.
    if (sink == nullptr &&
        (next_origin != home_origin_ || (response.headers.contains("x-linked-size") &&
                                         response.headers.contains("x-linked-etag")))) {
      return response;
    }
    if (origin_of(url).starts_with("https:") && !next_origin.starts_with("https:")) {
      fail<IoError>("download: refusing a redirect from HTTPS to {}", next_origin);
    }
    url = response.redirect;
  }
  fail<IoError>("download: {} redirects more than {} times", home_origin_, kMaxRedirects);
}

HttpResponse HttpClient::send(const std::string& url, std::int64_t start, const Sink* sink) {
  const std::string origin = origin_of(url);
  // Sizes and hashes are those of the uncompressed file.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!token_.empty() && origin == home_origin_) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token_).c_str());
  }
  CURL* handle = handle_.get();
  Transfer transfer{handle, start, sink};
  curl_easy_reset(handle);
  apply_settings(handle, sink != nullptr ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT");
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_NOBODY, sink == nullptr ? 1L : 0L);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "heddle");
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  if (start > 0) curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", start).c_str());

  const CURLcode result = curl_easy_perform(handle);
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result != CURLE_OK) fail<NetworkError>("{}: {}", origin, curl_easy_strerror(result));
  HttpResponse& response = transfer.response;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
  if (response.status >= 500 || response.status == 429) {
    fail<NetworkError>("{}: HTTP {}", origin, response.status);
  }
  const char* redirect = nullptr;
  curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  return response;
}

std::string escape_url(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) || c == '-' || c == '.' ||
                       c == '_' || c == '~' || kept.find(c) != kept.npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace heddle::io
