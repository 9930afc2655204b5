#include <heddle/dnn/layers.h>
#include <heddle/rng.h>
#include <heddle/tensor.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/fail.h"
#include "libs/rng/variates.h"
#include "tensor/checks.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/library.h"
#include "tensor/operators/options.h"
#include "tensor/operators/overwrite.h"
#include "tensor/operators/parts.h"
#include "tensor/operators/reduce.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

constexpr Pointwise kShiftedNoise{"normal", Typing::floating, [](X noise, X mean, X deviation) {
                                    return select(deviation >= 0, fma(noise, deviation, mean), NAN);
                                  }};

Tensor next_draw(const char* name, const Device& device, const MaybeGenerator& generator) {
  if (!generator) return Generator::of(device).next();
  HEDDLE_REQUIRE(generator->device() == device, "{}: the generator is on {}, and the result on {}",
                 name, generator->device().name(), device.name());
  return generator->next();
}

using Fill =
    std::function<void(const Stream&, const View& out, const rng::Draw&, const View& operand)>;

const Tensor& fill(const char* name, const Tensor& out, const MaybeGenerator& generator,
                   const Fill& call, const Tensor& operand = {}) {
  run_library(name, {out}, {next_draw(name, out.device(), generator), operand},
              [call](const Stream& stream, Views writes, Views reads) {
                call(stream, writes[0], rng::Draw(reads[0].buffer()), reads[1]);
              });
  return out;
}

using Distribution = void (*)(const Stream&, const View&, const rng::Draw&, double, double);

/// A complex number's parts are drawn alike.
Tensor fill_floats(const char* name, const Tensor& out, const MaybeGenerator& generator,
                   Distribution distribution, double first, double second) {
  HEDDLE_REQUIRE(is_continuous(out.dtype()), "{}: the dtype is {}, and must be a floating one",
                 name, out.dtype());
  require_arithmetic(name, out.dtype());
  fill(name, real_parts(out), generator,
       [=](const Stream& stream, const View& parts, const rng::Draw& draw,
           const View& /*operand*/) { distribution(stream, parts, draw, first, second); });
  return out;
}

Tensor fill_normal(const char* name, const Tensor& out, const MaybeGenerator& generator,
                   double mean = 0, double deviation = 1) {
  if (!is_complex(out.dtype()))
    return fill_floats(name, out, generator, rng::normal, mean, deviation);
  // The two parts share the variance.
  fill_floats(name, out, generator, rng::normal, 0, deviation / std::numbers::sqrt2);
  return mean == 0 ? out : apply_into(out, kCopy, {out + mean});
}

void fill_chances(const Tensor& out, const Tensor& chances, const MaybeGenerator& generator) {
  require_floating("bernoulli", chances);
  fill(
      "bernoulli", out, generator,
      [](const Stream& stream, const View& flags, const rng::Draw& draw, const View& each) {
        rng::bernoulli(stream, flags, draw, each);
      },
      chances);
}

void fill_whole_numbers(const char* name, const Tensor& out, std::int64_t low, std::int64_t high,
                        const MaybeGenerator& generator) {
  HEDDLE_REQUIRE(low < high, "{}: there is no number from {} up to {}", name, low, high);
  rng::require_whole_numbers(name, out.dtype(), low, high - 1);
  fill(name, out, generator,
       [=](const Stream& stream, const View& numbers, const rng::Draw& draw,
           const View& /*operand*/) { rng::integers(stream, numbers, draw, low, high); });
}

Tensor new_result(const Shape& shape, const TensorOptions& options, DType usual) {
  return make_result(queue_for(options), options.dtype.value_or(usual), shape);
}

/// Positions count along the axes in that order.
Tensor drop_out(const Tensor& x, const Tensor& draw, double probability, const Dims& order) {
  Primitive call("dropout", {x});
  call.save(draw);
  const Tensor out = make_result_like(x, {});
  run_library("dropout", {out.permute(order)}, {draw, x.permute(order)},
              [=](const Stream& stream, Views writes, Views reads) {
                dnn::dropout(stream, writes[0], reads[1], rng::Draw(reads[0].buffer()),
                             probability);
              });
  return call.result(out, [=](const Backward& back) -> Gradients {
    return {drop_out(back.grad(), back.saved(0), probability, order)};
  });
}

}  // namespace

Tensor rand(const Shape& shape, const TensorOptions& options, const MaybeGenerator& generator) {
  return made(
      fill_floats("rand", new_result(shape, options, DType::f32), generator, rng::uniform, 0, 1),
      options);
}
Tensor rand_like(const Tensor& model, const TensorOptions& options,
                 const MaybeGenerator& generator) {
  return made(fill_floats("rand", make_result_like(model, options), generator, rng::uniform, 0, 1),
              options);
}

Tensor randn(const Shape& shape, const TensorOptions& options, const MaybeGenerator& generator) {
  return made(fill_normal("randn", new_result(shape, options, DType::f32), generator), options);
}
Tensor randn_like(const Tensor& model, const TensorOptions& options,
                  const MaybeGenerator& generator) {
  return made(fill_normal("randn", make_result_like(model, options), generator), options);
}

Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& deviation,
              const MaybeGenerator& generator) {
  const auto& spread = Access::scalar_of(deviation);
  HEDDLE_REQUIRE(!spread || !Access::scalar_of(mean),
                 "normal: two numbers give no shape; use randn");
  HEDDLE_REQUIRE(!spread || spread->to<double>() >= 0,
                 "normal: the deviation must not be negative");
  const NoGrad off_the_tape;
  const Tensor model = spread ? Access::tensor_of(mean) : mean + Access::tensor_of(deviation);
  require_floating("normal", model);
  const Tensor noise =
      randn(model.shape(), {accumulator_for(model.dtype()), model.device()}, generator);
  return apply(kShiftedNoise, {noise, mean, deviation}).to(model.dtype());
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
               const TensorOptions& options, const MaybeGenerator& generator) {
  const Tensor out = new_result(shape, options, DType::i64);
  fill_whole_numbers("randint", out, low, high, generator);
  return made(out, options);
}

Tensor randint_like(const Tensor& model, std::int64_t low, std::int64_t high,
                    const TensorOptions& options, const MaybeGenerator& generator) {
  return randint(low, high, model.shape(),
                 {options.dtype.value_or(model.dtype()), options.device.value_or(model.device()),
                  options.requires_grad},
                 generator);
}

Tensor randperm(std::int64_t count, const TensorOptions& options, const MaybeGenerator& generator) {
  const DType dtype = options.dtype.value_or(DType::i64);
  rng::require_whole_numbers("randperm", dtype, 0, count - 1);
  HEDDLE_REQUIRE(count < std::int64_t{1} << 31,
                 "randperm: {} numbers are past the limit of 2^31 - 1", count);
  const Tensor out = make_result(queue_for(options), DType::i64, {count});
  fill("randperm", out, generator,
       [](const Stream& stream, const View& numbers, const rng::Draw& draw,
          const View& /*operand*/) { rng::permutation(stream, numbers, draw); });
  return made(out.to(dtype), options);
}

Tensor bernoulli(const Tensor& probabilities, const MaybeGenerator& generator) {
  Tensor out = make_result_like(probabilities, {});
  fill_chances(out, probabilities, generator);
  return out;
}

Tensor multinomial(const Tensor& weights, std::int64_t count, bool replacement,
                   const MaybeGenerator& generator) {
  const char* name = "multinomial";
  require_floating(name, weights);
  HEDDLE_REQUIRE(count > 0, "multinomial: the count is {}, and must be positive", count);
  Tensor out =
      result_beside(weights, DType::i64,
                    joined(leading_shape(name, "the tensor of weights", weights, 1), {count}));
  fill(
      name, as_rows(name, "the result", out, 1), generator,
      [=](const Stream& stream, const View& places, const rng::Draw& draw, const View& rows) {
        rng::multinomial(stream, places, draw, rows, replacement);
      },
      as_rows(name, "the weights", weights.detach(), 1));
  return out;
}

Tensor dropout(const Tensor& x, double probability, bool training,
               const MaybeGenerator& generator) {
  HEDDLE_REQUIRE(probability >= 0 && probability <= 1,
                 "dropout: the probability is {}, and must be from 0 to 1", probability);
  if (!training || probability == 0) return x;
  require_floating("dropout", x);
  Dims order(x.dim());
  std::iota(order.begin(), order.end(), 0);
  const Strides strides = dense_strides_like(region_of(x));
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return strides[axis]; });
  return drop_out(x, next_draw("dropout", x.device(), generator), probability, order);
}

const Tensor& Tensor::bernoulli_(const TensorOrScalar& probability,
                                 const MaybeGenerator& generator) const {
  return overwrite("bernoulli", *this, 0, [&] {
    const auto& number = Access::scalar_of(probability);
    if (!number) {
      const Tensor& given = Access::tensor_of(probability);
      const Tensor chances = given.shares_storage_with(*this) ? given.clone() : given.to(device());
      return fill_chances(*this, chances.expand(shape()), generator);
    }
    fill("bernoulli", *this, generator,
         [chance = number->to<double>()](const Stream& stream, const View& out,
                                         const rng::Draw& draw, const View& /*operand*/) {
           rng::bernoulli(stream, out, draw, chance);
         });
  });
}

const Tensor& Tensor::uniform_(double low, double high, const MaybeGenerator& generator) const {
  return overwrite("uniform", *this, 0,
                   [&] { fill_floats("uniform", *this, generator, rng::uniform, low, high); });
}

const Tensor& Tensor::random_(std::int64_t low, std::int64_t high,
                              const MaybeGenerator& generator) const {
  return overwrite("random", *this, 0,
                   [&] { fill_whole_numbers("random", *this, low, high, generator); });
}

const Tensor& Tensor::normal_(double mean, double deviation,
                              const MaybeGenerator& generator) const {
  return overwrite("normal", *this, 0,
                   [&] { fill_normal("normal", *this, generator, mean, deviation); });
}

const Tensor& Tensor::exponential_(double rate, const MaybeGenerator& generator) const {
  require_floating("exponential", *this);
  return overwrite("exponential", *this, 0, [&] {
    fill("exponential", *this, generator,
         [=](const Stream& stream, const View& out, const rng::Draw& draw,
             const View& /*operand*/) { rng::exponential(stream, out, draw, rate); });
  });
}

}  // namespace heddle
