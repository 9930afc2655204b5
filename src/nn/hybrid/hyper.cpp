#include "tensor/libraries/hyper.h"

#include <heddle/nn/hyper.h>

#include "nn/parameters.h"

namespace heddle::nn {
namespace {

/// The gates start near their biases, whatever the token.
constexpr double kFirstScale = 0.01;

void add_gates(Module& module, const std::string& prefix, std::int64_t width, std::int64_t streams,
               bool mixes, const ModuleOptions& given) {
  const ModuleOptions options = in_f32(given);
  const std::int64_t gates = mixes ? (2 + streams) * streams : streams;
  const auto n = static_cast<double>(streams);
  add_parameter(
      module, prefix + "fn", Shape{gates, streams * width}, options,
      [&](const Tensor& fn) { fn.normal_(0, 1 / std::sqrt(n * static_cast<double>(width))); });
  add_parameter(module, prefix + "base", Shape{gates}, options, [&](const Tensor& base) {
    // Each stream is read by 1 / n and written to by 1, and mostly keeps to itself.
    base.zero_();
    base.narrow(0, 0, streams).fill_(-std::log(std::max(n - 1, 1.0)));
    if (mixes) base.slice(0, 2 * streams).view({streams, streams}).diagonal().fill_(2);
  });
  add_parameter(module, prefix + "scale", Shape{mixes ? 3 : 1}, options, filled_with(kFirstScale));
}

}  // namespace

HyperConnection::HyperConnection(std::int64_t width, std::int64_t streams,
                                 const HyperOptions& hyper, const ModuleOptions& options)
    : hyper_(hyper) {
  tensors::check_hyper("HyperConnection", streams, width, hyper);
  add_gates(*this, "", width, streams, true, options);
}

StreamMixing HyperConnection::read(const Tensor& streams) const {
  return {streams, {get_tensor("fn"), get_tensor("base"), get_tensor("scale")}, hyper_};
}

Tensor HyperConnection::forward(const Tensor& streams,
                                const std::function<Tensor(const Tensor&)>& sublayer) const {
  HEDDLE_REQUIRE(sublayer, "HyperConnection: the sublayer is missing");
  const StreamMixing mixing = read(streams);
  return mixing.write(sublayer(mixing.input()));
}

HyperHead::HyperHead(std::int64_t width, std::int64_t streams, const HyperOptions& hyper,
                     const ModuleOptions& options)
    : hyper_(hyper) {
  tensors::check_hyper("HyperHead", streams, width, hyper);
  add_gates(*this, "hc_", width, streams, false, options);
}

Tensor HyperHead::forward(const Tensor& streams) const {
  return merge_streams(
      streams, {get_tensor("hc_fn"), get_tensor("hc_base"), get_tensor("hc_scale")}, hyper_);
}

}  // namespace heddle::nn
