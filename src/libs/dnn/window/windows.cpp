// A thread takes one element of the result, or a vector of channels where those are neighbours. A
// gradient gathers too, from the windows that hold its place.
#include "libs/dnn/window/windows.h"

#include <heddle/prim.h>

#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

/// Its arrays are [N, ..., C].
class WindowWalk {
 public:
  WindowWalk(const libs::Inputs& inputs, const libs::Coordinates& at) : inputs_(inputs), at_(at) {}

  void trace() {
    if (work_ == WindowWork::max) return find_largest();
    const Value own = flat({at_.begin() + 1, at_.end() - 1});
    const Value total = sum({at_[0]}, [&](const libs::Coordinates& source) {
      if (work_ != WindowWork::max_backward) return load(source);
      const Value winner = inputs_.array("indices").select(source).load({channel_}, lanes_, kWhole);
      return select(winner == own, load(source), 0);
    });
    store("to", total);
  }

 private:
  static inline const Access kWhole{.aligned = true};
  using Term = std::function<Value(const libs::Coordinates&)>;

  Value load(const libs::Coordinates& source) const {
    return cast(inputs_.array("from").select(source).load({channel_}, lanes_, kWhole), dtype_);
  }
  void store(std::string_view name, const Value& value) const {
    inputs_.array(name).select(libs::leading(at_)).store({channel_}, value, kWhole);
  }
  Value flat(const libs::Coordinates& places) const {
    Variable position = std::int64_t{0};
    for (std::size_t i = 0; i < places.size(); ++i) position = position * sides_[i] + places[i];
    return position;
  }

  /// The places of `from` along the next axis.
  Range<Dynamic> places(std::size_t axis) const {
    const libs::Array table = inputs_.arrays(backward_ ? "reaches" : "spans")[axis];
    const Value step = work_ == WindowWork::max ? inputs_.scalars("dilation")[axis] : Value(1);
    return range(table.load({at_[axis + 1], 0}), table.load({at_[axis + 1], 1}), step).unroll(1);
  }

  Value sum(const libs::Coordinates& source, const Term& term) const {
    const std::size_t axis = source.size() - 1;
    if (axis == sides_.size()) return term(source);
    Variable total = constant({dtype_, lanes_}, 0);
    for (const Value place : places(axis)) {
      libs::Coordinates next = source;
      next.push_back(place);
      const Value& output = backward_ ? place : at_[axis + 1];
      const Value tap =
          (backward_ ? at_[axis + 1] : place) - inputs_.arrays("spans")[axis].load({output, 0});
      const Value inner = sum(next, term);
      total += work_ == WindowWork::max_backward
                   ? inner
                   : inner * inputs_.arrays("weights")[axis].load({output, tap});
    }
    return total;
  }

  void find_largest() const {
    Variable best = splat(prim::Operator(Combine::max).identity(dtype_), lanes_);
    const DType counter = inputs_.has("long_channels") ? DType::i64 : DType::i32;
    Variable winner = constant({counter, lanes_}, -1);
    const std::function<void(const libs::Coordinates&)> visit =
        [&](const libs::Coordinates& source) {
          if (source.size() > sides_.size()) {
            const Value value = load(source);
            const Value beats = (value > best) | (winner < 0);
            const Value wins = is_floating(dtype_) ? beats | isnan(value) : beats;
            best = select(wins, value, best);
            winner = select(wins, cast(flat({source.begin() + 1, source.end()}), counter), winner);
            return;
          }
          for (const Value place : places(source.size() - 1)) {
            libs::Coordinates next = source;
            next.push_back(place);
            visit(next);
          }
        };
    visit({at_[0]});
    store("to", best);
    if (inputs_.has("indices")) store("indices", winner);
  }

  const libs::Inputs& inputs_;
  const libs::Coordinates& at_;
  const WindowWork work_ = inputs_.choice<WindowWork>("work");
  const bool backward_ = is_backward(work_);
  const int lanes_ = inputs_.choice("lanes");
  const DType dtype_ = libs::wide_dtype(inputs_.array("from").dtype());
  const Value channel_ = at_.back() * lanes_;
  const std::vector<Value> sides_ = inputs_.scalars("side");
};

}  // namespace

void run_windows(const Stream& stream, WindowWork work, const std::vector<Windows>& axes,
                 const View& to, const View& from, const View& indices) {
  static libs::Map map("windows", [](const libs::Inputs& inputs, const libs::Coordinates& at) {
    WindowWalk(inputs, at).trace();
  });
  if (libs::is_empty(to)) return;
  const View results = libs::moved_last(to, 1);
  const View sources = libs::moved_last(from, 1);
  const bool has_vectors = !stream.device().target().has(Feature::serial_blocks) &&
                           libs::has_whole_vectors(results) && libs::has_whole_vectors(sources);
  const int lanes = has_vectors ? 16 / std::max(size_of(to.dtype()), 2) : 1;
  libs::Arguments arguments;
  std::int64_t channel = 1;
  for (const Windows& axis : axes) {
    axis.bind(stream, arguments, from.dtype() == DType::f64 ? DType::f64 : DType::f32,
              is_backward(work));
    channel *= axis.inputs;
  }
  arguments.out("to", results).in("from", sources).choice("work", work).choice("lanes", lanes);
  arguments.flag("long_channels", channel > 1 << 30);
  if (work == WindowWork::max) {
    arguments.out("indices", libs::moved_last(indices, 1));
  } else {
    arguments.in("indices", libs::moved_last(indices, 1));
  }
  map.launch(stream, libs::resized(results.shape(), -1, to.size(1) / lanes), arguments,
             {libs::fastest_axis(results)});
}

}  // namespace heddle::dnn
