// Saying which sample an error came from.
#pragma once

#include <string>
#include <string_view>

#include "data/source.h"

namespace heddle::data {

/// "sample 5 (line 7 of a.csv)".
std::string name_sample(const Source& source, std::int64_t index);

/// In a handler: throws the nearest of Heddle's errors, with "`operation`: `subject`: " before the
/// message and the original nested. A clash with a capture is no sample's fault, and passes as it
/// is.
[[noreturn]] void blame(std::string_view operation, std::string_view subject);

}  // namespace heddle::data
