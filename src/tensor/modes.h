// The settings of one thread that change what a call does.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include <heddle/base.h>

namespace heddle::tensors {

class Frame;

/// One `Autocast`, and those around it.
struct AutocastState {
  std::optional<DType> dtype;
  std::string backend;  ///< Empty for all of them.
  std::shared_ptr<const AutocastState> outer;
};

struct Modes {
  bool grad = true;
  /// Whether an operator is running. Its own calls are not checked for NaNs.
  bool in_operator = false;
  std::shared_ptr<const AutocastState> autocast;
  /// The innermost `checkpoint`, which takes whatever is saved for a backward pass.
  Frame* frame = nullptr;
  /// In a backward pass: the `checkpoint` whose function began it.
  Frame* frame_around_pass = nullptr;

  Frame* enclosing_frame() const { return frame != nullptr ? frame : frame_around_pass; }
};

Modes& modes();

/// Puts this thread's modes back as they were.
class ModeScope {
 public:
  ModeScope() = default;
  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope() { modes() = std::move(outer_); }

 private:
  Modes outer_ = modes();
};

/// Off the tape, without autocast, and with no check for NaNs.
class Unobserved {
 public:
  Unobserved() { modes() = {.grad = false, .in_operator = true}; }

 private:
  ModeScope scope_;
};

}  // namespace heddle::tensors
