#include <heddle/rng.h>
#include <heddle/tensor.h>

#include <array>
#include <list>
#include <mutex>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "runtime/no_capture.h"
#include "tensor/autograd/frame.h"
#include "tensor/operators/library.h"

namespace heddle {

using namespace tensors;

namespace {

struct DefaultGenerators {
  static DefaultGenerators& instance() {
    static auto& generators = *new DefaultGenerators;
    return generators;
  }

  std::recursive_mutex mutex;  // A memory hook may draw numbers too.
  std::uint64_t seed = 0;
  std::list<Generator> all;
};

/// A checkpoint that runs again is given the draws of its first run, and leaves generators alone.
bool is_repeating() { return modes().frame != nullptr && modes().frame->is_repeating(); }

}  // namespace

Generator::Generator(const Device& device, std::uint64_t seed)
    : state_(std::make_shared<const Tensor>(wrap({rng::Generator(device, seed).buffer(), {2}}))) {}

Generator Generator::of(const Device& device) {
  DefaultGenerators& defaults = DefaultGenerators::instance();
  const runtime::QuietListeners quiet;
  const std::scoped_lock lock(defaults.mutex);
  for (const Generator& generator : defaults.all) {
    if (generator.device() == device) return generator;
  }
  return defaults.all.emplace_back(device, defaults.seed);
}

Device Generator::device() const { return state_->device(); }

void Generator::manual_seed(std::uint64_t seed) const {
  runtime::require_no_capture("manual_seed", "call it before a replay");
  const std::array<std::uint64_t, 2> start{seed, 0};
  if (!is_repeating()) state_->copy_from_host(start.data());
}

std::uint64_t Generator::initial_seed() const { return get_state().to_vector<std::int64_t>()[0]; }

Tensor Generator::get_state() const {
  runtime::require_no_capture("get_state", "call it before a replay");
  const auto fresh = [&] { return tensor(state_->to_vector<std::int64_t>()); };
  if (modes().frame == nullptr) return fresh();
  return tensor(modes().frame->read_state(fresh).to_vector<std::int64_t>());
}

void Generator::set_state(const Tensor& state) const {
  runtime::require_no_capture("set_state", "call it before a replay");
  HEDDLE_REQUIRE(state.dtype() == DType::i64 && state.shape() == Shape{2},
                 "set_state: a generator's state is [2] of i64, not {} of {}",
                 to_string(state.shape()), state.dtype());
  if (!is_repeating()) state_->copy_from_host(state.to_vector<std::int64_t>().data());
}

Tensor Generator::next() const {
  const auto fresh = [&] {
    Tensor draw = result_beside(*state_, DType::i64, {2});
    run_library(
        "generator", {draw, *state_}, {*state_},
        [](const Stream& stream, Views writes, Views /*reads*/) {
          rng::Generator(rng::Draw(writes[1].buffer())).next(stream, rng::Draw(writes[0].buffer()));
        });
    return draw;
  };
  return modes().frame == nullptr ? fresh() : modes().frame->random_state(fresh);
}

void manual_seed(std::uint64_t seed) {
  runtime::require_no_capture("manual_seed", "call it before a replay");
  if (is_repeating()) return;
  DefaultGenerators& defaults = DefaultGenerators::instance();
  const runtime::QuietListeners quiet;
  const std::scoped_lock lock(defaults.mutex);
  defaults.seed = seed;
  for (const Generator& generator : defaults.all) generator.manual_seed(seed);
}

}  // namespace heddle
