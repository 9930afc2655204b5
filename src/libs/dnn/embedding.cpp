#include <heddle/dnn.h>

#include <limits>

#include "libs/blocks.h"
#include "libs/checks.h"

namespace heddle::dnn {

using namespace kernel;
using libs::kAny;

namespace {

void trace_embedding(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  libs::Cells::each(inputs, [&](const Value& row, const Value& column) {
    const Value id = inputs.array("ids").load({row});
    const Value known = (id >= 0) & (id < inputs.scalar("rows"));
    const Value element = inputs.array("table").load({id, column}, 1, {.when = known});
    inputs.array("out").store({row, column},
                              select(known, element, std::numeric_limits<float>::quiet_NaN()));
  });
}

}  // namespace

void embedding(const Stream& stream, const View& out, const View& table, const View& ids) {
  const libs::Checks check("embedding", stream);
  check.any_floats("the table", table, {kAny, kAny});
  check.array("the ids", ids, {kAny}, {DType::i32, DType::i64});
  check.any_floats("the output", out, {ids.size(0), table.size(1)});
  check.writable("the output", out, {&table, &ids});
  static libs::Family<> family("embedding", trace_embedding);
  libs::Arguments arguments;
  arguments.out("out", out).in("table", table).in("ids", ids).size("rows", table.size(0));
  const LaunchOptions size = libs::Cells::bind(arguments, out.size(0), out.size(1));
  family.launch(stream, {}, {}, size, arguments);
}

}  // namespace heddle::dnn
