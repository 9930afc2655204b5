#pragma once

#include <heddle/optim/optimizer.h>

namespace heddle::optim {

struct ScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  /// The clean steps in a row after which the scale grows.
  std::int32_t growth_interval = 2000;
};

/// Keeps f16 gradients from underflowing, by scaling the loss.
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
class GradScaler {
 public:
  explicit GradScaler(const Device& device, const ScalerOptions& options = {});
  GradScaler(GradScaler&&) = default;
  GradScaler& operator=(GradScaler&&) = default;

  /// In f32 at least.
  Tensor scale(const Tensor& loss) const;
  /// For a look at the true gradients before the step. It is not for those in f16.
  void unscale_(Optimizer& optimizer);
  /// Steps with the gradients unscaled. If their norm is not finite in f32, or was not for another
  /// optimizer since `update`, nothing changes: no parameter, state, count or schedule.
  void step(Optimizer& optimizer);
  /// Shrinks or grows the scale. It does nothing where there has been no step since the last call.
  void update();

  /// Waits for the device.
  double get_scale() const { return scale_.item<double>(); }

  /// The options are no part of it.
  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& state);

 private:
  void note(const Tensor& overflows) const;

  ScalerOptions options_;
  Tensor scale_;
  Tensor clean_steps_;
  Tensor outcome_;
  // Optimizers, since the last update.
  std::vector<const void*> unscaled_;
  std::vector<const void*> stepped_;
  std::uint64_t updated_ = 0;  // The moment of the last update that may have changed the scale.
};

}  // namespace heddle::optim
