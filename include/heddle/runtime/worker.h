// Serves this process's devices to others, which open them as "remote://HOST:PORT/DEVICE".
//
// A client that has the token runs any code it likes as this process. See docs/remote.md.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <heddle/runtime/device.h>

namespace heddle {

struct WorkerOptions {
  /// Where to listen. Any host but loopback needs a certificate.
  std::string host = "127.0.0.1";
  int port = 0;  ///< 0 takes a free one.

  /// The secret, or the file that holds it. With neither, it comes from `HEDDLE_REMOTE_TOKEN` or
  /// `HEDDLE_REMOTE_TOKEN_FILE`.
  std::string token;
  std::string token_file;

  /// PEM files of a certificate chain and its key. With them every connection must use TLS.
  std::string certificate_file;
  std::string key_file;

  std::vector<Device> devices;  ///< By default, all that `find_devices` gives.
  /// The device memory that one client may hold; by default, as much as the device has.
  std::optional<std::int64_t> client_memory_bytes;
  int max_clients = 16;
  /// A client that is silent for this long is dropped. An idle one still sends heartbeats.
  int timeout_seconds = 300;

  /// Gets a line when a client comes, leaves or is refused: on the worker's threads, one at a time.
  /// It must not throw.
  std::function<void(const std::string& line)> log;
};

struct WorkerStats {
  int clients = 0;
  std::int64_t memory_bytes = 0;  ///< The device memory that they hold.
};

/// Serves on threads of its own for as long as it lives.
class Worker {
 public:
  /// Listens on return. Throws `ValueError` for unfit options, such as no token, and `IoError` for
  /// an unreadable file or a port in use.
  explicit Worker(WorkerOptions options = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  /// Drops its clients, waits for their running kernels, and frees what they held.
  ~Worker();

  int port() const;
  /// Such as "remote://127.0.0.1:7000". Add a slash and a device's name to open that.
  std::string address() const;
  const std::vector<Device>& devices() const;
  WorkerStats stats() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace heddle
