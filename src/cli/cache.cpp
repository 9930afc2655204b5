#include <heddle/runtime/kernel_cache.h>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace heddle::cli {
namespace {

std::string size_in_units(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGT";
  for (; size >= 1024 && prefix[1] != '\0'; ++prefix) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, *prefix);
}

std::string count_of_kernels(std::int64_t count) {
  return fmt::format("{} kernel{}", count, count == 1 ? "" : "s");
}

}  // namespace

void show_cache() {
  const KernelCacheInfo info = kernel_cache_info();
  print(fmt::format("folder   {}\n", info.folder.empty() ? "none" : info.folder));
  if (!info.problem.empty()) return print(fmt::format("not used: {}\n", info.problem));
  print(fmt::format("kernels  {}\nsize     {}\nlimit    {}\n", info.entries,
                    size_in_units(info.bytes), size_in_units(info.limit_bytes)));
}

void clear_cache() { print(fmt::format("removed {}\n", count_of_kernels(clear_kernel_cache()))); }

void export_cache(const std::string& path) {
  print(fmt::format("wrote {} to {}\n", count_of_kernels(export_kernel_bundle(path)), path));
}

}  // namespace heddle::cli
