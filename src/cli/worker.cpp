#include <heddle/runtime/worker.h>
#include <unistd.h>

#include <csignal>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace heddle::cli {

void run_worker(const WorkerArguments& arguments) {
  WorkerOptions options{.token_file = arguments.token_file,
                        .certificate_file = arguments.certificate,
                        .key_file = arguments.key,
                        .log = [](const std::string& line) { report("heddle worker: " + line); }};
  options.host = arguments.host.value_or(options.host);
  options.port = arguments.port.value_or(options.port);
  options.max_clients = arguments.max_clients.value_or(options.max_clients);
  options.timeout_seconds = arguments.timeout.value_or(options.timeout_seconds);
  if (arguments.client_memory) {
    constexpr std::int64_t kMostMiB = std::int64_t{1} << 40;
    options.client_memory_bytes = std::min(*arguments.client_memory, kMostMiB) << 20;
  }
  for (const std::string& name : arguments.devices) options.devices.emplace_back(name);

  std::signal(SIGPIPE, SIG_IGN);  // Clients' work outlives whoever was reading the log.
  // The first process of a container gets no signal that it does not handle.
  if (getpid() == 1) {
    for (const int number : {SIGINT, SIGTERM})
      std::signal(number, [](int got) { _exit(128 + got); });
  }
  const Worker worker(std::move(options));
  for (const Device& device : worker.devices())
    print(fmt::format("{}/{}  {}\n", worker.address(), device.name(), device.description()));
  // A signal ends the process, even during a kernel that never ends, and the system frees the rest.
  while (true) pause();
}

}  // namespace heddle::cli
