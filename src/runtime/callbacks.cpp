#include "runtime/callbacks.h"

#include <algorithm>
#include <atomic>

#include "runtime/memory/guard.h"

namespace heddle::runtime {
namespace {

thread_local int depth = 0;
thread_local int without_policy = 0;
thread_local QuietListeners* outermost = nullptr;
std::atomic<void (*)()> interrupt_check = nullptr;

}  // namespace

std::uint64_t thread_number() {
  static std::atomic<std::uint64_t> count = 0;
  thread_local const std::uint64_t number = ++count;
  return number;
}

int callback_depth() { return depth; }

Callback::Callback() { ++depth; }
Callback::~Callback() { --depth; }

NoPolicy::NoPolicy() { ++without_policy; }
NoPolicy::~NoPolicy() { --without_policy; }
bool NoPolicy::applies() { return without_policy > 0 || depth > 0; }

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

bool has_interrupt_check() { return interrupt_check != nullptr; }

void check_interrupt() {
  if (const auto check = interrupt_check.load()) check();
}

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
