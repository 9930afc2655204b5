// A sum by a device loop, shared memory and an atomic addition.
#include <heddle/kernel.h>

#include <cstdio>

using namespace heddle;
using namespace heddle::kernel;

// A captured host value specialises the kernel. `width` is a power of two; `total` starts at zero.
auto make_sum(int width) {
  return Kernel{"sum", {.block = width}, [=](In<float> x, InOut<float> total) {
                  Shared<float> partial(width);
                  auto t = thread_index();
                  Var<float> acc = 0.0f;
                  for (auto i : range(global_index(), x.size(), global_size()))
                    acc += x[i];  // a device loop
                  partial[t] = acc;
                  for (int step = width / 2; step > 0; step /= 2) {  // unrolled by C++
                    barrier();
                    if_(t < step, [&] { partial[t] += partial[t + step]; });
                  }
                  if_(t == 0, [&] { total.atomic_add(0, partial[0]); });
                }};
}

int main() {
  Device device = Device::best();
  Buffer<float> x = device.upload(std::vector<float>(100'000, 0.5f));
  Buffer<float> total = device.upload(std::vector<float>{0});
  make_sum(128).launch(device.stream(), {.blocks = 64}, x, total);
  std::printf("%g\n", total.download()[0]);  // 50000
}
