// Random tensors. Philox's key is the seed, and its counter is the element's position and the
// number of earlier calls.
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "libs/rng/philox.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/generator.h"
#include "tensor/operators/options.h"
#include "tensor/operators/overwrite.h"
#include "tensor/operators/reduce.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

kernel::Value both_words(X high, X low) {
  return (cast(high, DType::u64) << 32) | cast(low, DType::u64);
}

/// A multiple of 2^-kBits in [0, 1), which a float with that precision holds exactly.
template <int kBits>
kernel::Value uniform(X high, X low) {
  if constexpr (kBits < 32) {
    return cast(high >> (32 - kBits), DType::f32) * std::ldexp(1.0, -kBits);
  } else {
    return cast(both_words(high, low) >> (64 - kBits), DType::f64) * std::ldexp(1.0, -kBits);
  }
}

template <int kBits>
constexpr Pointwise kRand{"rand", Typing::generating, [](X position, X seed, X call) {
                            const std::array words = rng::philox_words(seed, position, call);
                            return uniform<kBits>(words[0], words[1]);
                          }};

// The Box-Muller transform.
template <int kBits>
constexpr Pointwise kRandn{
    "randn", Typing::generating, [](X position, X seed, X call) {
      const std::array words = rng::philox_words(seed, position, call);
      const kernel::Value radius = sqrt(-2 * log(1 - uniform<kBits>(words[0], words[1])));
      return radius * cos(2 * std::numbers::pi * uniform<kBits>(words[2], words[3]));
    }};

// The upper 64 bits of a 128-bit fraction times the count, so that no value is favoured.
constexpr Pointwise kRandint{
    "randint", Typing::generating, [](X position, X seed, X call, X low, X given_count) {
      const std::array words = rng::philox_words(seed, position, call);
      const kernel::Value count = cast(given_count, DType::u64);
      const kernel::Value upper = both_words(words[0], words[1]);
      const kernel::Value middle =
          upper * count + multiply_high(both_words(words[2], words[3]), count);
      const kernel::Value carry = cast(middle < upper * count, DType::u64);
      return low + cast(multiply_high(upper, count) + carry, DType::i64);
    }};

/// The finaliser of SplitMix64.
kernel::Value scrambled(X bits) {
  const kernel::Value once = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  const kernel::Value twice = (once ^ (once >> 27)) * 0x94d049bb133111ebULL;
  return twice ^ (twice >> 31);
}

// The swap-or-not shuffle of Hoang, Morris and Rogaway: each element finds its own place. A round
// pairs the places by a random sum, and tosses a coin for each pair.
constexpr Pointwise kRandperm{
    "randperm", Typing::generating, [](X position, X seed, X call, X given_count, X rounds) {
      const std::array words = rng::philox_words(seed, kernel::constant(DType::i64, 0), call);
      const kernel::Value count = cast(given_count, DType::u64);
      kernel::Variable key = both_words(words[0], words[1]);
      kernel::Variable place = cast(position, DType::u64);
      for ([[maybe_unused]] const auto round : kernel::range(rounds)) {
        key += 0x9e3779b97f4a7c15ULL;
        const kernel::Value bits = scrambled(key);
        const kernel::Value total = multiply_high(bits, count);
        const kernel::Value partner = select(total >= place, total, total + count) - place;
        place = select((scrambled(bits ^ max(place, partner)) >> 63) == 1, partner, place);
      }
      return cast(place, DType::i64);
    }};

/// `numbers` are the operator's own operands.
template <class... Numbers>
const Tensor& draw(const Tensor& out, const Pointwise& op, Numbers... numbers) {
  with_random_state(out.device(), [&](const Tensor& seed, const Tensor& call) {
    apply_into(out, op, {seed, call, numbers...});
  });
  return out;
}

/// A real tensor on the same storage.
Tensor drawn_parts(const char* name, const Tensor& out) {
  HEDDLE_REQUIRE(is_continuous(out.dtype()), "{}: the dtype is {}, and must be a floating one",
                 name, out.dtype());
  require_arithmetic(name, out.dtype());
  return is_complex(out.dtype()) ? view_as_real(out) : out;
}

Tensor draw_uniform(const Tensor& out) {
  const Tensor parts = drawn_parts("rand", out);
  // More bits than the dtype has could round up to 1.
  draw(parts, parts.dtype() == DType::bf16  ? kRand<8>
              : parts.dtype() == DType::f16 ? kRand<11>
              : parts.dtype() == DType::f32 ? kRand<24>
                                            : kRand<53>);
  return out;
}

Tensor draw_normal(const Tensor& out) {
  const Tensor parts = drawn_parts("randn", out);
  const Pointwise& op = parts.dtype() == DType::f64 ? kRandn<53> : kRandn<24>;
  if (!is_complex(out.dtype())) return draw(out, op);
  // The two parts share the variance.
  apply_into(parts, mul_op, {draw(make_result_like(parts, {}), op), 1 / std::numbers::sqrt2});
  return out;
}

Tensor new_result(const Shape& shape, const TensorOptions& options, DType usual) {
  return make_result(queue_for(options), options.dtype.value_or(usual), shape);
}

/// A row-major result like the tensor, in what its arithmetic is done in.
Tensor wide_result(const char* name, const Tensor& model) {
  return make_result(queue_of(model), computed_dtype(drawn_parts(name, model.detach()).dtype()),
                     is_complex(model.dtype()) ? view_as_real(model).shape() : model.shape());
}

/// Throws unless the dtype holds every whole number from `low` to `high`.
void require_range(const char* name, DType dtype, std::int64_t low, std::int64_t high) {
  HEDDLE_REQUIRE(!is_complex(dtype), "{}: the dtype cannot be complex", name);
  const int digits = dtype == DType::f64    ? 53
                     : dtype == DType::f32  ? 24
                     : dtype == DType::f16  ? 11
                     : dtype == DType::bf16 ? 8
                                            : 3;
  const int bits = is_floating(dtype) ? digits
                   : dtype == DType::boolean
                       ? 1
                       : 8 * size_of(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  const __int128 end = __int128{1} << bits;
  const bool is_signed = is_floating(dtype) || is_signed_integer(dtype);
  HEDDLE_REQUIRE(low >= (is_signed ? -end : 0) && high < end + (is_floating(dtype) ? 1 : 0),
                 "{}: {} does not hold every number from {} to {}", name, dtype, low, high);
}

}  // namespace

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return made(draw_uniform(new_result(shape, options, DType::f32)), options);
}
Tensor rand_like(const Tensor& model, const TensorOptions& options) {
  return made(draw_uniform(make_result_like(model, options)), options);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return made(draw_normal(new_result(shape, options, DType::f32)), options);
}
Tensor randn_like(const Tensor& model, const TensorOptions& options) {
  return made(draw_normal(make_result_like(model, options)), options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options) {
  HEDDLE_REQUIRE(low < high, "randint: there is no number from {} up to {}", low, high);
  const Tensor out = new_result(shape, options, DType::i64);
  require_range("randint", out.dtype(), low, high - 1);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  return made(draw(out, kRandint, low, count), options);
}

Tensor randperm(std::int64_t count, const TensorOptions& options) {
  const Tensor out = new_result({count}, options, DType::i64);
  require_range("randperm", out.dtype(), 0, count - 1);
  // An element stays with its neighbour through a round with a chance of a half.
  const int rounds = 32 + 4 * static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)));
  return made(draw(out, kRandperm, count, rounds), options);
}

Tensor bernoulli(const Tensor& probabilities) {
  require_floating("bernoulli", probabilities);
  const Tensor chances = probabilities.detach();
  return (draw_uniform(wide_result("bernoulli", chances)) < chances).to(chances.dtype());
}

const Tensor& Tensor::bernoulli_(const TensorOrScalar& probability) const {
  if (const auto& number = Access::scalar_of(probability)) {
    HEDDLE_REQUIRE(number->to<double>() >= 0 && number->to<double>() <= 1,
                   "bernoulli: the probability is {}, and must be from 0 to 1",
                   number->to<double>());
  }
  return overwrite("bernoulli", *this, 0, [&] {
    apply_into(*this, kCopy, {rand(shape(), {.device = device()}) < probability});
  });
}

const Tensor& Tensor::uniform_(double low, double high) const {
  HEDDLE_REQUIRE(low <= high && std::isfinite(high - low),
                 "uniform: there is no range from {} to {}", low, high);
  return overwrite("uniform", *this, 0, [&] {
    const Tensor parts = drawn_parts("uniform", *this);
    const Tensor values =
        (draw_uniform(wide_result("uniform", *this)) * (high - low) + low).to(parts.dtype());
    // What rounds up to the open end wraps around.
    apply_into(parts, kCopy, {where(values == high, low, values)});
  });
}

const Tensor& Tensor::normal_(double mean, double deviation) const {
  HEDDLE_REQUIRE(deviation >= 0, "normal: the deviation is {}, and cannot be negative", deviation);
  return overwrite("normal", *this, 0, [&] {
    drawn_parts("normal", *this);
    const Tensor values = randn(shape(), {computed_dtype(dtype()), device()});
    apply_into(*this, kCopy, {values * deviation + mean});
  });
}

}  // namespace heddle
