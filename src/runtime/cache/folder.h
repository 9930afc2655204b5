// The cache's folder: a file for each entry, named by its key, and the file `.usage`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cache/entry.h"
#include "runtime/cache/private_folder.h"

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

  const std::string& path() const { return place_.path(); }
  /// One with a problem seems empty, and stores nothing.
  const std::string& problem() const { return place_.problem(); }
  /// That, else why one that can be read stores nothing.
  std::string problem_with_storing() const;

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
  std::string path_of(const std::string& name) const { return place_.path_of(name); }
  void remove_temporary_files() const;
  /// Evicts until at most `most` bytes are left, and returns how many are.
  std::int64_t trim(std::int64_t most) const;

  PrivateFolder place_{"kernels"};
};

}  // namespace heddle::runtime::cache
