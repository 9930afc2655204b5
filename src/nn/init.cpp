#include <heddle/nn/init.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "libs/views.h"

namespace heddle::nn::init {
namespace {

double fan_of(const char* name, const Tensor& weight, Fan fan) {
  HEDDLE_REQUIRE(weight.dim() >= 2, "{}: a weight needs two or more axes, and the shape is {}",
                 name, to_string(weight.shape()));
  const std::int64_t taps = element_count({weight.shape().begin() + 2, weight.shape().end()});
  return static_cast<double>(std::max<std::int64_t>(weight.size(fan == Fan::in ? 1 : 0) * taps, 1));
}

double mean_fan(const char* name, const Tensor& weight) {
  return (fan_of(name, weight, Fan::in) + fan_of(name, weight, Fan::out)) / 2;
}

const Tensor& uniform_with(const Tensor& tensor, double deviation,
                           const MaybeGenerator& generator) {
  const double bound = std::numbers::sqrt3 * deviation;
  return uniform_(tensor, -bound, bound, generator);
}

/// Standard normal numbers from `low` to `high`, by rejection.
Tensor truncated(const Shape& shape, const TensorOptions& place, double low, double high,
                 const MaybeGenerator& generator) {
  const double mass =
      (std::erf(high / std::numbers::sqrt2) - std::erf(low / std::numbers::sqrt2)) / 2;
  // A thin slice takes uniform proposals, from where the density is above e^-20 of its peak.
  const double peak = std::clamp(0.0, low, high);
  const double reach = std::sqrt(peak * peak + 40);
  const double first = std::max(low, -reach) - peak;
  const double span = std::min(high, reach) - peak - first;
  Tensor values = zeros(shape, place);
  Tensor is_done = zeros(shape, {DType::boolean, place.device});
  while (!all(is_done).item<bool>()) {
    Tensor proposal;
    Tensor is_accepted;
    if (mass > 0.25) {
      proposal = randn(shape, place, generator);
      is_accepted = (proposal >= low) & (proposal <= high);
    } else {
      const Tensor distance = rand(shape, place, generator) * span + first;
      proposal = distance + peak;
      is_accepted = rand(shape, place, generator) < exp(-distance * (distance / 2 + peak));
    }
    values = where(is_done, values, proposal);
    is_done = is_done | is_accepted;
  }
  return values;
}

/// Gram-Schmidt, twice over, as once loses orthogonality where the rows are nearly dependent.
void orthonormalize(std::vector<double>& rows, std::int64_t length) {
  for (auto row = rows.begin(); row != rows.end(); row += length) {
    const auto along = [&](auto other) {
      return std::inner_product(row, row + length, other, 0.0);
    };
    for (int round = 0; round < 2; ++round) {
      for (auto earlier = rows.begin(); earlier != row; earlier += length) {
        const double share = along(earlier);
        for (std::int64_t i = 0; i < length; ++i) row[i] -= share * earlier[i];
      }
    }
    const double size = std::sqrt(along(row));
    for (std::int64_t i = 0; i < length; ++i) row[i] /= size;
  }
}

}  // namespace

const Tensor& constant_(const Tensor& tensor, Scalar value) {
  const NoGrad untaped;
  return tensor.fill_(value);
}

const Tensor& uniform_(const Tensor& tensor, double low, double high,
                       const MaybeGenerator& generator) {
  const NoGrad untaped;
  return tensor.uniform_(low, high, generator);
}

const Tensor& normal_(const Tensor& tensor, double mean, double deviation,
                      const MaybeGenerator& generator) {
  const NoGrad untaped;
  return tensor.normal_(mean, deviation, generator);
}

const Tensor& trunc_normal_(const Tensor& tensor, double mean, double deviation, double low,
                            double high, const MaybeGenerator& generator) {
  HEDDLE_REQUIRE(is_floating(tensor.dtype()), "trunc_normal_: it takes floats, not {}",
                 tensor.dtype());
  const double first = (low - mean) / deviation;
  const double last = (high - mean) / deviation;
  constexpr double kFarthest = 1e6;
  HEDDLE_REQUIRE(deviation > 0 && first < last && first < kFarthest && last > -kFarthest,
                 "trunc_normal_: nothing of a normal distribution with mean {} and deviation {} "
                 "lies from {} to {}",
                 mean, deviation, low, high);
  const NoGrad untaped;
  const TensorOptions place{libs::wide_dtype(tensor.dtype()), tensor.device()};
  const Tensor standard = truncated(tensor.shape(), place, first, last, generator);
  return tensor.copy_(clamp(standard * deviation + mean, low, high));
}

const Tensor& xavier_uniform_(const Tensor& tensor, double gain, const MaybeGenerator& generator) {
  return uniform_with(tensor, gain / std::sqrt(mean_fan("xavier_uniform_", tensor)), generator);
}

const Tensor& xavier_normal_(const Tensor& tensor, double gain, const MaybeGenerator& generator) {
  return normal_(tensor, 0, gain / std::sqrt(mean_fan("xavier_normal_", tensor)), generator);
}

const Tensor& kaiming_uniform_(const Tensor& tensor, double gain, Fan fan,
                               const MaybeGenerator& generator) {
  return uniform_with(tensor, gain / std::sqrt(fan_of("kaiming_uniform_", tensor, fan)), generator);
}

const Tensor& kaiming_normal_(const Tensor& tensor, double gain, Fan fan,
                              const MaybeGenerator& generator) {
  return normal_(tensor, 0, gain / std::sqrt(fan_of("kaiming_normal_", tensor, fan)), generator);
}

const Tensor& orthogonal_(const Tensor& tensor, double gain, const MaybeGenerator& generator) {
  const auto columns = static_cast<std::int64_t>(fan_of("orthogonal_", tensor, Fan::in));
  if (tensor.numel() == 0) return tensor;
  const NoGrad untaped;
  const Shape wide{std::min(tensor.size(0), columns), std::max(tensor.size(0), columns)};
  auto rows =
      randn(wide, {.device = tensor.device()}, generator).to(Device("cpu")).to_vector<double>();
  orthonormalize(rows, wide[1]);
  const Tensor matrix = heddle::tensor(rows).view(wide) * gain;
  return tensor.copy_((tensor.size(0) > columns ? matrix.t() : matrix).reshape(tensor.shape()));
}

}  // namespace heddle::nn::init
