// The schedule for depthwise and other thin groups. Its arrays have the groups last, and a thread
// takes a vector of them where they are neighbours. On a GPU it takes a run of pixels along the
// last axis too, which share their loads.
#include <heddle/prim.h>

#include <map>

#include "base/math.h"
#include "libs/dnn/conv/problem.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

// Up to here the last axis's taps are spelled out, so that their loads are in flight together.
constexpr std::int64_t kMostSpelledTaps = 7;
constexpr int kRun = 4;
constexpr std::int64_t kPixelsOfThread = 64;
// Enough threads for any device.
constexpr std::int64_t kMostPartSums = 1 << 22;

class DirectSums {
 public:
  DirectSums(const libs::Inputs& inputs, const libs::Coordinates& at) : inputs_(inputs), at_(at) {}

  /// At [N, places..., K, G], where the last place counts runs.
  void trace_output() const {
    const Run run{{at_.begin(), at_.end() - 3}, at_.end()[-3] * run_};
    const Value& filter = at_.end()[-2];
    std::vector<Variable> sums(run_, constant({dtype_, lanes_}, 0));
    for (const Value channel : range(inputs_.scalar("channels")).unroll(1)) {
      each_tap({}, [&](const libs::Coordinates& tap) {
        const libs::Array weights =
            inputs_.array("weights").select({&filter, 1}).select(libs::leading(tap));
        Patches patches(*this, run, tap, channel);
        for (int j = 0; j < spelled_; ++j) {
          const Value weight = load(weights.select(std::vector{tap.back() + j, channel}));
          for (int i = 0; i < run_; ++i) sums[i] += patches.at(i, j) * weight;
        }
      });
    }
    if (inputs_.has("bias")) {
      const Value bias = load(inputs_.array("bias").select({&filter, 1}));
      for (Variable& sum : sums) sum += bias;
    }
    for (int i = 0; i < run_; ++i)
      image_at(run, i, filter).store({group_}, sums[i], {.when = exists(run, i), .aligned = true});
  }

  /// At [parts, K, taps..., C, G], where the last tap counts those that are spelled out together.
  /// A part is every `parts`th run.
  void trace_gradient() const {
    const libs::Coordinates tap(at_.begin() + 2, at_.end() - 2);
    const Value& channel = at_.end()[-2];
    std::vector<Variable> sums(spelled_, constant({dtype_, lanes_}, 0));
    for (const Value number :
         range(at_[0], inputs_.scalar("run_count"), inputs_.scalar("parts")).unroll(kRun / run_)) {
      const libs::Coordinates place = libs::unravel(inputs_, "runs", number);
      const Run run{{place.begin(), place.end() - 1}, place.back() * run_};
      Patches patches(*this, run, tap, channel);
      for (int i = 0; i < run_; ++i) {
        const Value gradient = load(image_at(run, select(exists(run, i), i, Value(0)), at_[1]));
        // A pixel past the end has no gradient, but its zero could meet an infinite input.
        for (int j = 0; j < spelled_; ++j)
          sums[j] = select(exists(run, i), sums[j] + patches.at(i, j) * gradient, sums[j]);
      }
    }
    const libs::Array taps = inputs_.array("weights").select({at_.begin(), at_.end() - 3});
    for (int j = 0; j < spelled_; ++j)
      taps.store({tap.back() + j, channel, group_}, sums[j], {.aligned = true});
  }

 private:
  struct Run {
    libs::Coordinates line;
    Value first;
  };

  /// The input that a run meets at a tap and those spelled out after it.
  class Patches {
   public:
    Patches(const DirectSums& sums, const Run& run, const libs::Coordinates& tap,
            const Value& channel)
        : sums_(sums),
          inputs_(sums.inputs_),
          first_(run.first * stride_ + shift_of(tap, tap.size() - 1)),
          line_(line_of(run, tap, channel)) {}

    Value at(int pixel, int tap) {
      if (!inputs_.has("last_stride"))
        return load(pixel * stride_ + tap * inputs_.scalars("dilation").back());
      const int shift =
          pixel * inputs_.choice("last_stride") + tap * inputs_.choice("last_dilation");
      if (!loaded_.contains(shift)) loaded_.emplace(shift, load(shift));
      return loaded_.at(shift);
    }

   private:
    Value shift_of(const libs::Coordinates& tap, std::size_t axis) const {
      return inputs_.scalars("origin")[axis] + tap[axis] * inputs_.scalars("dilation")[axis];
    }

    /// With "clamps", the padding is read at the edge and then dropped. A GPU's compiler would make
    /// a branch of each guarded vector, and wait for them in turn.
    Value reached(const Value& place, std::size_t axis, Variable& inside) const {
      const Value side = inputs_.scalars("side")[axis];
      inside &= (place >= 0) & (place < side);
      return inputs_.has("clamps") ? clamp(place, 0, side - 1) : place;
    }

    libs::Array line_of(const Run& run, const libs::Coordinates& tap, const Value& channel) {
      libs::Coordinates at{run.line[0]};
      for (std::size_t axis = 0; axis + 1 < tap.size(); ++axis) {
        const Value place = run.line[axis + 1] * inputs_.scalars("stride")[axis];
        at.push_back(reached(place + shift_of(tap, axis), axis, has_line_));
      }
      at.push_back(channel);
      return inputs_.array("x").select(at);
    }

    Value load(const Operand<>& shift) const {
      Variable inside = has_line_;
      const Value place = reached(first_ + shift, inputs_.scalars("side").size() - 1, inside);
      if (!inputs_.has("clamps")) return sums_.load(line_.select({&place, 1}), inside);
      const Value stored = line_.load({place, sums_.group_}, sums_.lanes_, {.aligned = true});
      const Value words = select(inside, bitcast(stored, {DType::u32, 4}), 0);
      return cast(bitcast(words, stored.type()), sums_.dtype_);
    }

    const DirectSums& sums_;
    const libs::Inputs& inputs_;
    const Value stride_ = inputs_.has("last_stride") ? Value(inputs_.choice("last_stride"))
                                                     : inputs_.scalars("stride").back();
    const Value first_;
    Variable has_line_ = true;
    const libs::Array line_;  // [places, G].
    std::map<int, Value> loaded_;
  };

  Value load(const libs::Array& groups, const Value& when = true) const {
    return cast(groups.load({group_}, lanes_, {.when = when, .aligned = true}), dtype_);
  }
  Value exists(const Run& run, int pixel) const {
    if (pixel == 0 || !inputs_.has("width")) return true;
    return run.first + pixel < inputs_.scalar("width");
  }
  libs::Array image_at(const Run& run, const Operand<>& pixel, const Value& filter) const {
    return inputs_.array("image").select(run.line).select(std::vector{run.first + pixel, filter});
  }

  /// Visits all but the taps that are spelled out after another.
  void each_tap(const libs::Coordinates& tap,
                const std::function<void(const libs::Coordinates&)>& visit) const {
    const std::vector<Value> counts = inputs_.scalars("taps");
    if (tap.size() == counts.size()) return visit(tap);
    const auto with = [&](const Value& place) {
      libs::Coordinates next = tap;
      next.push_back(place);
      each_tap(next, visit);
    };
    if (tap.size() + 1 == counts.size() && spelled_ > 1) return with(0);
    for (const Value i : range(counts[tap.size()]).unroll(1)) with(i);
  }

  const libs::Inputs& inputs_;
  const libs::Coordinates& at_;
  const int lanes_ = inputs_.choice("lanes");
  const int run_ = inputs_.choice("run");
  const int spelled_ = inputs_.choice("spelled_taps");
  const Value group_ = at_.back() * lanes_;
  const DType dtype_ = libs::wide_dtype(inputs_.array("x").dtype());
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
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  const int lanes = !serial && libs::has_whole_vectors(x) ? 16 / size_of(x.dtype()) : 1;
  const int run = serial ? 1 : kRun;
  const std::int64_t width = image.size(-3);
  const std::int64_t spelled = weights.size(-3) <= kMostSpelledTaps ? weights.size(-3) : 1;
  libs::Arguments arguments;
  problem.bind_geometry(arguments.in("x", x.transpose(-3, -2)).choice("lanes", lanes));
  arguments.flag("clamps", lanes > 1 && !libs::is_empty(x));
  arguments.choice("run", run).choice("spelled_taps", spelled);
  if (width % run != 0) arguments.count("width", width);
  // These show which loads are the same, and let a core load neighbours together.
  if (problem.stride.back() <= 2 && std::abs(problem.dilation.back()) <= 2)
    arguments.choice("last_stride", problem.stride.back())
        .choice("last_dilation", problem.dilation.back());
  if (!problem.sums_pixels) {
    for (int axis = 1; axis <= problem.axes(); ++axis) arguments.count("taps", weights.size(axis));
    arguments.out("image", image)
        .in("weights", along_groups ? libs::dense(stream, weights) : weights);
    arguments.in("bias", libs::moved_last(problem.bias, 0)).count("channels", x.size(-2));
    const Shape runs = libs::resized(image.shape(), -3, ceil_div(width, run));
    return output.launch(stream, libs::resized(runs, -1, x.size(-1) / lanes), arguments,
                         {libs::fastest_axis(image)});
  }

  const Shape runs = libs::resized(problem.pixel_shape(), -1, ceil_div(width, run));
  const std::int64_t run_count = element_count(runs);
  Shape shape = weights.shape();
  const std::int64_t most_parts =
      ceil_div(kMostPartSums, std::max<std::int64_t>(element_count(shape), 1));
  shape.insert(shape.begin(), std::min(ceil_div(run_count * run, kPixelsOfThread), most_parts));
  const View parts = libs::scratch(stream, libs::wide_dtype(x.dtype()), shape);
  arguments.out("weights", parts).in("image", image);
  arguments.count("run_count", run_count).count("parts", shape[0]);
  if (run_count > 0) libs::bind_shape(arguments, "runs", runs);
  shape.end()[-3] /= spelled;
  gradient.launch(stream, libs::resized(shape, -1, x.size(-1) / lanes), arguments,
                  {along_groups ? -1 : 0});
  prim::reduce(stream, weights, parts, 0);
}

}  // namespace heddle::dnn
