#include "tensor/operators/generator.h"

#include <array>
#include <list>
#include <mutex>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "tensor/autograd/frame.h"

namespace heddle {
namespace tensors {
namespace {

class Generators {
 public:
  static Generators& instance() {
    static auto& generators = *new Generators;
    return generators;
  }

  void restart(std::uint64_t seed) {
    const runtime::QuietListeners quiet;
    const std::scoped_lock lock(mutex_);
    seed_ = seed;
    const std::array<std::uint64_t, 2> start{seed, 0};
    for (const Tensor& state : states_) state.copy_from_host(start.data());
  }

  /// Shows the device's state, and then moves it on.
  void advance(const Device& device, const std::function<void(const Tensor& state)>& use) {
    const runtime::QuietListeners quiet;
    const std::scoped_lock lock(mutex_);
    const Tensor& state = state_on(device);
    use(state);
    state[1].add_(1);
  }

 private:
  const Tensor& state_on(const Device& device) {
    for (const Tensor& state : states_) {
      if (state.device() == device) return state;
    }
    // The device's own stream may be in a capture, whose replays would all restart the count.
    const Stream side(device);
    const std::array<std::uint64_t, 2> start{seed_, 0};
    const AnyBuffer buffer = side.allocate(DType::i64, start.size());
    side.write(buffer, start.data());
    side.synchronize();
    return states_.emplace_back(wrap({buffer, {buffer.size()}}));
  }

  std::recursive_mutex mutex_;  // A memory hook may draw numbers too.
  std::uint64_t seed_ = 0;
  std::list<Tensor> states_;
};

}  // namespace

void with_random_state(const Device& device,
                       const std::function<void(const Tensor& seed, const Tensor& call)>& draw) {
  const auto draw_from = [&](const Tensor& state) { draw(state[0], state[1]); };
  Frame* frame = modes().frame;
  if (frame == nullptr) return Generators::instance().advance(device, draw_from);
  draw_from(frame->random_state([&] {
    Tensor copy;
    Generators::instance().advance(device, [&](const Tensor& state) { copy = state.clone(); });
    return copy;
  }));
}

}  // namespace tensors

void manual_seed(std::uint64_t seed) {
  HEDDLE_REQUIRE(!runtime::is_capturing_any(),
                 "manual_seed: not possible during a graph capture; call it before a replay");
  tensors::Generators::instance().restart(seed);
}

}  // namespace heddle
