#pragma once

#include <string>
#include <vector>

namespace heddle::runtime::cache {

/// A folder of the cache that the settings name. What it holds decides which code this process
/// runs, so one that another user could write to has a problem, and is not used.
class PrivateFolder {
 public:
  /// Looks at it, and creates nothing.
  explicit PrivateFolder(const std::string& name);

  /// Empty where there is no cache.
  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const { return path_ + '/' + name; }
  const std::string& problem() const { return problem_; }
  /// That, else why no file can be made in it.
  std::string problem_with_storing() const;
  /// It exists, and has no problem.
  bool usable() const { return usable_; }

  /// Creates it if need be, and hides it from other users. Whether it is then usable.
  bool prepare_to_write();

  /// The names in it that start with a `content_hash`. Nothing else there is ours to touch.
  std::vector<std::string> keyed_names() const;

 private:
  void inspect();

  std::string path_;
  std::string problem_;
  unsigned mode_ = 0;
  bool usable_ = false;
};

}  // namespace heddle::runtime::cache
