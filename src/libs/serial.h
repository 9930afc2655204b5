// What the schedules for `Feature::serial_blocks` share.
#pragma once

#include <heddle/kernel.h>

namespace heddle::libs {

inline constexpr int kCacheLine = 64;

/// A block's f32 scratch, which starts on a cache line.
inline kernel::Shared<kernel::Dynamic> floats(int count) {
  return {DType::f32, count, {.alignment = kCacheLine}};
}

}  // namespace heddle::libs
