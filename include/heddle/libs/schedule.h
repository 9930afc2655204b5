#pragma once

#include <cstdint>
#include <string_view>

namespace heddle {

/// How a library runs a product or attention. Asking for one that the device lacks, or that cannot
/// take the call's dtypes, throws `UnsupportedError`.
enum class Schedule : std::uint8_t {
  automatic,  ///< The first of the others that suits the device and the call.
  hopper,     ///< Warpgroup matrix instructions, fed by tensor copies.
  general,    ///< Subgroup matrix instructions, fed by asynchronous copies.
  plain,      ///< Ordinary arithmetic, which every device has.
};

/// The enumerator's name.
std::string_view to_string(Schedule schedule);

}  // namespace heddle
