#include "data/images/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace heddle::data::images {
namespace {

// A byte times a weight, and the overshoot of a sum of those, fit 32 bits.
constexpr int kWeightBits = 22;

/// Keys's cubic with a = -1/2.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

struct Taps {
  std::int64_t first;
  std::vector<std::int32_t> weights;
};

Taps taps_for(std::int64_t index, std::int64_t from, std::int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(step, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * step;
  const auto bound = [&](double side) {
    const double place = std::floor(centre + side * 2 * stretch + 0.5);
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(place), 0, from);
  };
  std::vector<double> exact;
  for (std::int64_t i = bound(-1); i < bound(1); ++i)
    exact.push_back(cubic((static_cast<double>(i) - centre + 0.5) * (1 / stretch)));
  const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
  Taps taps{bound(-1), {}};
  for (const double weight : exact)
    taps.weights.push_back(
        static_cast<std::int32_t>(std::lround(weight / total * (1 << kWeightBits))));
  return taps;
}

std::uint8_t to_byte(std::int32_t sum) {
  return static_cast<std::uint8_t>(
      std::clamp((sum + (1 << (kWeightBits - 1))) >> kWeightBits, 0, 255));
}

Planes resize_rows(const Planes& image, std::int64_t width) {
  std::vector<Taps> columns;
  columns.reserve(width);
  for (std::int64_t x = 0; x < width; ++x) columns.push_back(taps_for(x, image.width, width));
  Planes result{image.height, width, std::vector<std::uint8_t>(3 * image.height * width)};
  auto out = result.bytes.begin();
  for (auto row = image.bytes.begin(); row != image.bytes.end(); row += image.width) {
    for (const auto& [first, weights] : columns)
      *out++ = to_byte(std::inner_product(weights.begin(), weights.end(), row + first, 0));
  }
  return result;
}

Planes resize_columns(const Planes& image, std::int64_t height) {
  const std::int64_t width = image.width;
  Planes result{height, width, std::vector<std::uint8_t>(3 * height * width)};
  std::vector<std::int32_t> sums(width);
  for (std::int64_t y = 0; y < height; ++y) {
    const Taps taps = taps_for(y, image.height, height);
    for (std::int64_t plane = 0; plane < 3; ++plane) {
      std::ranges::fill(sums, 0);
      const std::uint8_t* row = &image.bytes[(plane * image.height + taps.first) * width];
      for (const std::int32_t weight : taps.weights) {
        for (std::int32_t& sum : sums) sum += weight * *row++;
      }
      std::ranges::transform(sums, &result.bytes[(plane * height + y) * width], to_byte);
    }
  }
  return result;
}

}  // namespace

Planes resize(const Planes& image, std::int64_t height, std::int64_t width) {
  return resize_columns(resize_rows(image, width), height);
}

}  // namespace heddle::data::images
