#include "libs/dnn/advance.h"

#include "libs/checks.h"
#include "libs/family.h"

namespace heddle::libs {

using namespace kernel;

namespace {

void trace_advance(const NoConfig& /*config*/, const Inputs& inputs) {
  await_previous();
  const Value chosen = inputs.array("chosen").load({0});
  const Value position = inputs.array("position").load({0});
  inputs.array("token").store({0}, chosen);
  inputs.array("recent").store({position % inputs.scalar("entries")}, chosen);
  inputs.array("position").store({0}, position + 1);
}

}  // namespace

void advance(const Stream& stream, const View& token, const View& position, const View& recent,
             const View& chosen) {
  const Checks check("advance", stream);
  check.array("the token", token, {1}, {DType::i32});
  check.array("the position", position, {1}, {DType::i32});
  check.array("the recent tokens", recent, {kAny}, {DType::i32});
  check.array("the chosen token", chosen, {1}, {DType::i32});
  static Family<> family("advance", trace_advance);
  Arguments arguments;
  arguments.out("token", token).out("position", position).out("recent", recent);
  arguments.in("chosen", chosen).scalar("entries", DType::i32, recent.size(0));
  family.launch(stream, {}, {.block = 1}, {.blocks = 1}, arguments);
}

}  // namespace heddle::libs
