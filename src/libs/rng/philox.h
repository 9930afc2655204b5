#pragma once

#include <array>

#include <heddle/kernel.h>

namespace heddle::rng {

/// Four u32 from Philox4x32-10. The key and both halves of the counter are integers of 64 bits or
/// fewer.
std::array<kernel::Value, 4> philox_words(const kernel::Value& key, const kernel::Value& low,
                                          const kernel::Value& high);

}  // namespace heddle::rng
