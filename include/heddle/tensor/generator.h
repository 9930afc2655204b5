// The state behind random tensors.
#pragma once

#include <memory>
#include <optional>

#include <heddle/runtime.h>

namespace heddle {

class Tensor;

/// A seed and a count of draws, which live on a device: so each replay of a graph draws anew. One
/// seed and one sequence of calls give the same bits on every device. Copies share the state, and
/// only drawing is possible during a capture.
class Generator {
 public:
  explicit Generator(const Device& device, std::uint64_t seed = 0);
  /// The one that calls on that device use unless they are given another.
  static Generator of(const Device& device);

  Device device() const;
  void manual_seed(std::uint64_t seed) const;
  std::uint64_t initial_seed() const;

  /// i64 [2] on "cpu": the seed and the count. A generator on any device takes it.
  Tensor get_state() const;
  void set_state(const Tensor& state) const;

  /// Counts a draw, and gives its i64 [2] on the device, for `rng::Philox` in a kernel of yours.
  /// When a `checkpoint` runs again, it gives those of the first run.
  Tensor next() const;

 private:
  std::shared_ptr<const Tensor> state_;
};

using MaybeGenerator = std::optional<Generator>;

/// Restarts every device's own generator.
void manual_seed(std::uint64_t seed);

}  // namespace heddle
