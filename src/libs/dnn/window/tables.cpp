#include "libs/dnn/window/windows.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

// Of Keys's cubic convolution, as in PyTorch and OpenCV.
constexpr double kCubicSlope = -0.75;

int taps_of(WindowRule rule) {
  return rule == WindowRule::cubic ? 4 : rule == WindowRule::linear ? 2 : 1;
}

/// The window of one of the output's places. Its numbers are i64.
class Window {
 public:
  Window(const libs::Inputs& inputs, const Value& place)
      : inputs_(inputs), place_(cast(place, DType::i64)) {}

  /// Its first and its last place, which may lie outside. Neither falls as the place rises.
  std::array<Value, 2> bounds() const {
    if (rule_ == WindowRule::sliding) {
      const Value first = place_ * number("stride") - number("padding");
      return {first, first + (number("length") - 1) * number("dilation")};
    }
    if (rule_ == WindowRule::adaptive) {
      return {place_ * size_ / number("outputs"), ((place_ + 1) * size_ - 1) / number("outputs")};
    }
    return {tap(0), tap(taps_of(rule_) - 1)};
  }

  /// Those inside: the first, and the one past the last.
  std::array<Value, 2> span() const {
    const auto [first, last] = bounds();
    const Value step = number("dilation");
    return {first + (max(-first, 0) + step - 1) / step * step, min(last + 1, size_)};
  }

  Value weight(const Value& place) const {
    if (rule_ >= WindowRule::sliding) {
      const auto [first, last] = bounds();
      const Value margin = select(number("count_padding"), number("padding"), 0);
      const Value count = min(last + 1, size_ + margin) - max(first, -margin);
      return select(number("weight") != 0, number("weight"), 1 / cast(count, dtype_));
    }
    // The taps past an edge all fall on it.
    Variable sum = constant(dtype_, 0);
    for (int i = 0; i < taps_of(rule_); ++i) sum += select(tap(i) == place, tap_weight(i), 0);
    return sum;
  }

 private:
  Value number(std::string_view name) const { return inputs_.scalar(name); }

  Value source() const {
    const Value place = cast(place_, dtype_);
    const Value scale = number("scale");
    if (rule_ == WindowRule::nearest) return cast(place * scale, DType::f32);
    if (rule_ == WindowRule::nearest_exact) return cast((place + 0.5) * scale, DType::f32);
    const Value centre =
        select(number("align_corners"), place * scale, (place + 0.5) * scale - 0.5);
    return rule_ == WindowRule::linear ? max(centre, 0) : centre;
  }
  Value base() const {
    return min(cast(cast(clamp(floor(source()), -1, 1 << 30), DType::i32), DType::i64), size_ - 1);
  }
  Value tap(int i) const {
    return clamp(base() + (rule_ == WindowRule::cubic ? i - 1 : i), 0, size_ - 1);
  }

  Value tap_weight(int i) const {
    if (taps_of(rule_) == 1) return constant(dtype_, 1);
    const Value t = clamp(source() - cast(base(), dtype_), 0, 1);
    if (rule_ == WindowRule::linear) return i == 0 ? 1 - t : t;
    const Value d = abs(t - (i - 1));
    if (i == 1 || i == 2) return ((kCubicSlope + 2) * d - (kCubicSlope + 3)) * d * d + 1;
    return kCubicSlope * (((d - 5) * d + 8) * d - 4);
  }

  const libs::Inputs& inputs_;
  Value place_;
  WindowRule rule_ = inputs_.choice<WindowRule>("rule");
  DType dtype_ = inputs_.array("weights").dtype();
  Value size_ = number("inputs");
};

void trace_tables(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Value& place = at[0];
  const Value outputs = inputs.scalar("outputs");
  if_(place < outputs, [&] {
    const Window window(inputs, place);
    const auto [first, end] = window.span();
    inputs.array("spans").store({place, 0}, min(first, inputs.scalar("inputs")));
    inputs.array("spans").store({place, 1}, end);
    for (int i = 0; i < taps_of(inputs.choice<WindowRule>("rule")); ++i)
      inputs.array("weights").store({place, i}, window.weight(first + i));
  });
  if (!inputs.has("reaches")) return;
  if_(place < inputs.scalar("inputs"), [&] {
    // Those that have ended before the place, and those that have begun by it.
    for (int side = 0; side < 2; ++side) {
      const Value count = prim::count_while(outputs, [&](const Value& output) {
        return Window(inputs, output).bounds().at(1 - side) < place + side;
      });
      inputs.array("reaches").store({place, side}, count);
    }
  });
}

}  // namespace

void Windows::bind(const Stream& stream, libs::Arguments& arguments, DType dtype,
                   bool backward) const {
  static libs::Map tabulate("window_tables", trace_tables);
  const View spans = libs::scratch(stream, DType::i32, {outputs, 2});
  const View reaches = backward ? libs::scratch(stream, DType::i32, {inputs, 2}) : View();
  const View weights = libs::scratch(stream, dtype, {outputs, taps_of(rule)});
  libs::Arguments own;
  own.out("spans", spans).out("reaches", reaches).out("weights", weights).choice("rule", rule);
  own.size("inputs", inputs).size("outputs", outputs).size("length", length).size("stride", stride);
  own.size("padding", padding).size("dilation", dilation).scalar("weight", dtype, weight);
  own.scalar("count_padding", DType::boolean, count_padding).scalar("scale", dtype, scale);
  own.scalar("align_corners", DType::boolean, align_corners);
  tabulate.launch(stream, {std::max(backward ? inputs : 0, outputs)}, own);
  // A pooling window's places all have its one weight.
  const View each =
      rule < WindowRule::sliding ? weights : libs::with_axis(weights.select(1, 0), 1, 2);
  arguments.in("spans", spans).in("reaches", reaches).in("weights", each);
  arguments.count("dilation", dilation).size("side", inputs);
}

}  // namespace heddle::dnn
