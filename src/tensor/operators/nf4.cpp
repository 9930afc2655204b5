// NF4 as bitsandbytes rounds it and lays it out.
#include <heddle/tensor.h>

#include <numeric>

#include "base/fail.h"
#include "base/math.h"
#include "libs/blas/encoding.h"
#include "tensor/operators/library.h"
#include "tensor/operators/quantized.h"

namespace heddle {
namespace {

/// The points halfway between the levels. Four of them lie halfway between two floats as well, and
/// these are the ones that bitsandbytes takes on a GPU.
constexpr std::array kNf4Bounds{-0.84809643F, -0.6106329F,  -0.45999527F,  -0.33967942F,
                                -0.2346074F,  -0.13791174F, -0.045525018F, 0.03979015F,
                                0.120255254F, 0.20352125F,  0.29201376F,   0.38931254F,
                                0.5016634F,   0.6427869F,   0.8614784F};

/// A matrix cut into blocks as if it were one row. The last may be short.
struct Nf4Blocks {
  Nf4Blocks(const char* operation, const Shape& matrix, std::int64_t block_size) : shape(matrix) {
    constexpr std::int64_t kUnit = blas::kGroupWeights;
    HEDDLE_REQUIRE(shape.size() == 2 && shape[0] >= 0 && shape[1] > 0 && shape[1] % kUnit == 0 &&
                       std::max(shape[0], shape[1]) <= blas::kLargestWeightSide && block_size > 0 &&
                       block_size % kUnit == 0,
                   "{}: cannot cut {} into blocks of {}; rows and blocks must be a multiple of {}",
                   operation, to_string(shape), block_size, kUnit);
    weights = shape[0] * shape[1];
    size = std::min(block_size, std::max(weights, shape[1]));
    count = ceil_div(weights, size);
    group = std::gcd(size, shape[1]);
  }

  /// The scales [N, K / group], from one for each block.
  Tensor scales(const Tensor& absmax) const {
    const Tensor repeated = absmax.reshape({count, 1}).expand({count, size / group}).flatten();
    return repeated.narrow(0, 0, weights / group).contiguous().view({shape[0], shape[1] / group});
  }

  Shape shape;
  std::int64_t weights;
  std::int64_t size;
  std::int64_t count;
  /// The most weights that never cross the end of a row or of a block.
  std::int64_t group;
};

}  // namespace

QuantizedWeight tensors::quantize_nf4(const Tensor& weight, std::int64_t block_size) {
  const Nf4Blocks blocks("quantize", weight.shape(), block_size);
  Tensor x = weight.detach().flatten();
  if (const std::int64_t lack = blocks.count * blocks.size - blocks.weights; lack > 0)
    x = pad(x, {0, lack});
  x = x.view({blocks.count, blocks.size});
  const Tensor absmax = finite_or_nan(amax(abs(x), {1}, true).to(DType::f32));
  // A quotient would round some weights otherwise. A block of zeros becomes NaN, and so code 0.
  const Tensor scaled = x.to(DType::f32) * reciprocal(absmax);
  Tensor codes = zeros_like(scaled, {DType::u8});
  for (const float bound : kNf4Bounds) codes = codes + (scaled > bound);
  return QuantizedWeight::from_codes(
      blas::Format::nf4, codes.flatten().narrow(0, 0, blocks.weights).view(blocks.shape),
      blocks.scales(absmax));
}

QuantizedWeight QuantizedWeight::from_bitsandbytes(const Tensor& packed, const Tensor& absmax,
                                                   const Shape& shape, std::int64_t block_size) {
  const Nf4Blocks blocks("from_bitsandbytes", shape, block_size);
  HEDDLE_REQUIRE(packed.dtype() == DType::u8 && packed.numel() == blocks.weights / 2 &&
                     absmax.dtype() == DType::f32 && absmax.numel() == blocks.count,
                 "from_bitsandbytes: weights of {} need {} u8 and {} f32, not {} {} and {} {}",
                 to_string(shape), blocks.weights / 2, blocks.count, packed.numel(), packed.dtype(),
                 absmax.numel(), absmax.dtype());
  const Tensor shifts = tensor({4, 0}, {DType::u8, packed.device()});
  const Tensor codes = (packed.reshape({blocks.weights / 2, 1}) >> shifts) & 15;
  return from_codes(Format::nf4, codes.view(shape), blocks.scales(absmax));
}

std::pair<Tensor, Tensor> QuantizedWeight::to_bitsandbytes(std::int64_t block_size) const {
  HEDDLE_REQUIRE(format_ == Format::nf4, "to_bitsandbytes: the weights are {}, and must be nf4",
                 blas::to_string(format_));
  const Nf4Blocks blocks("to_bitsandbytes", shape(), block_size);
  const std::int64_t unit = std::gcd(blocks.group, group_size());
  const Tensor each = repeat_interleave(scales_.to(DType::f32).flatten(), group_size() / unit);
  const Tensor absmax = each.slice(0, 0, each.numel(), blocks.size / unit).contiguous();
  const Tensor again = repeat_interleave(absmax, blocks.size / unit).narrow(0, 0, each.numel());
  HEDDLE_REQUIRE(
      all(again.view(DType::i32) == each.view(DType::i32)).item<bool>(),
      "to_bitsandbytes: a block of {} would need several scales, as the groups are of {}",
      block_size, group_size());
  // Eight u16 hold four runs of eight codes, and each run has a half byte of all eight.
  const Tensor words =
      codes_.view(DType::i16).to(DType::i32).reshape({blocks.weights / 32, 1, 4, 2});
  const Tensor shifts = tensor({0, 4, 8, 12}, {DType::i32, codes_.device()}).view({4, 1, 1});
  const std::vector<Tensor> halves = ((words >> shifts) & 15).chunk(2, 3);
  return {((halves[0] << 4) | halves[1]).to(DType::u8).reshape({blocks.weights / 2, 1}), absmax};
}

}  // namespace heddle
