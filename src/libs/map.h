// Kernels that do one thing at each position of a shape.
#pragma once

#include "libs/family.h"

namespace heddle::libs {

using Coordinates = std::vector<kernel::Value>;

/// Adds a shape that is not empty, for `unravel`.
void bind_shape(Arguments& arguments, std::string_view name, const Shape& shape);

/// The coordinates of a row-major position in that shape. Below 2^30 positions they are i32 and
/// take no division. Past the end, the first coordinate is too large.
Coordinates unravel(const Inputs& inputs, std::string_view name, const kernel::Value& position);

/// All but the last.
inline std::span<const kernel::Value> leading(const Coordinates& at) {
  return std::span(at).first(at.size() - 1);
}

inline kernel::Value load_at(const Array& array, std::span<const kernel::Value> at) {
  return array.select(at).load({});
}

/// How positions are spread over the threads.
struct Spread {
  /// The axis along which neighbouring threads lie. A negative one counts from the end.
  int fastest = -1;
  /// Whether a core takes one position at a time, and not one for each lane of a vector. It suits
  /// a body that loops.
  bool singly = false;
};

/// Adds a shape that has an axis or more and is not empty, and gives the size of the launch.
kernel::LaunchOptions bind_positions(Arguments& arguments, const Target& target, const Shape& shape,
                                     Spread spread = {});
/// The whole of such a kernel's body.
void each_position(const Inputs& inputs, const std::function<void(const Coordinates&)>& body);

/// Left to itself, ptxas spills a few bytes to reach a round number of registers.
inline const kernel::KernelOptions kMapOptions{.resident_blocks = 1};

/// A family of those that has no config.
class Map {
 public:
  using Body = void (*)(const Inputs&, const Coordinates&);

  Map(KernelName name, Body body) : family_(name, trace), body_(body) {}

  /// An empty shape launches nothing.
  void launch(const Stream& stream, const Shape& shape, Arguments arguments, Spread spread = {}) {
    if (element_count(shape) == 0) return;
    const auto size = bind_positions(arguments, stream.device().target(), shape, spread);
    family_.launch(stream, body_, kMapOptions, size, arguments);
  }

 private:
  static void trace(const Body& body, const Inputs& inputs) {
    each_position(inputs, [&](const Coordinates& at) { body(inputs, at); });
  }

  Family<Body> family_;
  Body body_;
};

/// The axis of more than one element whose stride is the least but for 0; else the last.
int fastest_axis(const View& view);

/// Copies and converts between real views of one shape that do not overlap.
void copy(const Stream& stream, View to, View from);

/// The view itself if it is row-major and holds the dtype, and else such a copy.
View dense(const Stream& stream, const View& view, std::optional<DType> dtype = {});

}  // namespace heddle::libs
