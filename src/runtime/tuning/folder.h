// The decisions in the cache, one in each file: `tuning/KEY.BUILD.json` where the reference runs,
// else `tuning/KEY.won-OPERATION.BUILD.json`, so that names alone tell who has winners. Files are
// replaced whole, so processes share them with no lock, and whatever goes wrong costs only
// decisions.
#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// All of this build's.
std::vector<Report> read_cached_decisions();
/// The one with the key of a `blank_report`.
std::optional<Report> read_cached_decision(const Report& blank);
/// Whether another candidate than the reference runs in one of this build's. It opens no file.
bool has_cached_winner(const std::string& operation);
/// Whether it could be written.
bool cache_decision(const Report& report);
/// The temporary files that killed writers have left.
void remove_abandoned_files();

/// Those of every build.
struct CachedDecisions {
  std::int64_t count = 0;
  std::int64_t of_this_build = 0;
  std::int64_t bytes = 0;
  std::string problem;  ///< Why none can be read, or stored.
};

/// It opens no file, and creates nothing.
CachedDecisions count_cached_decisions();
/// Those of every build, and returns how many there were. Throws `IoError`.
std::int64_t remove_cached_decisions();

}  // namespace heddle::autotune
