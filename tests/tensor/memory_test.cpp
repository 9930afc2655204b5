// Tensors under the memory guard, whose hooks run in the middle of a queue's flush.
#include <future>

#include "tensor/tensors.h"

namespace heddle {
namespace {

using test::fails_with;
using test::floats;
using testing::Each;

class Pressure : public test::TensorTest {
 protected:
  static constexpr std::int64_t kCount = 1 << 14;

  ~Pressure() override {
    guard.remove_listener("test");
    guard.set_policy(OutOfMemoryPolicy::fail());
    guard.set_budget(std::nullopt);
    guard.remove_hook("test");
  }

  static Tensor filled(double value) {
    Tensor result = full({kCount}, value, on());
    device().synchronize();
    return result;
  }

  /// Leaves room for small tensors, and none for one of `kCount` elements.
  void squeeze(const std::function<void()>& hook) const {
    device().empty_cache();
    guard.set_budget(device().memory_stats().used_bytes + kCount);
    guard.set_policy(OutOfMemoryPolicy::run_hooks());
    guard.add_hook({"test", [hook](std::int64_t) { hook(); }});
  }

  const MemoryGuard guard = device().memory_guard();
};

TEST_P(Pressure, AHookMayComputeWithTensorsAndFreeThem) {
  const Tensor x = filled(1);
  Tensor cache = filled(2);
  std::vector<float> saved;
  squeeze([&] {
    saved = floats(cache.narrow(0, 0, 4).mul_(3) + x.narrow(0, 0, 4));
    cache = {};
  });
  EXPECT_THAT(floats(x + 1), Each(2));
  EXPECT_THAT(saved, testing::ElementsAre(7, 7, 7, 7));
}

TEST_P(Pressure, AHookNeverSeesOrDisturbsTheCallsThatItInterrupted) {
  const Tensor x = filled(1);
  const Tensor weights = zeros({4}, on());
  Tensor cache = filled(2);
  squeeze([&] {
    EXPECT_THAT([&] { floats(weights); }, fails_with<ValueError>("cannot read this tensor"));
    EXPECT_THAT([&] { weights + 1; }, fails_with<ValueError>("cannot read this tensor"));
    EXPECT_THAT([&] { x.zero_(); }, fails_with<ValueError>("cannot change this tensor"));
    cache = {};
  });
  const Tensor y = x + 1;
  weights.add_(y.narrow(0, 0, 4));
  EXPECT_THAT(floats(weights), Each(2));
  EXPECT_THAT(floats(x), Each(1));
  EXPECT_FALSE(cache.defined());
}

TEST_P(Pressure, RunningOutLosesOnlyTheResult) {
  const Tensor x = filled(1);
  squeeze([] {});
  const Tensor y = x + 1;
  EXPECT_THROW(device().synchronize(), OutOfMemoryError);
  EXPECT_THAT([&] { floats(y); }, fails_with("out of memory"));
  EXPECT_THAT(floats(x.add_(2)), Each(3));
}

TEST_P(Pressure, AListenerRunsOutsideTheQueuesLock) {
  const Tensor x = filled(1);
  device().empty_cache();
  guard.set_budget(device().memory_stats().used_bytes + 4 * kCount);
  Tensor y;
  std::vector<float> seen;
  guard.add_listener("test", [&](MemoryPressure, MemoryPressure now) {
    if (now == MemoryPressure::critical)
      seen = std::async(std::launch::async, [&] { return floats(y); }).get();
  });
  y = x + 1;
  device().synchronize();
  EXPECT_EQ(seen, std::vector<float>(kCount, 2));
}
HEDDLE_ON_EACH_DEVICE(Pressure);

}  // namespace
}  // namespace heddle
