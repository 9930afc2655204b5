// The decisions in the cache: `tuning/HASH.BUILD.json`, one in each file. Files are replaced whole,
// so processes share them with no lock, and whatever goes wrong costs only decisions.
#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// All of this build's.
std::vector<Report> read_cached_decisions();
std::optional<Report> read_cached_decision(const std::string& key);
/// Whether it could be written.
bool cache_decision(const Report& report);
/// Those of every build. Throws `IoError`.
void remove_cached_decisions();

}  // namespace heddle::autotune
