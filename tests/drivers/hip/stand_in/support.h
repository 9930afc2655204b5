#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

namespace stand_in {

/// Misuse ends the process, so that it fails a test even where the caller ignores the result.
inline void require(bool condition, const char* problem) {
  if (condition) return;
  std::fprintf(stderr, "HIP stand-in: %s\n", problem);
  std::abort();
}

class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view content) {
    const char* folder = std::getenv("TMPDIR");
    path_ = std::string(folder != nullptr ? folder : "/tmp") + "/hip-stand-in-XXXXXX";
    require(close(mkstemp(path_.data())) == 0, "cannot make a temporary file");
    std::ofstream(path_, std::ios::binary) << content;
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  std::string read() const {
    std::ostringstream content;
    content << std::ifstream(path_, std::ios::binary).rdbuf();
    return content.str();
  }

 private:
  std::string path_;
};

}  // namespace stand_in
