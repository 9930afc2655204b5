#include <heddle/prim.h>
#include <heddle/tensor.h>

#include <cmath>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

Tensor counts_of(const char* name, const Tensor& ids, const Tensor& weights, std::int64_t bins) {
  Tensor counts = result_beside(ids, weights.defined() ? DType::f64 : DType::i64, {bins});
  run_library(name, {counts}, {ids, weights}, [](const Stream& stream, Views writes, Views reads) {
    prim::bincount(stream, writes[0], reads[0], reads[1]);
  });
  return counts;
}

/// That of the values where none is given, and never a single point.
std::pair<double, double> bin_range(const char* name, const Tensor& x, std::int64_t bins,
                                    std::optional<std::pair<double, double>> given, double margin) {
  require_floating(name, x);
  HEDDLE_REQUIRE(bins > 0, "{}: there are {} bins, and must be 1 or more", name, bins);
  auto [low, high] = given           ? *given
                     : x.numel() > 0 ? std::pair(amin(x).item<double>(), amax(x).item<double>())
                                     : std::pair(0.0, 1.0);
  HEDDLE_REQUIRE(std::isfinite(low) && std::isfinite(high) && low <= high,
                 "{}: there is no finite range from {} to {}", name, low, high);
  return low < high ? std::pair(low, high) : std::pair(low - margin, high + margin);
}

}  // namespace

Tensor bincount(const Tensor& ids, const Tensor& weights, std::int64_t least_length) {
  const char* name = "bincount";
  HEDDLE_REQUIRE(ids.dim() == 1 && is_integer(ids.dtype()),
                 "{}: the ids are {} of {}, and must be a vector of integers", name,
                 to_string(ids.shape()), ids.dtype());
  HEDDLE_REQUIRE(least_length >= 0, "{}: the least length is {}, and cannot be negative", name,
                 least_length);
  Primitive call(name, {weights});
  std::int64_t bins = least_length;
  if (ids.numel() > 0) {
    const auto ends = stack({amin(ids), amax(ids)}).to_vector<std::int64_t>();
    HEDDLE_REQUIRE(ends[0] >= 0 && ends[1] < std::int64_t{1} << 56,
                   "{}: the ids run from {} to {}, and must be from 0 to 2^56", name, ends[0],
                   ends[1]);
    bins = std::max(bins, ends[1] + 1);
  }
  call.save(ids);
  const Tensor counts = counts_of(name, ids, weights, bins);
  return call.result(
      weights.defined() && weights.dtype() == DType::f32 ? counts.to(DType::f32) : counts,
      [](const Backward& back) -> Gradients {
        return {index_select(back.grad(), 0, back.saved(0).to(DType::i64))};
      });
}

Tensor histc(const Tensor& x, std::int64_t bins, double low, double high) {
  const char* name = "histc";
  Primitive call(name, {x});
  std::tie(low, high) =
      bin_range(name, x, bins, low == high ? std::nullopt : std::optional(std::pair(low, high)), 1);
  const Tensor values = widened(x).flatten();
  const Tensor places = clamp_max(((values - low) * bins / (high - low)).to(DType::i64), bins - 1);
  const Tensor ids = where((values >= low) & (values <= high), places, -1);
  return call.result(counts_of(name, ids, {}, bins).to(x.dtype()));
}

Histogram histogram(const Tensor& x, const Tensor& edges, const Tensor& weights, bool density) {
  const char* name = "histogram";
  require_floating(name, x);
  HEDDLE_REQUIRE(size_of(x.dtype()) >= 4, "{}: {} would round the counts; convert it to f32", name,
                 x.dtype());
  HEDDLE_REQUIRE(edges.dim() == 1 && edges.size(0) > 1,
                 "{}: the edges have the shape {}, and must be a vector of 2 or more", name,
                 to_string(edges.shape()));
  HEDDLE_REQUIRE(!weights.defined() || weights.shape() == x.shape(),
                 "{}: the values have the shape {}, and the weights {}", name, to_string(x.shape()),
                 to_string(weights.shape()));
  Primitive call(name, {x, edges, weights});
  Tensor counts =
      result_beside(x, weights.defined() ? DType::f64 : DType::i64, {edges.size(0) - 1});
  run_library(name, {counts}, {x.flatten(), edges, weights.defined() ? weights.flatten() : weights},
              [](const Stream& stream, Views writes, Views reads) {
                prim::histogram(stream, writes[0], reads[0], reads[1], reads[2]);
              });
  if (density)
    counts = counts.to(accumulator_for(x.dtype())) / sum(counts) /
             (widened(edges).slice(0, 1) - edges.slice(0, 0, -1));
  const std::vector<Tensor> both =
      call.results({counts.to(x.dtype()), edges.clone()}, not_differentiable);
  return {both[0], both[1]};
}

Histogram histogram(const Tensor& x, std::int64_t bins,
                    std::optional<std::pair<double, double>> range, const Tensor& weights,
                    bool density) {
  const auto [low, high] = bin_range("histogram", x.detach(), bins, range, 0.5);
  return histogram(x, linspace(low, high, bins + 1, {x.dtype(), x.device()}), weights, density);
}

}  // namespace heddle
