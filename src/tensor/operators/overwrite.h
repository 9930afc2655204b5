#pragma once

#include "tensor/call.h"

namespace heddle::tensors {

/// An in-place call whose `write` sets every element without reading it. `source` is what the new
/// values are a copy of.
template <class Write>
const Tensor& overwrite(const char* name, const Tensor& out, const TensorOrScalar& source,
                        const Write& write) {
  // The old values matter only for their gradient.
  Primitive call(name, {out.requires_grad() ? out : Tensor(), source});
  call.will_overwrite(out, source);
  write();
  // A view's old values get their zeros with the base's gradient.
  return call.wrote(out, [is_view = Access::state(out)->base != nullptr](const Backward& back) {
    return Gradients{back.wants(0) && !is_view ? back.zeros_like_input(0) : Tensor(), back.grad()};
  });
}

}  // namespace heddle::tensors
