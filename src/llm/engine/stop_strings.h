#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle::llm {

/// Cuts a text that comes in pieces before the first of some strings.
class StopStrings {
 public:
  /// Throws `ValueError` for an empty string, and for too many or too long ones.
  explicit StopStrings(std::vector<std::string> stops);

  /// What can be given out now. An end that may be the start of a stop string is held back.
  std::string push(std::string_view piece);
  /// What was held back.
  std::string finish() { return std::move(held_); }
  bool has_stopped() const { return has_stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace heddle::llm
