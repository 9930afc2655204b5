// The cache's folder: a file for each entry, named by its key, and the file `.usage`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cache/entry.h"

namespace heddle::runtime::cache {

/// `HEDDLE_CACHE_LIMIT`, in bytes. Throws `ValueError` where that is malformed.
std::int64_t size_limit();

/// Several threads and processes may use one folder. Readers take no lock.
class Folder {
 public:
  struct File {
    std::string key;
    std::int64_t bytes;
    std::int64_t last_use;  ///< In ticks of the file clock.
  };

  /// The one that the settings name. It is not created until something is stored.
  Folder();

  const std::string& path() const { return path_; }
  /// Entries are code that this process will run, so a folder that another user could write to has
  /// a problem. One with a problem seems empty, and stores nothing.
  const std::string& problem() const { return problem_; }

  /// Nothing where it is absent or damaged.
  std::optional<Entry> read(const std::string& key) const;
  /// Puts the entry last in the order of eviction.
  void mark_used(const std::string& key) const;
  /// Evicts what it must to stay within `limit` bytes. Does nothing where the disk refuses.
  void store(const std::string& key, const Entry& entry, std::int64_t limit);

  /// The entries, least recently used first.
  std::vector<File> list() const;
  /// Returns how many entries it removed. Throws `IoError`.
  std::int64_t clear() const;

 private:
  void inspect();
  std::string path_of(const std::string& name) const { return path_ + '/' + name; }
  void remove_temporary_files() const;
  /// Evicts until at most `most` bytes are left, and returns how many are.
  std::int64_t trim(std::int64_t most) const;

  std::string path_;
  std::string problem_;
  unsigned mode_ = 0;
  bool usable_ = false;  // It exists, and has no problem.
};

}  // namespace heddle::runtime::cache
