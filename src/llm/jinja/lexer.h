#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle::llm::jinja {

enum class TokenKind {
  text,
  output_start,
  block_start,
  tag_end,
  name,
  string,
  number,
  symbol,
  end
};

struct Token {
  TokenKind kind;
  /// For a string, its value with the escapes resolved.
  std::string text;
  int line;
};

/// Applies white-space control, with `trim_blocks` and `lstrip_blocks` on. The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

}  // namespace heddle::llm::jinja
