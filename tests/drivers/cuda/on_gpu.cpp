// Runs the command in its arguments if there is a CUDA GPU and such a program, and else has ctest
// skip it.
#include <unistd.h>

#include <heddle/runtime.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

int main(int /*count*/, char** arguments) {
  try {
    std::puts(heddle::Device("cuda").description().c_str());
  } catch (const heddle::DeviceError& error) {
    std::puts(error.what());
    return HEDDLE_SKIPPED;
  } catch (const heddle::Error& error) {
    std::puts(error.what());
    return 1;
  }
  std::fflush(stdout);
  execvp(arguments[1], arguments + 1);
  const bool optional = errno == ENOENT && std::strchr(arguments[1], '/') == nullptr;
  std::perror(arguments[1]);
  return optional ? HEDDLE_SKIPPED : 1;
}
