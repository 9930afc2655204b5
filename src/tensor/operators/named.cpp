// The function and the in-place method of each name in pointwise.def.
#include "tensor/operators/declare.h"

namespace heddle {

#define HEDDLE_UNARY(name)                                                \
  Tensor name(const Tensor& x) { return apply(tensors::name##_op, {x}); } \
  const Tensor& Tensor::name##_() const {                                 \
    return apply_in_place(*this, tensors::name##_op, {*this});            \
  }

#define HEDDLE_BINARY(name)                                           \
  Tensor name(const TensorOrScalar& a, const TensorOrScalar& b) {     \
    return apply(tensors::name##_op, {a, b});                         \
  }                                                                   \
  const Tensor& Tensor::name##_(const TensorOrScalar& other) const {  \
    return apply_in_place(*this, tensors::name##_op, {*this, other}); \
  }

#include <heddle/tensor/pointwise.def>

}  // namespace heddle
