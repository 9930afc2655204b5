#pragma once

#include <utility>

#include "tensor/storage.h"

namespace heddle::tensors {

/// Where a view's elements lie in its base. It moves gradients between the two, by operators that
/// can be differentiated in turn, and keeps no storage alive.
class Placement {
 public:
  Placement(Region base, Region view);

  /// The base's gradient, from the view's.
  Tensor embed(const Tensor& grad) const;
  /// The base's gradient with zeros in the view's place, and what stood there.
  std::pair<Tensor, Tensor> separate(const Tensor& grad) const;

 private:
  /// With the base's strides, and no values yet.
  Tensor make_base(Queue& queue) const;
  static Tensor see(const Tensor& base, Region view);

  Region base_;
  Region view_;
};

}  // namespace heddle::tensors
