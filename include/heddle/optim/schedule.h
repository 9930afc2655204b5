#pragma once

#include <cstdint>

#include <heddle/tensor.h>

namespace heddle::optim {

/// A factor on the learning rate, as a function of the steps that have been taken.
class LrSchedule {
 public:
  /// Always 1.
  static LrSchedule constant() { return {}; }
  /// Multiplies by `gamma` after each `period` steps.
  static LrSchedule step(std::int64_t period, double gamma = 0.1);
  static LrSchedule exponential(double gamma) { return step(1, gamma); }
  /// These two go from 1 to `end` in that many steps, and stay there.
  static LrSchedule linear(std::int64_t steps, double end = 0);
  static LrSchedule cosine(std::int64_t steps, double end = 0);

  /// The factors `1 / steps`, `2 / steps` and so on up to 1, and then this schedule from its start.
  LrSchedule with_warmup(std::int64_t steps) const;

  double at(std::int64_t steps_taken) const;
  /// The same for floats on any device.
  Tensor at(const Tensor& steps_taken) const;

 private:
  friend struct ScheduleCodec;
  enum class Kind : std::uint8_t { constant, step, linear, cosine };

  static LrSchedule make(Kind kind, std::int64_t steps, double factor);
  template <class T>
  T evaluate(const T& steps_taken) const;

  Kind kind_ = Kind::constant;
  std::int64_t steps_ = 1;
  double factor_ = 1;
  std::int64_t warmup_ = 0;
};

}  // namespace heddle::optim
