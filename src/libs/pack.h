// Copying matrices into the layout that tensor copies and asynchronous copies need.
#pragma once

#include "libs/views.h"

namespace heddle::libs {

/// A copy as `dtype` of matrices that are not empty, with zeros after each row up to a multiple of
/// 16 bytes. Leading axes of stride 0 stay so.
View pack(const Stream& stream, const View& matrices, DType dtype);

/// The same into matrices with contiguous rows, which get zeros in any further columns.
void pack_into(const Stream& stream, const View& to, const View& from);

}  // namespace heddle::libs
