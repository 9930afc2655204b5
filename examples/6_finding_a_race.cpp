// Lesson 6: the `check` device finds a race that a GPU would hide on most runs.
#include <heddle/kernel.h>

#include <cstdio>
#include <numeric>

using namespace heddle;
using namespace heddle::kernel;

constexpr int kThreads = 64;

auto make_reverse(bool with_barrier) {
  return Kernel{"reverse", {.block = kThreads}, [=](InOut<int> x) {
                  auto t = thread_index();
                  auto other = x[kThreads - 1 - t];
                  if (with_barrier) barrier();  // A native `if` decides what the kernel holds.
                  x[t] = other;
                }};
}

std::vector<int> reversed(bool with_barrier) {
  // Any program runs there unchanged with HEDDLE_DEVICE=check, if it asks for Device::best().
  const Device device("check");
  std::vector<int> numbers(kThreads);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Buffer<int> x = device.upload(numbers);
  make_reverse(with_barrier).launch(device.stream(), {.blocks = 1}, x);
  return x.download();
}

int main() {
  // Nothing orders one thread's write after the other's read. That is a race whichever comes first,
  // and the error gives both lines, both threads and the address.
  try {
    reversed(false);
  } catch (const KernelError& error) {
    std::printf("%s\n", error.what());
  }

  const std::vector<int> result = reversed(true);
  std::printf("with the barrier: %d %d %d\n", result[0], result[1], result[2]);
}
