#include "llm/adapters/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <new>

#include "base/fail.h"
#include "io/quote.h"

namespace heddle::llm {

LayerPattern::LayerPattern(std::string pattern) : pattern_(std::move(pattern)) {
  const std::string bounded = "(*LIMIT_MATCH=1000000)" + pattern_;
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(bounded.data()), bounded.size(),
                            PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &offset, nullptr),
              pcre2_code_free);
  HEDDLE_REQUIRE(code_ != nullptr, "{} is not a regular expression", io::quote(pattern_));
}

bool LayerPattern::matches(std::string_view name) const {
  const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr),
                                               pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                 name.size(), 0, 0, data.get(), nullptr);
  HEDDLE_REQUIRE(result >= PCRE2_ERROR_NOMATCH, "the pattern {} takes too long on {}",
                 io::quote(pattern_), io::quote(name));
  return result >= 0;
}

}  // namespace heddle::llm
