#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace heddle::llm {

/// Values found by the texts that another text starts with.
template <class Value>
class Trie {
 public:
  /// Replaces the value that `key` had.
  void add(std::string_view key, const Value& value) {
    std::size_t node = 0;
    for (const unsigned char byte : key) {
      const auto [edge, is_new] = edges_.try_emplace(node * 256 + byte, nodes_.size());
      if (is_new) nodes_.emplace_back();
      node = edge->second;
    }
    nodes_[node] = value;
  }

  /// Calls `visit(value, length)` for each key that `text` starts with, from the shortest.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    std::size_t node = 0;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const auto edge = edges_.find(node * 256 + static_cast<unsigned char>(text[i]));
      if (edge == edges_.end()) return;
      node = edge->second;
      if (const auto& value = nodes_[node]) visit(*value, i + 1);
    }
  }

 private:
  // An edge's key is its node times 256 plus its byte, and node 0 is the root.
  std::unordered_map<std::size_t, std::size_t> edges_;
  std::vector<std::optional<Value>> nodes_{std::nullopt};
};

}  // namespace heddle::llm
