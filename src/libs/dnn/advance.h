#pragma once

#include <heddle/runtime.h>

namespace heddle::libs {

/// Ends a step of decoding: `chosen` becomes `token` and entry `position` of the ring `recent`, and
/// `position` moves on. All are i32 with one axis, and all but `recent` have one element.
void advance(const Stream& stream, const View& token, const View& position, const View& recent,
             const View& chosen);

}  // namespace heddle::libs
