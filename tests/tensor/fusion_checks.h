// Compares fused calls with the same calls run one at a time.
#pragma once

#include <cmath>
#include <cstdlib>
#include <functional>

#include "tensor/tensors.h"

namespace heddle::test {

using Results = std::vector<Tensor>;

inline Results unfused(const std::function<Results()>& work) {
  struct Setting {
    Setting() { setenv("HEDDLE_FUSION", "0", 1); }
    ~Setting() { unsetenv("HEDDLE_FUSION"); }
  } const setting;
  return work();
}

class FusionTest : public TensorTest {
 public:
  /// Multiples of 1/8 from -2 to 2, whose sums are exact in any order.
  static Tensor eighths(const Shape& shape, DType dtype = DType::f32) {
    static std::uint32_t state = 1;
    std::vector<float> values(element_count(shape));
    for (float& value : values) {
      state = state * 1664525 + 1013904223;
      value = static_cast<float>((state >> 16) % 33) / 8 - 2;
    }
    return from_host(values.data(), DType::f32, shape).to(dtype).to(device());
  }

  /// Gives the launches. An element may differ by `tolerance` times its result's largest.
  static std::int64_t launches_of(const std::function<Results()>& work, float tolerance = 1e-5F) {
    Results fused;
    const KernelStats spent = cost([&] { fused = work(); });
    const Results expected = unfused(work);
    for (std::size_t i = 0; i < fused.size(); ++i) {
      const std::vector<float> wanted = floats(expected[i]);
      float largest = 0;
      for (const float value : wanted) largest = std::max(largest, std::abs(value));
      const std::vector<float> found = floats(fused[i]);
      const auto is_near = [&](float a, float b) { return std::abs(a - b) <= tolerance * largest; };
      const auto [ours, theirs] = std::ranges::mismatch(found, wanted, is_near);
      if (ours == found.end()) continue;
      ADD_FAILURE() << "result " << i << " has " << *ours << " for " << *theirs << " at "
                    << ours - found.begin();
    }
    return spent.launches;
  }
};

}  // namespace heddle::test
