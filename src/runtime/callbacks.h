// When the memory guard runs users' code, for the layers whose state that code could disturb.
#pragma once

#include <cstdint>
#include <vector>

namespace heddle::runtime {

class Guard;

/// Above 0. Unlike a thread's id, it is never used again.
std::uint64_t thread_number();

/// How many hooks, listeners and checkpoint callbacks this thread is inside. Code that allocates
/// and finds a greater depth than it began with has been entered again by one of them.
int callback_depth();

/// Exists while this thread runs one.
class Callback {
 public:
  Callback();
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback();
};

/// While one exists, this thread's allocations that do not fit fail at once, whatever the policy.
class NoPolicy {
 public:
  NoPolicy();
  NoPolicy(const NoPolicy&) = delete;
  NoPolicy& operator=(const NoPolicy&) = delete;
  ~NoPolicy();

  /// Also inside a callback.
  static bool applies();
};

/// Sets a function that a thread calls while it waits or works for long, and that may throw to end
/// that.
void set_interrupt_check(void (*check)());
bool has_interrupt_check();
void check_interrupt();

/// Puts off this thread's calls to listeners until the outermost of these ends. Declare it before a
/// lock under which memory is allocated or freed.
class QuietListeners {
 public:
  QuietListeners();
  QuietListeners(const QuietListeners&) = delete;
  QuietListeners& operator=(const QuietListeners&) = delete;
  ~QuietListeners();

  /// Whether one exists, and will have the guard tell its listeners.
  static bool put_off(Guard& guard);

 private:
  std::vector<Guard*> waiting_;
};

}  // namespace heddle::runtime
