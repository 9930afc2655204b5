#pragma once

#include <memory>
#include <string_view>
#include <vector>

namespace heddle::llm {

/// A set of texts to which an answer can be held. It is immutable: copies are cheap, and threads
/// may share one.
class Grammar {
 public:
  /// Any JSON object.
  static Grammar json_object();
  /// JSON that fits a schema. Throws `UnsupportedError` naming a keyword that Heddle cannot
  /// enforce, and `ValueError` for a malformed schema or one that nothing fits.
  static Grammar json_schema(std::string_view schema_json);

  /// Exactly that text. It may spell special tokens, such as "<tool_call>".
  static Grammar literal(std::string_view text);
  /// Any text, up to and with the first `marker`.
  static Grammar until(std::string_view marker);
  /// Any text that does not hold `marker`.
  static Grammar without(std::string_view marker);
  /// One `item` or more, with `separator`, which may not be empty, between them.
  static Grammar repeated(const Grammar& item, std::string_view separator);
  static Grammar sequence(const std::vector<Grammar>& parts);
  static Grammar one_of(const std::vector<Grammar>& choices);

 private:
  friend class GrammarMatcher;
  struct Rules;
  explicit Grammar(std::shared_ptr<const Rules> rules);

  std::shared_ptr<const Rules> rules_;
};

}  // namespace heddle::llm
