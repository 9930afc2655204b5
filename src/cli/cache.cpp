#include <heddle/runtime/kernel_cache.h>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "runtime/tuning/folder.h"

namespace heddle::cli {
namespace {

std::string size_in_units(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGT";
  for (; size >= 1024 && prefix[1] != '\0'; ++prefix) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, *prefix);
}

/// As `HEDDLE_CACHE_LIMIT` takes it.
std::string exact_size(std::int64_t size) {
  const char* prefix = " KMGT";
  for (; size > 0 && size % 1024 == 0 && prefix[1] != '\0'; ++prefix) size /= 1024;
  return *prefix == ' ' ? fmt::format("{} B", size) : fmt::format("{} {}iB", size, *prefix);
}

}  // namespace

void show_cache() {
  const KernelCacheInfo info = kernel_cache_info();
  print(fmt::format("folder   {}\nkernels  {}\nsize     {}\nlimit    {}\n",
                    info.folder.empty() ? "none" : info.folder, info.entries,
                    size_in_units(info.bytes), exact_size(info.limit_bytes)));
  if (!info.problem.empty()) print(fmt::format("problem  {}\n", info.problem));
  const autotune::CachedDecisions tuning = autotune::count_cached_decisions();
  print(fmt::format("tuning   {} in {}, {} for this build\n", count_of(tuning.count, "decision"),
                    size_in_units(tuning.bytes), tuning.of_this_build));
  if (!tuning.problem.empty() && tuning.problem != info.problem)
    print(fmt::format("problem  with the folder tuning: {}\n", tuning.problem));
}

void show_decisions() {
  for (const autotune::Report& decision : autotune::read_cached_decisions())
    print(fmt::format("{}  on {}\n", decision.text(), decision.device));
}

void clear_cache() { print(fmt::format("removed {}\n", count_of(clear_kernel_cache(), "kernel"))); }

void clear_decisions() {
  const std::int64_t count = autotune::remove_cached_decisions();
  const std::string problem = autotune::count_cached_decisions().problem;
  if (!problem.empty()) fail<IoError>("cache: cannot use the folder tuning: {}", problem);
  print(fmt::format("removed {}\n", count_of(count, "decision")));
}

void export_cache(const std::string& path) {
  print(fmt::format("wrote {} to {}\n", count_of(export_kernel_bundle(path), "kernel"), path));
}

}  // namespace heddle::cli
