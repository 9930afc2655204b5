// Lesson 7: let the device choose among several versions of your kernel.
#include <heddle/kernel.h>
#include <heddle/runtime/autotune.h>

#include <cstdio>

using namespace heddle;
using namespace heddle::kernel;

auto make_axpy(int block) {
  return Kernel{"axpy", {.block = block}, [](Val<float> a, In<float> x, InOut<float> y) {
                  for (auto i : range(global_index(), y.size(), global_size())) y[i] += a * x[i];
                }};
}

// y += a * x
void axpy(const Stream& stream, float a, const Buffer<float>& x, const Buffer<float>& y) {
  // The first candidate is the reference. Raise a revision when you change that candidate's code.
  static const autotune::Operation operation(
      "example_axpy", {{"block_256"}, {"block_64"}, {"four_each"}, {"forgetful"}});
  static const auto wide = make_axpy(256);
  static const auto narrow = make_axpy(64);

  const autotune::Call call{
      .operands = {{View(x, {x.size()})}, {View(y, {y.size()}), autotune::Use::update}}};
  operation.run(stream, call, [&](const autotune::Launch& launch) {
    // Take the operands from `launch`: while candidates are tried, `y` is a copy.
    const Buffer<float> from(launch.view(0).buffer());
    const Buffer<float> to(launch.view(1).buffer());
    const std::int64_t size = to.size();
    switch (launch.candidate) {
      case 0:
        return wide.launch(stream, {.threads = size}, a, from, to);
      case 1:
        return narrow.launch(stream, {.threads = size}, a, from, to);
      case 2:
        return wide.launch(stream, {.threads = (size + 3) / 4}, a, from, to);
      // The quickest of all, as it leaves half of the work out.
      default:
        return wide.launch(stream, {.threads = size / 2}, a, from, to.slice(0, size / 2));
    }
  });
}

int main() {
  const Device device = Device::best();
  const Buffer<float> x = device.upload(std::vector<float>(4096, 1));
  const Buffer<float> y = device.upload(std::vector<float>(4096, 1));

  // By default only stored decisions are used. HEDDLE_AUTOTUNE=explore does the same as this.
  autotune::set_mode(autotune::Mode::explore);
  autotune::set_policy({.budget_seconds = 120});
  axpy(device.stream(), 2, x, y);  // It tries them all, unless an earlier run has decided.
  std::printf("y = %g after one call, ", y.download().back());
  axpy(device.stream(), 2, x, y);
  std::printf("%g after two\n", y.download().back());

  for (const autotune::Report& report : autotune::reports()) {
    if (report.operation != "example_axpy" || !report.applies_to(device)) continue;
    // `report.text()` has every candidate's time, and the reason for the winner.
    const autotune::Trial& last = report.trials.back();
    std::printf("%s: %s\n", last.candidate.name.c_str(),
                std::string(to_string(last.verdict)).c_str());
  }
}
