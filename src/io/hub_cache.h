// The cache that Hugging Face's own clients read and write.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace heddle::io {

/// The user's access token, or empty text where there is none.
std::string hub_token();

/// Whether `text` is exactly `length` lower-case hexadecimal digits.
bool is_hexadecimal(const std::string& text, std::size_t length);

inline bool is_commit(const std::string& text) { return is_hexadecimal(text, 40); }

/// One model's part of the cache. Callers pass only names that stay inside a folder.
class HubCache {
 public:
  explicit HubCache(const std::string& model);

  /// The commit that a revision stood for when it was last fetched.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void record_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const std::string& etag) const;
  std::filesystem::path lock(const std::string& etag) const;

  /// Makes a blob appear in a commit's snapshot as `file`.
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

  /// Whether the hub has said that the commit lacks `file`.
  bool is_absent(const std::string& commit, const std::string& file) const;
  void record_absent(const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace heddle::io
