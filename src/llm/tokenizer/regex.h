#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace heddle::llm {

/// A pattern in Oniguruma's syntax, which `tokenizer.json` uses, run by PCRE2.
class Regex {
 public:
  /// Throws `UnsupportedError` for syntax that the two engines read differently.
  explicit Regex(std::string_view pattern);

  /// The matches in valid UTF-8, from left to right.
  std::vector<std::string_view> find_all(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

/// The pattern that matches exactly `text`.
std::string escape_regex(std::string_view text);

}  // namespace heddle::llm
