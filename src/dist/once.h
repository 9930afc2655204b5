#pragma once

#include "base/fail.h"
#include "tensor/autograd/frame.h"

namespace heddle::dist {

[[noreturn]] inline void fail_to_repeat() {
  fail<Error>(
      "checkpoint: the function must make the same calls each time, but its collectives have "
      "changed");
}

/// Gives what `step` does. Where that checkpoint's function has taken it in another run, it gives
/// the same again, and does not call it.
template <class Step>
auto once_in(tensors::Frame* frame, const Step& step) {
  if (frame == nullptr) return step();
  const std::any outcome = frame->once(step);
  const auto* own = std::any_cast<decltype(step())>(&outcome);
  if (own == nullptr) fail_to_repeat();
  return *own;
}

}  // namespace heddle::dist
