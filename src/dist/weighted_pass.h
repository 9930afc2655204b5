#pragma once

#include <heddle/tensor/tensor.h>

#include <utility>

namespace heddle::dist {

/// While it lives, this thread's backward pass has gradients that stand for `unit` times as much,
/// and other ranks have other units. Differentiable collectives convert between them.
class WeightedPass {
 public:
  /// One number above 0.
  explicit WeightedPass(Tensor unit) : unit_(std::move(unit)) {}
  WeightedPass(const WeightedPass&) = delete;
  WeightedPass& operator=(const WeightedPass&) = delete;
  ~WeightedPass() { current_ = outer_; }

  /// Null where there is none.
  static WeightedPass* current() { return current_; }

  const Tensor& unit() const { return unit_; }
  /// Whether gradients have come from other ranks' losses so far.
  bool has_foreign_gradients() const { return has_foreign_gradients_; }
  void note_foreign_gradients() { has_foreign_gradients_ = true; }

 private:
  static inline thread_local WeightedPass* current_ = nullptr;

  Tensor unit_;
  bool has_foreign_gradients_ = false;
  WeightedPass* outer_ = std::exchange(current_, this);
};

}  // namespace heddle::dist
