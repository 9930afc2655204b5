#include "libs/rng/variates.h"

#include <bit>
#include <numbers>

namespace heddle::rng {

using namespace kernel;

namespace {

/// An unsigned integer of the dtype's width for each number.
std::vector<Value> random_bits(const Words& words, DType dtype) {
  if (dtype == DType::f32) return {words.begin(), words.end()};
  const auto both = [&](int i) {
    return cast(words.at(i), DType::u64) << 32 | cast(words.at(i + 1), DType::u64);
  };
  return {both(0), both(2)};
}

/// The first terms of a power series in `z`.
Value series(const Value& z, int terms, double (*coefficient)(int)) {
  Variable sum = constant(z.dtype(), coefficient(terms - 1));
  for (int k = terms - 2; k >= 0; --k) sum = fma(sum, z, coefficient(k));
  return sum;
}

double signed_inverse_factorial(int n) {
  double term = n / 2 % 2 == 0 ? 1 : -1;
  for (int i = 2; i <= n; ++i) term /= i;
  return term;
}

Value minus_log_near_one(const Value& m) {
  if (m.dtype() == DType::f64) {
    // log(m) = 2 * atanh(s).
    const Value s = (m - 1) / (m + 1);
    return s * series(s * s, 11, [](int k) { return -2.0 / (2 * k + 1); });
  }
  // The fit "log" of scripts/fit_polynomials.py, which spares a division. Seeds depend on it.
  static constexpr std::array kFit{-0.5,         0.333333313,  -0.250008255,
                                   0.200012639,  -0.166232258, 0.142008021,
                                   -0.131604627, 0.127683178,  -0.0764206722};
  const Value f = m - 1;
  return fma(f * f, series(f, kFit.size(), [](int k) { return -kFit.at(k); }), -f);
}

/// `-log(u)` for a `u` strictly between 0 and 1. Near 0, it takes all 32 bits of a word.
Value exponential_of(const Value& bits) {
  if (bits.dtype() == DType::u32) return minus_log(open_fraction(bits));
  return minus_log((cast(bits >> 12, DType::f64) + 0.5) * 0x1p-52);
}

template <class Numbers>
Val<float> own_of_four(const Philox& philox, const Value& position, const Numbers& numbers) {
  const std::vector<Value> four = numbers(philox.words(position >> 2), DType::f32);
  const Value odd = (position & 1) != 0;
  return Val<float>(
      select((position & 2) != 0, select(odd, four[3], four[2]), select(odd, four[1], four[0])));
}

}  // namespace

Value open_fraction(const Value& word) {
  return min((cast(word, DType::f32) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
}

/// x = 2^e * m, with m within a factor of sqrt(2) of 1.
Value minus_log(const Value& x) {
  const bool single = x.dtype() == DType::f32;
  constexpr double kLeast = std::numbers::sqrt2 / 2;
  const std::int64_t least = single ? std::bit_cast<std::int32_t>(static_cast<float>(kLeast))
                                    : std::bit_cast<std::int64_t>(kLeast);
  const int fraction = single ? 23 : 52;
  const Value pattern = bitcast(x, single ? DType::i32 : DType::i64);
  const Value e = (pattern - least) >> fraction;
  const Value m = bitcast(pattern - (e << fraction), x.dtype());
  return fma(cast(cast(e, DType::i32), x.dtype()), -std::numbers::ln2, minus_log_near_one(m));
}

std::vector<Value> uniforms(const Words& words, DType dtype) {
  std::vector<Value> numbers;
  for (const Value& bits : random_bits(words, dtype))
    numbers.push_back(dtype == DType::f32 ? cast(bits >> 8, dtype) * 0x1p-24F
                                          : cast(bits >> 11, dtype) * 0x1p-53);
  return numbers;
}

std::vector<Value> exponentials(const Words& words, DType dtype) {
  std::vector<Value> numbers;
  for (const Value& bits : random_bits(words, dtype)) numbers.push_back(exponential_of(bits));
  return numbers;
}

/// The Box-Muller transform. Two bits choose a quarter of the circle, and the rest an angle in it.
std::vector<Value> normals(const Words& words, DType dtype) {
  const bool single = dtype == DType::f32;
  const DType whole = single ? DType::i32 : DType::i64;
  const int terms = single ? 5 : 9;
  const std::vector<Value> bits = random_bits(words, dtype);
  std::vector<Value> numbers;
  for (std::size_t i = 0; i < bits.size(); i += 2) {
    const Value size = sqrt(2 * exponential_of(bits[i]));
    const Value turn = cast(bits[i + 1], whole);
    const Value radius = select(turn < 0, -size, size);
    const Value angle = cast(turn << 2, dtype) * (std::numbers::pi * (single ? 0x1p-33 : 0x1p-65));
    const Value z = angle * angle;
    const Value cosine = series(z, terms, [](int k) { return signed_inverse_factorial(2 * k); });
    const Value sine =
        angle * series(z, terms, [](int k) { return signed_inverse_factorial(2 * k + 1); });
    const Value swaps = (turn << 1) < 0;
    numbers.push_back(radius * select(swaps, sine, cosine));
    numbers.push_back(radius * select(swaps, cosine, sine));
  }
  return numbers;
}

Val<float> Philox::uniform(const Value& position) const {
  return own_of_four(*this, position, uniforms);
}
Val<float> Philox::normal(const Value& position) const {
  return own_of_four(*this, position, normals);
}
Val<float> Philox::exponential(const Value& position) const {
  return own_of_four(*this, position, exponentials);
}

/// Lemire's method. After a rejection, the unused half of the words is the next key.
Val<std::uint64_t> Philox::integer(const Value& position, const Value& count) const {
  const Value span = cast(count, DType::u64);
  const std::vector<Value> first = random_bits(words(position), DType::f64);
  Variable bits = first[0];
  Variable key = first[1];
  if_(bits * span < span, [&] {
    const Value excess = (0 - span) % span;
    while_([&] { return bits * span < excess; },
           [&] {
             const std::vector<Value> next =
                 random_bits(Philox(key, draws_).words(position), DType::f64);
             bits = next[0];
             key = next[1];
           });
  });
  return Val<std::uint64_t>(multiply_high(bits, span));
}

}  // namespace heddle::rng
