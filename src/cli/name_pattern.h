// Choosing and rewriting tensors' names.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::cli {

/// A whole name, in which "*" stands for any text, dots included.
class NamePattern {
 public:
  explicit NamePattern(std::string_view pattern);

  std::size_t wildcards() const { return literals_.size() - 1; }
  /// What each "*" stands for, the earlier ones being as short as they can be; or nothing.
  std::optional<std::vector<std::string>> match(std::string_view name) const;
  /// Takes a part for each "*".
  std::string fill(const std::vector<std::string>& parts) const;

 private:
  std::vector<std::string> literals_;  ///< The text around the wildcards.
};

}  // namespace heddle::cli
