// Arrays of independent numbers. A thread turns Philox's words into up to four neighbours.
#include <heddle/prim.h>

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/math.h"
#include "libs/nest.h"
#include "libs/rng/variates.h"
#include "libs/views.h"

namespace heddle::rng {

using namespace kernel;

namespace {

constexpr int kFillThreads = 256;
// They share one schedule of keys.
constexpr int kFillTrips = 8;

enum class Fill : std::uint8_t { uniform, normal, exponential, bernoulli, dropout, integers, bits };

int numbers_a_counter(Fill fill, DType dtype) {
  if (fill == Fill::integers || fill == Fill::bits) return 1;
  return fill <= Fill::exponential && dtype == DType::f64 ? 2 : 4;
}

class Filler {
 public:
  Filler(Fill fill, const libs::Inputs& inputs) : fill_(fill), inputs_(inputs) {}

  void trace() const {
    const Value count = inputs_.scalar("count");
    const Value start = cast(block_index(), DType::i64) * (block_size() * kFillTrips);
    const auto counter_at = [&](const Value& trip) {
      return start + (trip * block_size() + thread_index());
    };
    const bool has_vectors = lanes_ > 1 && out_.is_contiguous() && x_contiguous();
    // A GPU's issue slots bound the floats, so a block that is not the last checks no bounds.
    if (has_vectors && fill_ <= Fill::exponential && !target().has(Feature::serial_blocks)) {
      const Value is_whole = (start + block_size() * kFillTrips) * lanes_ <= count;
      if_(is_whole, [&] {
        for (const Value trip : range(kFillTrips).unroll(4))
          write(counter_at(trip) * lanes_, concatenate(draw(counter_at(trip))));
      });
      return_if(is_whole);
    }
    for (const Value trip : range(kFillTrips).unroll(1)) {
      const Value counter = counter_at(trip);
      const Value first = counter * lanes_;
      if_(first < count, [&] {
        const std::vector<Value> numbers = draw(counter);
        const auto singly = [&] {
          for (int i = 0; i < lanes_; ++i)
            if_(first + i < count, [&] { write(first + i, numbers[i]); });
        };
        if (!has_vectors) return singly();
        if_(first + lanes_ <= count, [&] { write(first, concatenate(numbers)); }, singly);
      });
    }
  }

 private:
  libs::Flat x() const { return {inputs_, "x", "x_loops"}; }
  bool x_contiguous() const { return !inputs_.has("x") || x().is_contiguous(); }
  Value parameter(std::string_view name) const { return inputs_.scalar(name); }

  std::vector<Value> draw(const Value& counter) const {
    if (fill_ == Fill::integers)
      return {cast(philox_.integer(counter, parameter("span")), DType::i64) + parameter("low")};
    const Words words = philox_.words(counter);
    if (fill_ == Fill::bits) return {cast(words[0], DType::u64) << 32 | cast(words[1], DType::u64)};
    if (fill_ == Fill::uniform) return uniforms(words, wide_);
    if (fill_ == Fill::normal) return normals(words, wide_);
    if (fill_ == Fill::exponential) return exponentials(words, wide_);
    return {words.begin(), words.end()};
  }

  Value is_below(const Value& words, const Value& position) const {
    if (!inputs_.has("chances")) return (words < parameter("bound")) | parameter("certain");
    const Value given = x().load(position, {.aligned = true}, words.lanes());
    const Value chance = cast(given, libs::wide_dtype(given.dtype()));
    const Value valid = cast((chance >= 0) & (chance <= 1), DType::i32);
    assert_(reduce_lanes(valid, Combine::min) == 1,
            "bernoulli: a probability of {} is not from 0 to 1", chance);
    return (chance >= 1) | (words < cast(select(chance < 1, chance, 0) * 0x1p32, DType::u32));
  }

  Value finish(const Value& position, const Value& numbers) const {
    if (fill_ == Fill::bernoulli) return cast(is_below(numbers, position), DType::i32);
    if (fill_ == Fill::dropout) {
      const Value given = cast(x().load(position, {.aligned = true}, numbers.lanes()), wide_);
      return given * select(is_below(numbers, position), 0, parameter("scale"));
    }
    if (fill_ > Fill::exponential) return numbers;
    const Value scaled = fma(numbers, parameter("scale"), parameter("shift"));
    const auto rounded = [&](const Value& x) { return cast(cast(x, out_.dtype()), wide_); };
    if (fill_ == Fill::normal) return scaled;
    // The least positive f16.
    if (fill_ == Fill::exponential)
      return out_.dtype() == DType::f16 ? max(scaled, 0x1p-24F) : scaled;
    // What rounds up to the open end wraps around.
    const Value end = min(parameter("high"), rounded(parameter("high")));
    return select(rounded(scaled) < end, scaled, parameter("shift"));
  }

  void write(const Value& position, const Value& numbers) const {
    out_.store(position, finish(position, numbers), {.aligned = true});
  }

  Fill fill_;
  const libs::Inputs& inputs_;
  const Philox philox_ = philox_of(inputs_);
  const libs::Flat out_{inputs_, "out", "out_loops"};
  const DType wide_ = libs::wide_dtype(out_.dtype());
  const int lanes_ = numbers_a_counter(fill_, out_.dtype());
};

void run_fill(const Stream& stream, Fill fill, const View& out, libs::Arguments arguments) {
  static libs::Family<Fill> family("random_fill", [](const Fill& kind, const libs::Inputs& inputs) {
    release_next();
    await_previous();
    Filler(kind, inputs).trace();
  });
  const std::int64_t count = element_count(out.shape());
  libs::Flat::bind(arguments.size("count", count), "out", "out_loops", out, out.dtype(), true);
  const int each = kFillThreads * kFillTrips * numbers_a_counter(fill, out.dtype());
  family.launch(stream, fill, {.block = kFillThreads}, {.blocks = ceil_div(count, each)},
                arguments);
}

/// For `number * scale + shift`.
libs::Arguments scaling(std::string_view name, const Stream& stream, const View& out,
                        const Draw& draw, double scale, double shift) {
  const libs::Checks check(name, stream);
  check.any_floats("the output", out, out.shape());
  const DType wide = libs::wide_dtype(out.dtype());
  const double most =
      wide == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  HEDDLE_REQUIRE(scale <= most && std::abs(shift) <= most,
                 "{}: its parameters are too large for {}", name, out.dtype());
  return drawing(check, draw, out).scalar("scale", wide, scale).scalar("shift", wide, shift);
}

void bind_chance(std::string_view name, libs::Arguments& arguments, double probability) {
  HEDDLE_REQUIRE(probability >= 0 && probability <= 1,
                 "{}: the probability is {}, and must be from 0 to 1", name, probability);
  arguments.scalar("certain", DType::boolean, probability == 1);
  arguments.scalar("bound", DType::u32,
                   probability < 1 ? static_cast<std::uint32_t>(probability * 0x1p32) : 0);
}

}  // namespace

void uniform(const Stream& stream, const View& out, const Draw& draw, double low, double high) {
  HEDDLE_REQUIRE(low <= high && std::isfinite(high - low),
                 "uniform: there is no range from {} to {}", low, high);
  libs::Arguments arguments = scaling("uniform", stream, out, draw, high - low, low);
  const double most = out.dtype() == DType::f16    ? 65504
                      : out.dtype() == DType::bf16 ? 0x1.fep127
                      : out.dtype() == DType::f32  ? 0x1.fffffep127
                                                   : INFINITY;
  HEDDLE_REQUIRE(std::max(-low, high) <= most, "uniform: {} does not hold the range from {} to {}",
                 out.dtype(), low, high);
  run_fill(stream, Fill::uniform, out,
           arguments.scalar("high", libs::wide_dtype(out.dtype()), high));
}

void normal(const Stream& stream, const View& out, const Draw& draw, double mean,
            double deviation) {
  HEDDLE_REQUIRE(deviation >= 0, "normal: the deviation is {}, and cannot be negative", deviation);
  run_fill(stream, Fill::normal, out, scaling("normal", stream, out, draw, deviation, mean));
}

void exponential(const Stream& stream, const View& out, const Draw& draw, double rate) {
  HEDDLE_REQUIRE(rate > 0, "exponential: the rate is {}, and must be positive", rate);
  run_fill(stream, Fill::exponential, out, scaling("exponential", stream, out, draw, 1 / rate, 0));
}

void bernoulli(const Stream& stream, const View& out, const Draw& draw, double probability) {
  libs::Arguments arguments = drawing({"bernoulli", stream}, draw, out);
  bind_chance("bernoulli", arguments, probability);
  run_fill(stream, Fill::bernoulli, out, arguments);
}

void bernoulli(const Stream& stream, const View& out, const Draw& draw, const View& probabilities) {
  const libs::Checks check("bernoulli", stream);
  libs::Arguments arguments = drawing(check, draw, out);
  check.any_floats("the probabilities", probabilities, out.shape());
  check.writable("the output", out, {}, probabilities);
  libs::Flat::bind(arguments, "x", "x_loops", probabilities, probabilities.dtype());
  run_fill(stream, Fill::bernoulli, out, arguments.flag("chances", true));
}

void drop(const libs::Checks& check, const Stream& stream, const View& out, const View& x,
          const Draw& draw, double probability) {
  libs::Arguments arguments = drawing(check, draw, out);
  bind_chance("dropout", arguments, probability);
  libs::Flat::bind(arguments, "x", "x_loops", x, x.dtype());
  arguments.scalar("scale", libs::wide_dtype(out.dtype()),
                   probability < 1 ? 1 / (1 - probability) : 0);
  run_fill(stream, Fill::dropout, out, arguments);
}

void require_whole_numbers(std::string_view name, DType dtype, std::int64_t low,
                           std::int64_t high) {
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

void integers(const Stream& stream, const View& out, const Draw& draw, std::int64_t low,
              std::int64_t high) {
  libs::Arguments arguments = drawing({"integers", stream}, draw, out);
  HEDDLE_REQUIRE(low < high, "integers: there is no number from {} up to {}", low, high);
  require_whole_numbers("integers", out.dtype(), low, high - 1);
  const std::uint64_t span = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  run_fill(stream, Fill::integers, out,
           arguments.size("low", low).scalar("span", DType::u64, span));
}

/// The order of keys of 64 random bits. Two are equal too seldom to matter.
void permutation(const Stream& stream, const View& out, const Draw& draw) {
  const libs::Checks check("permutation", stream);
  check.indices("the output", out, {libs::kAny});
  HEDDLE_REQUIRE(out.size(0) < std::int64_t{1} << 31,
                 "permutation: {} numbers are past the limit of 2^31 - 1", out.size(0));
  const libs::Arguments arguments = drawing(check, draw, out);
  const View keys = libs::scratch(stream, DType::u64, out.shape());
  run_fill(stream, Fill::bits, keys, arguments);
  prim::sort(stream, {}, out, keys, 0);
}

}  // namespace heddle::rng
