// Lesson 4: 16-bit floats, vectors, and one body for several dtypes.
#include <heddle/kernel.h>

#include <cstdio>

using namespace heddle;
using namespace heddle::kernel;

// Each thread takes eight halves. The compiler sees that they start at a multiple of 16 bytes, so a
// GPU moves them in one access, and multiplies two at a time.
void scale(Val<Half> factor, InOut<Half> x) {
  auto first = global_index() * 8;
  if_(
      first + 8 <= x.size(), [&] { x.store(first, x.load<8>(first) * factor); },
      [&] {
        for (auto i : range(first, x.size())) x[i] *= factor;  // The few that are left over.
      });
}

// With `Dynamic`, `Value` and `Variable`, a dtype is an ordinary C++ value.
auto make_sum(DType working) {
  return Kernel{"sum", {.block = 1}, [=](In<Dynamic> x, Out<Dynamic> total) {
                  Variable sum = constant(working, 0);
                  for (auto i : range(x.size())) sum += cast(x[i], working);
                  total[0] = cast(sum, total.dtype());
                }};
}

int main() {
  const Device device = Device::best();

  std::vector<Half> numbers;
  numbers.reserve(11);
  for (int i = 1; i <= 11; ++i) numbers.emplace_back(static_cast<float>(i));
  const Buffer<Half> x = device.upload(numbers);
  Kernel{"scale", scale}.launch(device.stream(), {.threads = (x.size() + 7) / 8}, 0.5, x);
  std::printf("scaled:");
  for (const Half number : x.download()) std::printf(" %g", static_cast<float>(number));
  std::printf("\n");

  // Each operation rounds to its type, and 2048 + 1 is 2048 in f16. Store halves, but sum in f32.
  const Buffer<Half> ones = device.upload(std::vector<Half>(4096, Half(1.0f)));
  const Buffer<float> total = device.allocate<float>(1);
  for (const DType working : {DType::f16, DType::f32}) {
    make_sum(working).launch(device.stream(), {.blocks = 1}, ones, total);
    std::printf("summed in %s: %g\n", std::string(to_string(working)).c_str(), total.download()[0]);
  }
}
