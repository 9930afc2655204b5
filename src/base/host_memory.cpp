#include "base/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>

namespace heddle {
namespace {

/// The number after `key` in a file of such lines, or the file's first where `key` is empty.
std::optional<std::int64_t> read_number(const std::string& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) continue;
  std::int64_t number = 0;
  if (file >> number) return number;
  return std::nullopt;
}

/// The names that a version of control groups uses.
struct GroupFiles {
  std::string_view controller;
  const char* mount;
  const char* limit;
  const char* usage;
  const char* file_cache;
};
constexpr GroupFiles kVersions[] = {
    {"::", "/sys/fs/cgroup", "/memory.max", "/memory.current", "inactive_file"},
    {":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
     "total_inactive_file"},
};

/// A limit may be set on the group or on any above it.
void apply_limits(const std::string& root, const GroupFiles& files, std::string group,
                  HostMemory& memory) {
  while (true) {
    const std::string folder = root + files.mount + group;
    const auto limit = read_number(folder + files.limit);
    if (limit) {
      const std::int64_t cache = read_number(folder + "/memory.stat", files.file_cache).value_or(0);
      const std::int64_t used =
          std::max(read_number(folder + files.usage).value_or(0), cache) - cache;
      memory.total_bytes = std::min(memory.total_bytes, *limit);
      memory.free_bytes = std::min(memory.free_bytes, std::max<std::int64_t>(*limit - used, 0));
    }
    const std::size_t slash = group.rfind('/');
    if (slash == std::string::npos) return;
    group.resize(slash);
  }
}

}  // namespace

HostMemory host_memory(const std::string& root) {
  const auto read_bytes = [&](std::string_view key, std::int64_t fallback) {
    const auto kibibytes = read_number(root + "/proc/meminfo", key);
    return kibibytes ? *kibibytes * 1024 : fallback;
  };
  const std::int64_t total = read_bytes("MemTotal:", sysconf(_SC_PHYS_PAGES) * getpagesize());
  HostMemory memory{total, read_bytes("MemAvailable:", total)};
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const GroupFiles& files : kVersions) {
      const std::size_t found = line.find(files.controller);
      if (found != std::string::npos)
        apply_limits(root, files, line.substr(found + files.controller.size()), memory);
    }
  }
  return memory;
}

}  // namespace heddle
