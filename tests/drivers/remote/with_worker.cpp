// with_worker DEVICE PROGRAM [ARGUMENT...]
// Serves the device on a free loopback port, and runs the program with HEDDLE_DEVICE naming it.
#include <fmt/format.h>
#include <heddle/runtime/worker.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <random>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  std::random_device random;
  const std::string token =
      fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  const heddle::Worker worker({.token = token, .devices = {heddle::Device(argv[1])}});
  for (const char* name :
       {"HEDDLE_REMOTE_TOKEN_FILE", "HEDDLE_REMOTE_TLS", "HEDDLE_REMOTE_CA_FILE"})
    unsetenv(name);
  setenv("HEDDLE_REMOTE_TOKEN", token.c_str(), 1);
  setenv("HEDDLE_DEVICE", (worker.address() + '/' + argv[1]).c_str(), 1);
  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, argv[2], nullptr, nullptr, argv + 2, environ) != 0 ||
      waitpid(child, &status, 0) != child)
    return 2;
  // A suite that never reached the worker has shown nothing.
  const heddle::KernelStats stats = worker.devices()[0].kernel_stats();
  return status == 0 && stats.compiled + stats.from_disk > 0 ? 0 : 1;
}
