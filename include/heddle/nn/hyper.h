// Hyper-connections as modules, on <heddle/tensor/hyper.h>. Their parameters have the names of
// transformers' `deepseek_v4`, and are made in f32 whatever the options' dtype.
#pragma once

#include <heddle/nn/module.h>
#include <heddle/tensor/hyper.h>

namespace heddle::nn {

/// Takes the place of `x + sublayer(x)`, for streams [..., streams, width]. They begin as copies of
/// a token's embedding. Its parameters are "fn", "base" and "scale".
class HyperConnection : public Module {
 public:
  explicit HyperConnection(std::int64_t width, std::int64_t streams = 4,
                           const HyperOptions& hyper = {}, const ModuleOptions& options = {});

  /// The sublayer maps [..., width] to that shape, and adds no residual of its own.
  Tensor forward(const Tensor& streams, const std::function<Tensor(const Tensor&)>& sublayer) const;
  /// The first half of that.
  StreamMixing read(const Tensor& streams) const;

 private:
  HyperOptions hyper_;
};

/// Ends the streams: it maps [..., streams, width] to their sum by learned gates, which starts as
/// about their mean. Its parameters are "hc_fn", "hc_base" and "hc_scale".
class HyperHead : public Layer {
 public:
  explicit HyperHead(std::int64_t width, std::int64_t streams = 4, const HyperOptions& hyper = {},
                     const ModuleOptions& options = {});

  Tensor forward(const Tensor& streams) const override;

 private:
  HyperOptions hyper_;
};

}  // namespace heddle::nn
