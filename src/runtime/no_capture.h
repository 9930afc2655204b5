// The refusal of calls that no graph can record, on any device.
#pragma once

#include "base/fail.h"
#include "runtime/program.h"

namespace heddle::runtime {

/// Throws `ValueError` if this thread is capturing any stream.
inline void require_no_capture(const char* operation, const char* remedy) {
  HEDDLE_REQUIRE(!is_capturing_any(), "{}: not possible during a graph capture; {}", operation,
                 remedy);
}

}  // namespace heddle::runtime
