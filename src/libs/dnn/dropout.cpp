#include <heddle/dnn/layers.h>

#include "libs/rng/variates.h"

namespace heddle::dnn {

void dropout(const Stream& stream, const View& out, const View& x, const rng::Draw& draw,
             double probability) {
  const libs::Checks check("dropout", stream);
  check.any_floats("x", x, x.shape());
  check.any_floats("the output", out, x.shape());
  check.writable("the output", out, {}, x);
  rng::drop(check, stream, out, x, draw, probability);
}

}  // namespace heddle::dnn
