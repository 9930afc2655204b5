#pragma once

#include <string>
#include <string_view>

namespace heddle::drivers::remote {

/// The parts of "remote://HOST:PORT/DEVICE", where an IPv6 host stands in brackets.
struct Address {
  /// Throws `DeviceError`. It does not repeat the name, in which a user may have put a token.
  static Address parse(std::string_view name);
  /// One spelling for each device, so that "cuda" and "cuda:0" are the same.
  std::string name() const;

  std::string host;
  int port = 0;
  std::string device;
};

/// A local device's name as `Device::name` gives it: "cuda:0" for "cuda", and "cpu" for "cpu:0".
std::string full_device_name(std::string_view name);

}  // namespace heddle::drivers::remote
