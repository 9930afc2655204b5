#pragma once

#include <functional>

#include <heddle/runtime.h>

namespace heddle::prim {

/// Running products of floats along the last axis. A parallel scan multiplies stretches from the
/// middle of a line, whose products can overflow where no result does. So each element is first
/// scaled by a power of two that keeps every running product near 1, and the results are scaled
/// back.
///
/// `scan` runs the plain scan of a view, in place.
void scan_scaled(const Stream& stream, const View& out, const View& x, bool exclusive,
                 const std::function<void(const View&)>& scan);

}  // namespace heddle::prim
