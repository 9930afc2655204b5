// Random tensors. Philox's key is the seed, and its counter is the element's position and the
// number of earlier calls.
#include <array>
#include <cmath>
#include <list>
#include <mutex>
#include <numbers>

#include "base/fail.h"
#include "libs/rng/philox.h"
#include "runtime/callbacks.h"
#include "tensor/operators/options.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

using X = const kernel::Value&;

/// A multiple of 2^-kBits in [0, 1), which a float with that precision holds exactly.
template <int kBits>
kernel::Value uniform(X high, X low) {
  if constexpr (kBits < 32) {
    return cast(high >> (32 - kBits), DType::f32) * std::ldexp(1.0, -kBits);
  } else {
    const kernel::Value both = (cast(high, DType::u64) << 32) | cast(low, DType::u64);
    return cast(both >> (64 - kBits), DType::f64) * std::ldexp(1.0, -kBits);
  }
}

template <int kBits>
constexpr Pointwise kRand{"rand", Typing::generating, [](X position, X seed, X call) {
                            const std::array words = rng::philox_words(seed, position, call);
                            return uniform<kBits>(words[0], words[1]);
                          }};

// The Box-Muller transform.
template <int kBits>
constexpr Pointwise kRandn{
    "randn", Typing::generating, [](X position, X seed, X call) {
      const std::array words = rng::philox_words(seed, position, call);
      const kernel::Value radius = sqrt(-2 * log(1 - uniform<kBits>(words[0], words[1])));
      return radius * cos(2 * std::numbers::pi * uniform<kBits>(words[2], words[3]));
    }};

/// The seed and the count of calls live on each device, so each replay of a graph draws anew.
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

  void fill(const Tensor& out, const Pointwise& op) {
    const runtime::QuietListeners quiet;
    const std::scoped_lock lock(mutex_);
    const Tensor& state = state_on(out.device());
    apply_into(out, op, {state[0], state[1]});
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

Tensor draw(const Pointwise& op, const Shape& shape, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  HEDDLE_REQUIRE(is_floating(dtype), "{}: the dtype is {}, and must be a floating one", op.name,
                 dtype);
  require_arithmetic(op.name, dtype);
  Tensor out = make_result(queue_for(options), dtype, shape);
  Generators::instance().fill(out, op);
  return out;
}

}  // namespace

Tensor rand(const Shape& shape, const TensorOptions& options) {
  // More bits than the dtype has could round up to 1.
  switch (options.dtype.value_or(DType::f32)) {
    case DType::bf16:
      return draw(kRand<8>, shape, options);
    case DType::f16:
      return draw(kRand<11>, shape, options);
    case DType::f64:
      return draw(kRand<53>, shape, options);
    default:
      return draw(kRand<24>, shape, options);
  }
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return draw(options.dtype == DType::f64 ? kRandn<53> : kRandn<24>, shape, options);
}

void manual_seed(std::uint64_t seed) {
  HEDDLE_REQUIRE(!runtime::is_capturing_any(),
                 "manual_seed: not possible during a graph capture; call it before a replay");
  Generators::instance().restart(seed);
}

}  // namespace heddle
