// A run's folder: numbered checkpoints, each of which appears and disappears in one rename.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "base/process_lock.h"

namespace heddle::train {

class RunFolder {
 public:
  explicit RunFolder(const std::string& path);

  const std::string& path() const { return path_; }
  /// Each checkpoint's path, by its number.
  std::map<std::int64_t, std::string> list() const;
  /// Its number, or 0.
  std::int64_t latest() const;

  /// Makes the folder, and keeps other writers out of it from now on.
  void claim();
  /// After `claim`. `fill` writes durable files into a folder, which then becomes the latest.
  std::string add(const std::function<void(const std::string& folder)>& fill) const;
  /// Removes the others, but for the one of that number.
  void keep_latest(int count, std::int64_t spared) const;

 private:
  std::string path_;
  ProcessLock lock_;
};

}  // namespace heddle::train
