#include "nn/hybrid/shared.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "tensor/compressed/rows.h"

namespace heddle::nn {
namespace {

constexpr const char* kFrequencyBits = "frequency_bits";

}  // namespace

void require_size(const char* name, const char* part, std::int64_t size, std::int64_t most) {
  HEDDLE_REQUIRE(size >= 1 && size <= most, "{}: {} must be from 1 to {}, not {}", name, part, most,
                 size);
}

void require_head(const char* name, const char* part, std::int64_t size, const Rotary& rotary,
                  double epsilon) {
  require_size(name, part, size, dnn::compressed::kLargestHead);
  HEDDLE_REQUIRE(size % 2 == 0, "{}: {} must be even, not {}", name, part, size);
  HEDDLE_REQUIRE(rotary.size >= 2 && rotary.size <= size && rotary.size % 2 == 0,
                 "{}: the rotary size must be an even number from 2 to {} of {}, not {}", name,
                 part, size, rotary.size);
  const auto is_positive = [](double x) { return x > 0 && std::isnormal(static_cast<float>(x)); };
  HEDDLE_REQUIRE(is_positive(rotary.theta) && is_positive(rotary.gain),
                 "{}: RoPE's theta and gain must be finite and above 0, not {} and {}", name,
                 rotary.theta, rotary.gain);
  const std::vector<float>& given = rotary.frequencies;
  HEDDLE_REQUIRE(
      given.empty() || (2 * std::ssize(given) == rotary.size &&
                        std::ranges::all_of(given, [](float x) { return std::isfinite(x); })),
      "{}: a rotary size of {} needs {} finite frequencies", name, rotary.size, rotary.size / 2);
  // Padding is zeros, which have no norm without it.
  HEDDLE_REQUIRE(is_positive(epsilon), "{}: epsilon must be finite and above 0, not {}", name,
                 epsilon);
}

void require_tokens(const char* name, const Tensor& x, std::int64_t width) {
  HEDDLE_REQUIRE(x.defined(), "{}: an input of [batch, tokens, {}] is missing", name, width);
  HEDDLE_REQUIRE(x.dim() == 3 && x.size(2) == width,
                 "{}: an input has the shape {}, and must have [batch, tokens, {}]", name,
                 to_string(x.shape()), width);
  tensors::require_library_dtype(name, x.dtype());
}

void require_parameter(const char* name, const char* part, const Tensor& tensor,
                       const Shape& shape) {
  HEDDLE_REQUIRE(tensor.defined() && tensor.shape() == shape, "{}: {} must have the shape {}", name,
                 part, to_string(shape));
  tensors::require_library_dtype(name, tensor.dtype());
}

void require_rows(const Tensor& rows, const Tensor& queries) {
  HEDDLE_REQUIRE(rows.size(1) == queries.size(2) && rows.dtype() == queries.dtype(),
                 "CompressedAttention: its parts give keys of {} {} for queries of {} {}",
                 rows.size(1), rows.dtype(), queries.size(2), queries.dtype());
}

Tensor token_rows(const Tensor& x, const Tensor& valid) {
  return valid.defined() ? where(valid.unsqueeze(1), x.flatten(0, 1), 0) : x.flatten(0, 1);
}

void add_frequencies(Module& module, const Rotary& rotary, const ModuleOptions& options) {
  std::vector<float> frequencies = rotary.frequencies;
  // In f32, as transformers' are: a late position multiplies any difference in rounding.
  for (std::int64_t i = 2 * std::ssize(frequencies); i < rotary.size; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(rotary.size);
    frequencies.push_back(1 / std::pow(static_cast<float>(rotary.theta), exponent));
  }
  module.register_buffer(kFrequencyBits,
                         tensor(frequencies, {.device = options.device}).view(DType::i32), false);
}

Tensor angles_at(const Module& module, const Rotary& rotary, const Tensor& positions) {
  const Tensor angles =
      rotary_angles(positions, module.get_tensor(kFrequencyBits).view(DType::f32));
  return rotary.gain == 1 ? angles : angles * rotary.gain;
}

}  // namespace heddle::nn
