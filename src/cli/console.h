// Results go to standard output, and everything else to standard error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <heddle/io/hub.h>

namespace heddle::cli {

/// Writes to standard output at once. Throws `IoError` where that fails.
void print(std::string_view text);

/// Writes one line to standard error, with spaces in place of control characters.
void report(std::string line);

/// "1 kernel", "2 kernels".
std::string count_of(std::int64_t count, const char* noun);

/// Shows downloads: as a bar on a terminal, and elsewhere as a line for each finished file.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  /// Ends an unfinished bar's line.
  ~ProgressBar();

  void show(const io::DownloadProgress& progress);

 private:
  bool terminal_;
  std::string shown_;  ///< The unfinished line, if there is one.
};

}  // namespace heddle::cli
