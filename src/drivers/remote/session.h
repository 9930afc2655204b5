// The worker's end of the protocol, for one admitted client.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include <heddle/runtime/device.h>

#include "drivers/remote/transport.h"

namespace heddle::drivers::remote {

struct SessionOptions {
  Device device;
  std::optional<std::int64_t> most_memory_bytes;
  int timeout_seconds;
};

/// Welcomes the client, and runs its requests in order until the channel closes or one is invalid.
/// Then it waits for the client's work, frees all that it held, and returns the reason for the end.
/// `memory_bytes` follows the client's device memory.
std::string serve(Channel& channel, const SessionOptions& options,
                  std::atomic<std::int64_t>& memory_bytes);

/// Tells the client why, and closes the channel.
void refuse(Channel& channel, const std::string& reason);

}  // namespace heddle::drivers::remote
