#include "libs/prim/products.h"

#include <heddle/prim.h>

#include "libs/map.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

// Logarithms are summed as integers, with this many bits after the point.
constexpr int kLevelBits = 22;

enum class ScalingStep : std::uint8_t { measure, scale, restore };

/// `x * 2^exponent`, by two factors that are normal numbers.
Value times_power_of_two(const Value& x, const Value& exponent) {
  const bool single = x.dtype() == DType::f32;
  const int bias = single ? 127 : 1023;
  const auto power = [&](const Value& e) {
    return bitcast(cast(e + bias, single ? DType::i32 : DType::i64) << (single ? 23 : 52),
                   x.dtype());
  };
  const Value half = clamp(exponent >> 1, 1 - bias, bias);
  return x * power(half) * power(clamp(exponent - half, 1 - bias, bias));
}

void trace_scaling(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const libs::Array levels = inputs.array("levels").select(libs::leading(at));
  const libs::Array scaled = inputs.array("scaled").select(at);
  const Value& i = at.back();
  const Value x = cast(libs::load_at(inputs.array("x"), at), scaled.dtype());
  const auto level = [&](const Value& place) {
    return levels.load({place}, 1, {.when = place >= 0}) >> kLevelBits;
  };
  const auto step = inputs.choice<ScalingStep>("step");
  if (step == ScalingStep::measure) {
    const Value size = log2(abs(x));
    return levels.store({i}, round(select(isfinite(size), size, 0) * (1 << kLevelBits)));
  }
  if (step == ScalingStep::scale)
    return scaled.store({}, times_power_of_two(x, level(i - 1) - level(i)));
  inputs.array("out").select(at).store(
      {}, times_power_of_two(scaled.load({}), level(i - inputs.scalar("lag"))));
}

}  // namespace

void scan_scaled(const Stream& stream, const View& out, const View& x, bool exclusive,
                 const std::function<void(const View&)>& scan) {
  static libs::Map map("scan_scaling", trace_scaling);
  const View levels = libs::scratch(stream, DType::i64, x.shape());
  const View scaled = libs::scratch(stream, libs::wide_dtype(out.dtype()), x.shape());
  const auto run = [&](ScalingStep step) {
    libs::Arguments arguments;
    arguments.out("out", out).in("x", x).out("levels", levels).out("scaled", scaled);
    map.launch(stream, x.shape(), arguments.choice("step", step).count("lag", exclusive ? 1 : 0));
  };
  run(ScalingStep::measure);
  inclusive_scan(stream, levels, levels, -1);
  run(ScalingStep::scale);
  scan(scaled);
  run(ScalingStep::restore);
}

}  // namespace heddle::prim
