#pragma once

#include <string>
#include <string_view>

namespace heddle {

/// The 128-bit XXH3 hash of `bytes` as 32 hexadecimal digits: stable across runs and machines.
std::string content_hash(std::string_view bytes);

/// As many digits, which no other call gives.
std::string random_id();

}  // namespace heddle
