// Copying matrices into the layout that tensor copies and asynchronous copies need.
#pragma once

#include <heddle/runtime.h>

namespace heddle::libs {

/// Uninitialised and row-major.
inline View scratch(const Stream& stream, DType dtype, const Shape& shape) {
  return {stream.allocate(dtype, element_count(shape)), shape};
}

/// A copy as `dtype` of matrices that are not empty, with zeros after each row up to a multiple of
/// 16 bytes. Leading axes of stride 0 stay so.
View pack(const Stream& stream, const View& matrices, DType dtype);

}  // namespace heddle::libs
