// Threads that no one may be there to join, and that must still end before the process does.
#pragma once

#include <cstdint>
#include <functional>

namespace heddle::drivers::remote {

enum class BackgroundWork : std::uint64_t {};

/// Runs `work` on a thread of its own. `interrupt`, called from another, must make it end soon and
/// not wait for that. Exit interrupts it and waits, before destroying any static object that was
/// made before the first call of this.
BackgroundWork run_in_background(std::function<void()> work, std::function<void()> interrupt);

/// Interrupts the work and waits for it, unless it has ended or belongs to a fork's parent.
void end_background(BackgroundWork work);

}  // namespace heddle::drivers::remote
