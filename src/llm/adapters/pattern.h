#pragma once

#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace heddle::llm {

/// One of Python's regular expressions, which must match the whole of a layer's name. PCRE2 reads
/// them as they are, unlike a tokenizer's.
class LayerPattern {
 public:
  /// Throws `ValueError` for a malformed one.
  explicit LayerPattern(std::string pattern);

  /// Throws `ValueError` where that takes far more steps than any name needs.
  bool matches(std::string_view name) const;

 private:
  std::string pattern_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace heddle::llm
