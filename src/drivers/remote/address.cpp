#include "drivers/remote/address.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"

namespace heddle::drivers::remote {
namespace {

void require_in_address(bool condition, std::string_view problem) {
  if (condition) return;
  fail<DeviceError>(
      "remote: {}; write it as in remote://127.0.0.1:7000/cuda:0 or "
      "remote://[::1]:7000/cpu",
      problem);
}

bool is_plain_word(std::string_view text, std::string_view punctuation) {
  constexpr std::size_t kLongest = 255;
  return !text.empty() && text.size() <= kLongest && std::ranges::all_of(text, [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           punctuation.find(c) != std::string_view::npos;
  });
}

}  // namespace

Address Address::parse(std::string_view name) {
  constexpr std::string_view kScheme = "remote://";
  constexpr auto kAbsent = std::string_view::npos;
  require_in_address(name.starts_with(kScheme), "the name has no worker's address");
  name.remove_prefix(kScheme.size());
  require_in_address(name.find_first_of("@?#") == kAbsent,
                     "a name takes no user or query, and a token goes in HEDDLE_REMOTE_TOKEN_FILE");
  const std::size_t slash = name.find('/');
  require_in_address(slash != kAbsent && is_plain_word(name.substr(slash + 1), ":_"),
                     "the name must end in one device of the worker");
  Address address{.device = full_device_name(name.substr(slash + 1))};
  name = name.substr(0, slash);

  const std::size_t colon = name.rfind(':');
  const std::string_view port = colon == kAbsent ? "" : name.substr(colon + 1);
  const auto [stop, error] = std::from_chars(port.data(), port.data() + port.size(), address.port);
  require_in_address(error == std::errc() && stop == port.data() + port.size() &&
                         address.port > 0 && address.port <= 65535,
                     "the name needs a port from 1 to 65535");

  std::string_view host = name.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  require_in_address(is_plain_word(host, bracketed ? ":.%-_" : ".-_"),
                     "the host must be a name, an IPv4 address or an IPv6 address in brackets");
  address.host = host;
  return address;
}

std::string Address::name() const {
  const bool is_v6 = host.find(':') != std::string::npos;
  return fmt::format("remote://{}:{}/{}", is_v6 ? '[' + host + ']' : host, port, device);
}

std::string full_device_name(std::string_view name) {
  if (name == "cpu" || name == "cpu:0") return "cpu";
  return std::string(name) + (name.find(':') == std::string_view::npos ? ":0" : "");
}

}  // namespace heddle::drivers::remote
