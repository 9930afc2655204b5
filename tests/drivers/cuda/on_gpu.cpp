// Runs the command in its arguments if there is a CUDA GPU, and else has ctest skip it.
#include <unistd.h>

#include <heddle/runtime.h>

#include <cstdio>

int main(int /*count*/, char** arguments) {
  try {
    std::puts(heddle::Device("cuda").description().c_str());
  } catch (const heddle::DeviceError& error) {
    std::puts(error.what());
    return HEDDLE_SKIPPED;
  }
  std::fflush(stdout);
  execv(arguments[1], arguments + 1);
  std::perror(arguments[1]);
  return 1;
}
