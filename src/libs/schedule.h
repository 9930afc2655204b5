// Choosing a `Schedule`.
#pragma once

#include <functional>
#include <string>

#include <heddle/ir.h>
#include <heddle/libs/schedule.h>

namespace heddle::libs {

bool has_schedule(const Target& target, Schedule schedule);

/// Why a schedule cannot take a call; empty if it can.
using Objection = std::function<std::string(Schedule)>;

/// The one that is `asked` for, or for `automatic` the first that the device has and that meets no
/// objection. Throws `UnsupportedError`.
Schedule choose_schedule(std::string_view operation, const Target& target, Schedule asked,
                         const Objection& objection);

}  // namespace heddle::libs
