#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/process_lock.h"

namespace heddle::llm {

/// Files that are written in a hidden part of a folder, and join its others once all are whole.
/// Every call throws `IoError` with the path and the system's reason.
class Staging {
 public:
  /// Makes the folder, and clears what a killed process has staged there. Refuses a folder in which
  /// another is at work.
  explicit Staging(const std::string& folder);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  /// Removes what was not published.
  ~Staging();

  /// Where to write the file that is to have this path within the folder.
  std::string add(const std::string& name);
  /// Removes those of `outdated` that exist, and then moves the files in the order of `add`. It
  /// replaces a link, and never writes through one.
  void publish(const std::vector<std::string>& outdated);

 private:
  std::filesystem::path folder_;
  std::filesystem::path stage_;
  std::vector<std::string> names_;
  ProcessLock lock_;
  bool made_folder_ = false;
  bool is_only_copy_ = false;
};

}  // namespace heddle::llm
