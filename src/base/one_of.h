// Lists alternatives in a message.
#pragma once

#include <fmt/format.h>

#include <iterator>
#include <string>

namespace heddle {

/// "a, b or c".
template <class Range>
std::string one_of(const Range& choices) {
  std::string text;
  auto left = std::size(choices);
  for (const auto& choice : choices) {
    --left;
    text += fmt::format("{}{}", choice, left > 1 ? ", " : left == 1 ? " or " : "");
  }
  return text;
}

}  // namespace heddle
