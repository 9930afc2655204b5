#include "runtime/callbacks.h"

#include <algorithm>

#include "runtime/memory/guard.h"

namespace heddle::runtime {
namespace {

thread_local int depth = 0;
thread_local QuietListeners* outermost = nullptr;

}  // namespace

int callback_depth() { return depth; }

Callback::Callback() { ++depth; }
Callback::~Callback() { --depth; }

QuietListeners::QuietListeners() {
  if (outermost == nullptr) outermost = this;
}

QuietListeners::~QuietListeners() {
  if (outermost != this) return;
  outermost = nullptr;
  for (Guard* guard : waiting_) guard->tell_listeners();
}

bool QuietListeners::put_off(Guard& guard) {
  if (outermost == nullptr) return false;
  if (std::ranges::count(outermost->waiting_, &guard) == 0) outermost->waiting_.push_back(&guard);
  return true;
}

}  // namespace heddle::runtime
