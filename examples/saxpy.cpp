// y = a * x + y on the best device present.
#include <heddle/kernel.h>

#include <cstdio>

using namespace heddle;
using namespace heddle::kernel;

Kernel saxpy{"saxpy", [](Val<float> a, In<float> x, InOut<float> y) {
               auto i = global_index();
               if_(i < y.size(), [&] { y[i] = a * x[i] + y[i]; });
             }};

int main() {
  Device device = Device::best();  // or Device("cuda:0"), Device("cpu")
  Buffer<float> x = device.upload(std::vector<float>{1, 2, 3});
  Buffer<float> y = device.upload(std::vector<float>{4, 5, 6});
  saxpy.launch(device.stream(), {.threads = y.size()}, 2.0f, x, y);
  std::vector<float> result = y.download();  // 6, 9, 12
  std::printf("%g, %g, %g\n", result[0], result[1], result[2]);
}
