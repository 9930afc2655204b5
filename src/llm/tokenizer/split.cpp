#include "llm/tokenizer/regex.h"
#include "llm/tokenizer/stages.h"

namespace heddle::llm {
namespace {

struct Segment {
  std::string_view text;
  bool is_match;
};

std::vector<Segment> segments_of(std::string_view text, const Regex& regex, bool invert) {
  std::vector<Segment> segments;
  auto covered = text.begin();
  for (const std::string_view match : regex.find_all(text)) {
    if (covered != match.begin()) segments.push_back({{covered, match.begin()}, invert});
    segments.push_back({match, !invert});
    covered = match.end();
  }
  if (covered != text.end()) segments.push_back({{covered, text.end()}, invert});
  return segments;
}

bool belong_together(const Segment& left, const Segment& right, SplitBehavior behavior) {
  switch (behavior) {
    case SplitBehavior::merged_with_previous:
      return !left.is_match && right.is_match;
    case SplitBehavior::merged_with_next:
      return left.is_match && !right.is_match;
    case SplitBehavior::contiguous:
      return left.is_match == right.is_match;
    default:
      return false;
  }
}

}  // namespace

PreTokenizer split_pre_tokenizer(std::string_view pattern, SplitBehavior behavior, bool invert) {
  return [=, regex = Regex(pattern)](std::string_view text, std::vector<std::string>& words) {
    const std::vector<Segment> segments = segments_of(text, regex, invert);
    std::string word;
    for (std::size_t i = 0; i < segments.size(); ++i) {
      if (behavior != SplitBehavior::removed || !segments[i].is_match) word += segments[i].text;
      const bool continues =
          i + 1 < segments.size() && belong_together(segments[i], segments[i + 1], behavior);
      if (continues || word.empty()) continue;
      words.push_back(word);
      word.clear();
    }
  };
}

}  // namespace heddle::llm
