// Lesson 1: a kernel, a launch, and what is compiled when.
#include <heddle/kernel.h>

#include <cstdio>
#include <numeric>

using namespace heddle;
using namespace heddle::kernel;

// This runs once, on the host, to record what each thread is to do. `In` and `Out` are buffers that
// know their sizes.
void add(In<float> a, In<float> b, Out<float> sum) {
  auto i = global_index();
  // A launch is whole blocks, so some threads have no element. A native `if` would not compile
  // here: `i` has no value until the kernel runs.
  return_if(i >= sum.size());
  sum[i] = a[i] + b[i];
}

// Give a device's name, such as `check` or `webgpu`, or nothing for the best one.
int main(int count, char** arguments) try {
  constexpr int kGuards = 64;
  constexpr float kGuard = -1;
  const Device device = count > 1 ? Device(arguments[1]) : Device::best();
  const Kernel kernel{"add", {.block = 64}, add};

  // Lengths on both sides of a block's edge.
  for (const int length : {1, 63, 64, 65, 257}) {
    std::vector<float> numbers(length);
    std::iota(numbers.begin(), numbers.end(), 0.0f);
    const Buffer<float> x = device.upload(numbers);

    // The kernel gets only the start of this buffer. What follows shows any write past the end.
    const Buffer<float> padded = device.upload(std::vector<float>(length + kGuards, kGuard));
    kernel.launch(device.stream(), {.threads = length}, x, x, padded.slice(0, length));

    const std::vector<float> result = padded.download();  // Waits for the kernel.
    int wrong = 0;
    int touched = 0;
    for (int i = 0; i < length; ++i) wrong += result[i] != 2 * numbers[i] ? 1 : 0;
    for (int i = length; i < length + kGuards; ++i) touched += result[i] != kGuard ? 1 : 0;
    std::printf("length %d: %d wrong, %d guards touched\n", length, wrong, touched);
  }

  // A length is an argument, so one kernel served them all. The first run of this program compiles
  // it, and later runs find it on disk.
  const KernelStats stats = device.kernel_stats();
  std::printf("%d launches, %d kernel built\n", static_cast<int>(stats.launches),
              static_cast<int>(stats.compiled + stats.from_disk));
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
