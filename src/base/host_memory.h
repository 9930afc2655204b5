#pragma once

#include <cstdint>
#include <string>

namespace heddle {

struct HostMemory {
  std::int64_t total_bytes;
  std::int64_t free_bytes;  ///< With the file cache that the system would give up.
};

/// The machine's memory, or that of the process's control group where that is less. `root` is put
/// before /proc and /sys.
HostMemory host_memory(const std::string& root = "");

}  // namespace heddle
