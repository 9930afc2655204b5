#pragma once

#include <functional>

#include <heddle/kernel/launch.h>

namespace heddle::kernel {

/// Compiles side by side the kernels that `work` would launch on the stream, and runs none of them.
/// `work` is called as by `runtime::capture_aside`. What fails here is left for the real work to
/// report.
void rehearse(const Stream& stream, const std::function<void()>& work);

/// For a launch: whether it is part of a rehearsal, and so must only give `put_off` its compiling.
bool is_rehearsing(const Stream& stream);
void put_off(const void* kernel, const std::vector<ArgumentClass>& signature,
             std::function<void()> compile);

}  // namespace heddle::kernel
