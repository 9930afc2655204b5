// Reads a client's commands. A driver trusts its caller, so all that the runtime and the kernel
// language promise a driver is checked again here. Each function throws `ValueError`.
#pragma once

#include "drivers/remote/holdings.h"

namespace heddle::drivers::remote {

/// From 1 to `most_bytes` bytes within one of the client's allocations.
runtime::Range read_range(Reader& reader, const Holdings& holdings, std::int64_t most_bytes);

/// Adds what the command points to to `uses`, if that is given.
runtime::Command read_command(Reader& reader, const Holdings& holdings, Uses* uses = nullptr);

}  // namespace heddle::drivers::remote
