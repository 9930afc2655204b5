// Where each tensor stands on the tape, through views and in-place writes.
//
// A write through a view gives its base a new edge. Any view whose edge is older than its base's
// gets a new one when it is next used, from where its elements lie in the base.
#pragma once

#include "tensor/autograd/node.h"
#include "tensor/modes.h"

namespace heddle::tensors {

/// Whether it is a view, of a tensor that `set_data` has not moved since.
bool has_base(const TensorState& state);

/// It leads nowhere for a tensor that requires no gradient.
Edge edge_of(const Tensor& tensor);
/// The same for a node's input, which may be undefined.
Node::Input input_for(const Tensor& tensor);

/// A view of the source's storage. Without `record_views`, its edge is made from its strides.
Tensor alias_of(const Tensor& source, Region region);
void record_views(const char* name, const Tensor& source, std::span<const Tensor> views,
                  Derivative derivative);

/// `inverse` takes a `Backward`, and gives the source's gradient.
template <class Inverse>
Tensor make_view(const char* name, const Tensor& source, Region region, Inverse inverse) {
  Tensor view = alias_of(source, std::move(region));
  if (modes().grad && source.requires_grad()) {
    record_views(name, source, {&view, 1}, [inverse = std::move(inverse)](const Backward& back) {
      return Gradients{inverse(back)};
    });
  }
  return view;
}

/// Throws for an in-place write in grad mode after which gradients would be wrong.
void require_traceable_write(const char* operation, const Tensor& tensor, bool is_recorded);
/// Makes the edge that of the tensor's present values, for its base and the other views too.
void rewrite_history(const Tensor& tensor, Edge edge);

/// The tensor's own, which it gets at the first call.
std::shared_ptr<GradSlot> slot_of(const Tensor& tensor);
/// Null where it has none.
inline std::shared_ptr<GradKeeper> keeper_of(const Tensor& tensor) {
  return slot_of(tensor)->keeper.lock();
}

}  // namespace heddle::tensors
