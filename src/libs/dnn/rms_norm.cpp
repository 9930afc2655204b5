#include <heddle/dnn.h>

#include "libs/checks.h"
#include "libs/family.h"

namespace heddle::dnn {

using namespace kernel;
using libs::kAny;

namespace {

struct Config {
  int width;  // Elements that a thread takes at once.
  friend bool operator==(const Config&, const Config&) = default;
};

/// A block takes one row. Its second pass finds the row in the cache.
void trace_rms_norm(const Config& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array x = inputs.array("x");
  const Value row = block_index();
  const Value k = inputs.scalar("k");
  const Access whole{.aligned = true};
  const auto columns = range(thread_index() * config.width, k, block_size() * config.width);
  Variable squares = 0.0F;
  for (const Value column : columns) {
    const Value part = x.load_f32({row, column}, config.width, whole);
    squares += reduce_lanes(part * part);
  }
  const Value mean = block_reduce(squares, Combine::add) / cast(k, DType::f32);
  const Value scale = rsqrt(mean + inputs.scalar("epsilon"));
  for (const Value column : columns) {
    Variable result = x.load_f32({row, column}, config.width, whole) * scale;
    if (inputs.has("weight"))
      result *= inputs.array("weight").load_f32({column}, config.width, whole);
    inputs.array("out").store({row, column}, result, whole);
  }
}

}  // namespace

void rms_norm(const Stream& stream, const View& out, const View& x, const View& weight,
              float epsilon) {
  const libs::Checks check("rms_norm", stream);
  check.floats("x", x, {kAny, kAny});
  check.floats("the output", out, {x.size(0), x.size(1)});
  if (weight.defined()) check.floats("the weight", weight, {x.size(1)});
  check.writable("the output", out, {&weight}, x);
  const Target& target = stream.device().target();
  // Where threads are a vector's lanes, one subgroup of single elements is already the widest
  // access.
  const bool serial = target.has(Feature::serial_blocks);
  const int width = !serial && libs::has_whole_vectors(x) ? 16 / size_of(x.dtype()) : 1;
  static libs::Family<Config> family("rms_norm", trace_rms_norm);
  libs::Arguments arguments;
  arguments.out("out", out)
      .in("x", x)
      .in("weight", weight)
      .size("k", x.size(1))
      .scalar("epsilon", DType::f32, epsilon);
  family.launch(stream, {width}, {.block = serial ? target.subgroup_size : 256},
                {.blocks = x.size(0)}, arguments);
}

}  // namespace heddle::dnn
