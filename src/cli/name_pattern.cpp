#include "cli/name_pattern.h"

namespace heddle::cli {

NamePattern::NamePattern(std::string_view pattern) : literals_(1) {
  for (const char c : pattern) {
    if (c == '*') {
      literals_.emplace_back();
    } else {
      literals_.back() += c;
    }
  }
}

std::optional<std::vector<std::string>> NamePattern::match(std::string_view name) const {
  if (!name.starts_with(literals_.front())) return {};
  name.remove_prefix(literals_.front().size());
  std::vector<std::string> parts;
  for (std::size_t i = 1; i < literals_.size(); ++i) {
    const std::string& literal = literals_[i];
    const std::size_t at = i == wildcards() ? name.rfind(literal) : name.find(literal);
    if (at == name.npos) return {};
    parts.emplace_back(name.substr(0, at));
    name.remove_prefix(at + literal.size());
  }
  if (!name.empty()) return {};
  return parts;
}

std::string NamePattern::fill(const std::vector<std::string>& parts) const {
  std::string name = literals_.front();
  for (std::size_t i = 0; i < wildcards(); ++i) name += parts.at(i) + literals_[i + 1];
  return name;
}

}  // namespace heddle::cli
