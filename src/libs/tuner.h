// An operation of the autotuner whose candidates are a list of tilings.
#pragma once

#include <heddle/runtime/autotune.h>

#include <functional>
#include <span>

namespace heddle::libs {

/// "default", which is a schedule's own choice, and then a candidate for each tiling.
template <class Tilings, class Name>
std::vector<autotune::Candidate> candidates_of(const Tilings& tilings, int revision,
                                               const Name& name) {
  std::vector<autotune::Candidate> list{{"default", revision}};
  for (const auto& tiling : tilings) list.push_back({std::invoke(name, tiling), revision});
  return list;
}

/// `Tiling` has `name()` and `operator==`.
template <class Tiling>
class Tuner {
 public:
  using Suits = std::function<bool(const Tiling&)>;
  /// It takes its views from the operands, which stand for those of the call.
  using Launch = std::function<void(const Tiling&, const std::vector<autotune::Operand>&)>;

  /// The tilings outlive it. Raise the revision with any change to what they launch.
  Tuner(const char* name, std::span<const Tiling> tilings, int revision)
      : tilings_(tilings), operation_(name, candidates_of(tilings, revision, &Tiling::name)) {}

  void run(const Stream& stream, autotune::Call call, const Tiling& usual, const Suits& suits,
           const Launch& launch) const {
    if (!operation_.active()) return launch(usual, call.operands);
    const auto tiling = [&](std::size_t candidate) {
      return candidate == 0 ? usual : tilings_[candidate - 1];
    };
    call.suits = [&](std::size_t candidate) {
      return tiling(candidate) != usual && suits(tiling(candidate));
    };
    operation_.run(stream, call, [&](const autotune::Launch& chosen) {
      launch(tiling(chosen.candidate), chosen.operands);
    });
  }

 private:
  std::span<const Tiling> tilings_;
  autotune::Operation operation_;
};

}  // namespace heddle::libs
