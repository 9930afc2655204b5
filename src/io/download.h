#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "io/http.h"

namespace heddle::io {

struct RemoteFile {
  std::string url;
  std::int64_t size = 0;
  /// In lower-case hexadecimal, or empty where it is not known.
  std::string sha256;
};

/// Makes `target` exist, whole and checked, or throws. Bytes gather in "TARGET.incomplete", from
/// which a file with a known hash resumes. Threads and processes take turns through `lock`.
void download(HttpClient& client, const RemoteFile& file, const std::filesystem::path& target,
              const std::filesystem::path& lock,
              const std::function<void(std::int64_t done_bytes)>& on_progress);

}  // namespace heddle::io
