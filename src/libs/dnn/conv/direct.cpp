// The schedule for depthwise and other thin groups. Its arrays have the groups last, and a thread
// takes a vector of them where they are neighbours.
#include <heddle/prim.h>

#include "base/math.h"
#include "libs/dnn/conv/problem.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

// Up to here the last axis's taps are spelled out, so that their loads are in flight together.
constexpr std::int64_t kMostSpelledTaps = 7;
constexpr std::int64_t kPixelsOfThread = 128;
// Enough threads for any device.
constexpr std::int64_t kMostPartSums = 1 << 21;

class DirectSums {
 public:
  DirectSums(const libs::Inputs& inputs, const libs::Coordinates& at) : inputs_(inputs), at_(at) {}

  /// At [N, places..., K, G].
  void trace_output() {
    const libs::Coordinates pixel(at_.begin(), at_.end() - 2);
    const Value& filter = at_.end()[-2];
    for (const Value channel : range(inputs_.scalar("channels")).unroll(1)) {
      each_tap({}, [&](const libs::Coordinates& tap) {
        const libs::Array weights = inputs_.array("weights").select({&filter, 1}).select(tap);
        sum_ += patch(pixel, tap, channel) * load(weights.select({&channel, 1}));
      });
    }
    if (inputs_.has("bias")) sum_ += load(inputs_.array("bias").select({&filter, 1}));
    store("image");
  }

  /// At [parts, K, taps..., C, G]. A part is every `parts`th pixel.
  void trace_gradient() {
    const libs::Coordinates tap(at_.begin() + 2, at_.end() - 2);
    for (const Value i :
         range(at_[0], inputs_.scalar("pixel_count"), inputs_.scalar("parts")).unroll(4)) {
      const libs::Coordinates pixel = libs::unravel(inputs_, "pixels", i);
      sum_ += patch(pixel, tap, at_.end()[-2]) *
              load(inputs_.array("image").select(pixel).select({&at_[1], 1}));
    }
    store("weights");
  }

 private:
  Value load(const libs::Array& groups, const Value& when = true) const {
    return cast(groups.load({group_}, lanes_, {.when = when, .aligned = true}), dtype_);
  }
  void store(std::string_view name) const {
    inputs_.array(name).select(libs::leading(at_)).store({group_}, sum_, {.aligned = true});
  }

  void each_tap(const libs::Coordinates& tap,
                const std::function<void(const libs::Coordinates&)>& visit) const {
    if (tap.size() == sides_.size()) return visit(tap);
    const auto with = [&](const Value& place) {
      libs::Coordinates next = tap;
      next.push_back(place);
      each_tap(next, visit);
    };
    if (tap.size() + 1 == sides_.size() && inputs_.has("spelled_taps")) {
      for (int i = 0; i < inputs_.choice("spelled_taps"); ++i) with(i);
    } else {
      for (const Value i : range(inputs_.scalars("taps")[tap.size()]).unroll(1)) with(i);
    }
  }

  Value patch(const libs::Coordinates& pixel, const libs::Coordinates& tap,
              const Value& channel) const {
    libs::Coordinates source{pixel[0]};
    Variable inside = true;
    for (std::size_t i = 0; i < tap.size(); ++i) {
      const Value stride = inputs_.has("unit_stride") && i + 1 == tap.size()
                               ? Value(1)
                               : inputs_.scalars("stride")[i];
      source.push_back(pixel[i + 1] * stride + inputs_.scalars("origin")[i] +
                       tap[i] * inputs_.scalars("dilation")[i]);
      inside &= (source.back() >= 0) & (source.back() < sides_[i]);
    }
    source.push_back(channel);
    return load(inputs_.array("x").select(source), inside);
  }

  const libs::Inputs& inputs_;
  const libs::Coordinates& at_;
  const std::vector<Value> sides_ = inputs_.scalars("side");
  const int lanes_ = inputs_.choice("lanes");
  const Value group_ = at_.back() * lanes_;
  const DType dtype_ = libs::wide_dtype(inputs_.array("x").dtype());
  Variable sum_ = constant({dtype_, lanes_}, 0);
};

}  // namespace

void convolve_directly(const Stream& stream, const ConvProblem& problem) {
  static libs::Map output("conv_direct",
                          [](const libs::Inputs& inputs, const libs::Coordinates& at) {
                            DirectSums(inputs, at).trace_output();
                          });
  static libs::Map gradient("conv_direct_gradient",
                            [](const libs::Inputs& inputs, const libs::Coordinates& at) {
                              DirectSums(inputs, at).trace_gradient();
                            });
  const View x = libs::moved_last(problem.x, 0);
  const View image = libs::moved_last(problem.image, 0);
  const View weights = libs::moved_last(problem.weights, 0);
  const bool along_groups = libs::fastest_axis(x) == x.rank() - 1;
  const bool has_vectors =
      !stream.device().target().has(Feature::serial_blocks) && libs::has_whole_vectors(x);
  const int lanes = has_vectors ? 16 / size_of(x.dtype()) : 1;
  libs::Arguments arguments;
  problem.bind_geometry(arguments.in("x", x).choice("lanes", lanes));
  // It lets a core load neighbours together.
  arguments.flag("unit_stride", problem.stride.back() == 1);
  if (!problem.sums_pixels) {
    const Shape taps(weights.shape().begin() + 1, weights.shape().end() - 2);
    for (const std::int64_t count : taps) arguments.count("taps", count);
    if (taps.back() <= kMostSpelledTaps) arguments.choice("spelled_taps", taps.back());
    arguments.out("image", image)
        .in("weights", along_groups ? libs::dense(stream, weights) : weights);
    arguments.in("bias", libs::moved_last(problem.bias, 0)).count("channels", x.size(-2));
    return output.launch(stream, libs::resized(image.shape(), -1, x.size(-1) / lanes), arguments,
                         {libs::fastest_axis(image)});
  }

  const std::int64_t pixels = element_count(problem.pixel_shape());
  Shape shape = weights.shape();
  const std::int64_t most_parts =
      ceil_div(kMostPartSums, std::max<std::int64_t>(element_count(shape), 1));
  shape.insert(shape.begin(), std::min(ceil_div(pixels, kPixelsOfThread), most_parts));
  const View parts = libs::scratch(stream, libs::wide_dtype(x.dtype()), shape);
  arguments.out("weights", parts)
      .in("image", image)
      .count("pixel_count", pixels)
      .count("parts", shape[0]);
  if (pixels > 0) libs::bind_shape(arguments, "pixels", problem.pixel_shape());
  gradient.launch(stream, libs::resized(shape, -1, x.size(-1) / lanes), arguments,
                  {along_groups ? -1 : 0});
  prim::reduce(stream, weights, parts, 0);
}

}  // namespace heddle::dnn
