// A GPU is fast enough to try every f32 against its own f64, which the other tests hold to the C
// library.
#include "kernel/common.h"
#include "kernel/functions/accuracy.h"

namespace heddle::test {
namespace {

using namespace kernel;
using Sweep = OnEachDevice;

/// In units of the last place of an f32 as large as `exact`.
Val<float> error_of(const Val<double>& got, const Val<double>& exact) {
  const auto finite = [](const Val<double>& x) { return clamp(x, -0x1p128, 0x1p128); };
  const auto binade = bitcast<double>(bitcast<std::int64_t>(exact) & 0x7ffLL << 52);
  const auto units = abs(finite(got) - finite(exact)) / clamp(binade, 0x1p-126, 0x1p127) * 0x1p23;
  const auto not_a_number = select(isnan(got) == isnan(exact), 0.0f, INFINITY);
  return select(isnan(got) | isnan(exact), not_a_number, cast<float>(units));
}

/// Over every `step`-th f32, with a scramble of its bits as the second operand.
float largest_error(const Device& device, const Function& function, std::int64_t step) {
  const Kernel sweep{"sweep", [&](Val<std::int64_t> stride, InOut<float> largest) {
                       Var<float> own;
                       for (auto i : range(global_index() * stride, std::int64_t{1} << 32,
                                           global_size() * stride)) {
                         const auto x = bitcast<float>(cast<unsigned>(i));
                         const auto y = bitcast<float>(cast<unsigned>(i) * 2654435761U);
                         const Val<float> got(function.traced(x, y));
                         const Val<double> exact(function.traced(cast<double>(x), cast<double>(y)));
                         own = max(own, error_of(cast<double>(got), exact));
                       }
                       largest.atomic_max(0, own);
                     }};
  const auto largest = zeros<float>(device, 1);
  sweep.launch(device.stream(), {.blocks = 8 * device.target().processors}, step, largest);
  return largest.download()[0];
}

TEST_P(Sweep, EveryF32IsWithinItsBound) {
  const std::string& backend = device().target().backend;
  if (backend != "cuda" && backend != "check") GTEST_SKIP() << "compiling would take long";
  for (const auto& functions : {primitive_functions(), composed_functions()}) {
    for (const Function& function : functions) {
      if (function.f32_ulps == 0) continue;
      const float error = largest_error(device(), function, backend == "cuda" ? 1 : 1000003);
      EXPECT_GT(error, 0.4) << function.name;
      EXPECT_LE(error, bound(function, DType::f32, device())) << function.name;
    }
  }
}

HEDDLE_ON_EACH_DEVICE(Sweep);

}  // namespace
}  // namespace heddle::test
