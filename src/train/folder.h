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
  /// Each of several ranks has a folder of its own within that one.
  RunFolder(const std::string& path, int rank, int ranks);

  const std::string& path() const { return path_; }
  /// Each checkpoint's path, by its number.
  std::map<std::int64_t, std::string> list() const;
  /// Its number, or 0.
  std::int64_t latest() const;
  /// The same, or if it has none, that of any other rank's folder on this disk.
  std::int64_t latest_in_sight() const;

  /// Makes the folder, and keeps other writers out of it from now on.
  void claim();
  /// Throws `ValueError` where another number of ranks has left checkpoints.
  void require_same_ranks(const char* operation) const;
  /// After `claim`. `fill` writes durable files into a folder, which then waits for `commit`.
  void prepare(std::int64_t number,
               const std::function<void(const std::string& folder)>& fill) const;
  bool is_prepared(std::int64_t number) const;
  /// Makes it a checkpoint, and gives its path.
  std::string commit(std::int64_t number) const;
  /// Removes the others, but for the one of that number.
  void keep_latest(int count, std::int64_t spared) const;
  /// Removes all that a run has put in this rank's folder, and the folders that are then empty.
  void clear() const;

 private:
  std::string path_of(std::int64_t number, bool is_waiting) const;

  int ranks_;
  std::string run_path_;
  std::string path_;
  ProcessLock lock_;
};

}  // namespace heddle::train
