#pragma once

#include <array>

#include <heddle/kernel.h>

namespace heddle::dnn {

/// The point (x, y) turned by an angle.
inline std::array<kernel::Value, 2> turn(const kernel::Value& x, const kernel::Value& y,
                                         const kernel::Value& cosine, const kernel::Value& sine) {
  return {x * cosine - y * sine, y * cosine + x * sine};
}

}  // namespace heddle::dnn
