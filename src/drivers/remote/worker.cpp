// Admits clients, and gives each a thread for its session.
#include <heddle/runtime/worker.h>

#include <algorithm>
#include <chrono>
#include <list>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "drivers/remote/address.h"
#include "drivers/remote/protocol.h"
#include "drivers/remote/session.h"
#include "drivers/remote/token.h"

namespace heddle {
namespace remote = drivers::remote;

class Worker::State {
 public:
  explicit State(WorkerOptions given) : options(std::move(given)) {
    if (options.host.starts_with('[') && options.host.ends_with(']'))  // As in a device's name.
      options.host = options.host.substr(1, options.host.size() - 2);
    check_options();
    options.token = options.token.empty() ? remote::find_token(options.token_file)
                                          : remote::checked_token(options.token, "the token");
    if (options.devices.empty()) {
      for (const BackendReport& report : find_devices())
        options.devices.insert(options.devices.end(), report.devices.begin(), report.devices.end());
    }
    listener = remote::listen(
        {.host = options.host,
         .port = options.port,
         .certificate_file = options.certificate_file,
         .key_file = options.key_file,
         .greeting_seconds = std::min(options.timeout_seconds, remote::kGreetingSeconds),
         .greet = [this](const auto& channel, std::string_view frame) { greet(channel, frame); }});
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    listener.reset();
    for (Client& client : clients_) client.thread.join();
  }

  WorkerStats stats() const {
    WorkerStats stats;
    const std::lock_guard lock(mutex_);
    for (const Client& client : clients_) {
      stats.clients += client.ended ? 0 : 1;
      stats.memory_bytes += client.memory_bytes;
    }
    return stats;
  }

  WorkerOptions options;
  std::unique_ptr<remote::Listener> listener;

 private:
  struct Client {
    std::atomic<std::int64_t> memory_bytes = 0;
    std::atomic<bool> ended = false;
    std::thread thread;
  };

  void check_options() const {
    HEDDLE_REQUIRE(!options.host.empty(),
                   "the host is empty; use 127.0.0.1 for this machine alone");
    HEDDLE_REQUIRE(options.port >= 0 && options.port <= 65535, "the port {} is not from 0 to 65535",
                   options.port);
    HEDDLE_REQUIRE(options.token.empty() || options.token_file.empty(),
                   "give a token or a token's file, not both");
    HEDDLE_REQUIRE(options.certificate_file.empty() == options.key_file.empty(),
                   "TLS needs both a certificate and its key");
    HEDDLE_REQUIRE(options.client_memory_bytes.value_or(1) > 0,
                   "a client's memory must be more than 0 bytes");
    HEDDLE_REQUIRE(options.max_clients > 0, "it must take at least one client");
    HEDDLE_REQUIRE(
        options.timeout_seconds > 0 && options.timeout_seconds <= remote::kLongestTimeout,
        "a time-out of {} s is not from 1 to {}", options.timeout_seconds, remote::kLongestTimeout);
    for (const Device& device : options.devices) {
      HEDDLE_REQUIRE(device.target().backend != "remote",
                     "{} is another worker's device; let clients name it there", device.name());
    }
  }

  void log(const remote::Channel& channel, const std::string& event) {
    if (!options.log) return;
    const std::lock_guard lock(log_mutex_);
    options.log(channel.peer() + ' ' + event);
  }

  /// Anyone can be refused, and so must not be able to fill the log.
  void log_refusal(const remote::Channel& channel, const std::string& reason) {
    constexpr int kMostInAMinute = 20;
    if (const auto now = std::chrono::steady_clock::now(); now >= minute_end_) {
      minute_end_ = now + std::chrono::minutes(1);
      refusals_logged_ = 0;
    }
    if (refusals_logged_ == kMostInAMinute) return;
    const bool last = ++refusals_logged_ == kMostInAMinute;
    log(channel, "was refused: " + reason + (last ? "; no more are logged this minute" : ""));
  }

  /// Only from the list: a name from the network opens nothing.
  Device find_device(const std::string& name) const {
    std::vector<std::string> names;
    for (const Device& device : options.devices) {
      if (remote::full_device_name(device.name()) == name) return device;
      names.push_back(device.name());
    }
    fail("it serves no such device, only {}", fmt::join(names, ", "));
  }

  void greet(const std::shared_ptr<remote::Channel>& channel, std::string_view frame) {
    try {
      const remote::Greeting greeting = remote::Greeting::decode(frame);
      HEDDLE_REQUIRE(remote::same_token(greeting.token, options.token), "the token is wrong");
      const Device device = find_device(greeting.device);
      HEDDLE_REQUIRE(stats().clients < options.max_clients, "it has its limit of {} clients",
                     options.max_clients);
      channel->admit(options.timeout_seconds);
      channel->keep_alive(greeting.timeout_seconds);
      start_session(channel, device);
    } catch (const std::exception& error) {
      log_refusal(*channel, error.what());
      remote::refuse(*channel, error.what());
    }
  }

  void start_session(const std::shared_ptr<remote::Channel>& channel, const Device& device) {
    const std::lock_guard lock(mutex_);
    std::list<Client> added(1);  // On the list only once it has a thread.
    added.front().thread = std::thread([this, channel, device, &client = added.front()] {
      log(*channel, "opened " + device.name());
      const std::string reason =
          remote::serve(*channel, {device, options.client_memory_bytes, options.timeout_seconds},
                        client.memory_bytes);
      log(*channel, "left: " + reason);
      client.ended = true;
    });
    clients_.splice(clients_.end(), added);
    clients_.remove_if([](Client& client) {
      if (!client.ended) return false;
      client.thread.join();
      return true;
    });
  }

  mutable std::mutex mutex_;
  std::list<Client> clients_;
  std::mutex log_mutex_;
  // The listener's thread alone uses these.
  std::chrono::steady_clock::time_point minute_end_;
  int refusals_logged_ = 0;
};

Worker::Worker(WorkerOptions options) {
  try {
    state_ = std::make_unique<State>(std::move(options));
  } catch (const ValueError& error) {
    fail("worker: {}", error.what());
  } catch (const IoError& error) {
    fail<IoError>("worker: {}", error.what());
  }
}

Worker::~Worker() = default;

int Worker::port() const { return state_->listener->port(); }
std::string Worker::address() const { return "remote://" + state_->listener->endpoint(); }
const std::vector<Device>& Worker::devices() const { return state_->options.devices; }
WorkerStats Worker::stats() const { return state_->stats(); }

}  // namespace heddle
