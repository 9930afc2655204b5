#include "libs/dnn/rotary.h"

#include <heddle/dnn.h>

#include "base/fail.h"
#include "libs/blocks.h"
#include "libs/checks.h"

namespace heddle::dnn {

using namespace kernel;
using libs::Array;
using libs::kAny;

namespace {

void trace_angles(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  libs::Cells::each(inputs, [&](const Value& row, const Value& i) {
    const Value position = inputs.array("positions").load_f32({row});
    const Value angle = position * inputs.array("frequencies").load({i});
    inputs.array("out").store({row, i}, cos(angle));
    inputs.array("out").store({row, i + inputs.scalar("half")}, sin(angle));
  });
}

void trace_rotate(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  libs::Cells::each(inputs, [&](const Value& row, const Value& pair) {
    const Value half = inputs.scalar("half");
    const Value head = pair / half;
    const std::array places{pair % half, pair % half + half};
    const Array x = inputs.array("x");
    const Array angles = inputs.array("angles");
    const std::array point{x.load_f32({row, head, places[0]}), x.load_f32({row, head, places[1]})};
    const std::array angle{angles.load({row, places[0]}), angles.load({row, places[1]})};
    const std::array turned = turn(point[0], point[1], angle[0], angle[1]);
    for (int part = 0; part < 2; ++part)
      inputs.array("out").store({row, head, places.at(part)}, turned.at(part));
  });
}

}  // namespace

void rotary_angles(const Stream& stream, const View& out, const View& positions,
                   const View& frequencies) {
  const libs::Checks check("rotary_angles", stream);
  check.array("the positions", positions, {kAny}, {DType::i32, DType::i64});
  check.array("the frequencies", frequencies, {kAny}, {DType::f32});
  const std::int64_t half = frequencies.size(0);
  check.array("the output", out, {positions.size(0), 2 * half}, {DType::f32});
  check.writable("the output", out, {&positions, &frequencies});
  static libs::Family<> family("rotary_angles", trace_angles);
  libs::Arguments arguments;
  arguments.out("out", out)
      .in("positions", positions)
      .in("frequencies", frequencies)
      .size("half", half);
  const LaunchOptions size = libs::Cells::bind(arguments, out.size(0), half);
  family.launch(stream, {}, {}, size, arguments);
}

void rotate(const Stream& stream, const View& out, const View& x, const View& angles) {
  const libs::Checks check("rotate", stream);
  check.floats("x", x, {kAny, kAny, kAny});
  HEDDLE_REQUIRE(x.size(2) % 2 == 0, "rotate: the head size {} is odd", x.size(2));
  check.array("the angles", angles, {x.size(0), x.size(2)}, {DType::f32});
  check.floats("the output", out, {x.size(0), x.size(1), x.size(2)});
  check.writable("the output", out, {&angles}, x);
  static libs::Family<> family("rotate", trace_rotate);
  libs::Arguments arguments;
  arguments.out("out", out).in("x", x).in("angles", angles).size("half", x.size(2) / 2);
  const LaunchOptions size = libs::Cells::bind(arguments, x.size(0), x.size(1) * x.size(2) / 2);
  family.launch(stream, {}, {}, size, arguments);
}

}  // namespace heddle::dnn
