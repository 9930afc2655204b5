// The compute libraries on plain buffers, with no tensors.
#include <heddle/kernel.h>
#include <heddle/libs.h>

#include <iostream>

using namespace heddle;

namespace {

void show(const char* label, const Buffer<float>& buffer) {
  std::cout << label << ':';
  for (const float value : buffer.download()) std::cout << ' ' << value;
  std::cout << '\n';
}

// An associative operator of our own, and the number that it leaves alone.
const prim::Operator times([](const kernel::Value& a, const kernel::Value& b) { return a * b; }, 1);

// Its numbers depend on the draw and the position alone, so they are those of `rng::normal`.
const kernel::Kernel noise{"noise", [](kernel::In<std::int64_t> draw, kernel::Out<float> out) {
                             const auto i = kernel::global_index();
                             kernel::if_(i < out.size(),
                                         [&] { out[i] = rng::Philox(draw).normal(i); });
                           }};

}  // namespace

int main() {
  const Device device = Device::best();
  const Stream stream = device.stream();
  const auto x = device.upload(std::vector<float>{1, 2, 4, 7, 11});
  const View line(x, {5});

  // One sample of one channel, and one filter of two taps.
  const auto differences = device.allocate<float>(4);
  dnn::convolve(stream, View(differences, {1, 1, 4}), View(x, {1, 1, 5}),
                View(device.upload(std::vector<float>{-1, 1}), {1, 1, 2}));
  show("differences", differences);

  const auto y = device.allocate<float>(5);
  prim::inclusive_scan(stream, View(y, {5}), line, 0, times);
  show("running products", y);

  // Real numbers have a symmetric spectrum, so its first half says all.
  const auto parts = device.allocate<float>(6);
  fft::forward(stream, View(parts.reinterpret(DType::complex64), {3}), line);
  show("spectrum at 0", parts.slice(0, 1));

  // Two rows with one entry each, as CSR. Making the pattern checks it.
  const sparse::Pattern pattern(stream, {2, 5}, {}, View(device.upload(std::vector{0, 1, 2}), {3}),
                                View(device.upload(std::vector{4, 0}), {2}));
  const sparse::Matrix a{pattern, View(device.upload(std::vector<float>{2, -1}), {2})};
  sparse::spmv(stream, View(y, {2}), a, line);
  show("sparse", y.slice(0, 2));

  const rng::Draw draw = rng::Generator(device, 42).next(stream);
  rng::normal(stream, line, draw);
  noise.launch(stream, {.threads = y.size()}, draw, y);
  std::cout << "same draws: " << (x.download() == y.download() ? "yes" : "no") << '\n';
}
