// Waits that Ctrl-C can end, since no driver's own can be.
//
// Call one before the real wait. It polls until the work has ended, and lets `check_interrupt`
// throw meanwhile; the work then goes on. Where no such check is set, it returns at once.
#pragma once

#include <functional>

#include <heddle/runtime.h>

namespace heddle::runtime {

void poll_until(const std::function<bool()>& done);
/// For what has reached the stream. It does not run the flush hook.
void poll_until_idle(const Stream& stream);

}  // namespace heddle::runtime
