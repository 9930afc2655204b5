// Making one decision.
#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

using Launcher = std::function<void(const Launch&)>;

/// What the call asks for. Throws `ValueError` if that is negative.
std::int64_t workspace_bytes(const Call& call, std::size_t candidate);
/// Undefined for 0 bytes.
AnyBuffer allocate_workspace(const Stream& stream, std::int64_t bytes);

/// Completes a `blank_report`, and writes to none of the call's memory. It leaves the winner empty
/// where this call gives no grounds for a decision. What the reference throws reaches the caller,
/// unless it is for want of memory. Throws `KernelError` if a candidate writes to a live input.
void explore(const Stream& stream, const Call& call, const Launcher& launch, const Policy& policy,
             Report& report);

}  // namespace heddle::autotune
