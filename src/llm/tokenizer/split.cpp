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
  return [=, regex = Regex(pattern)](const Passage& passage, std::vector<Passage>& words) {
    const std::vector<Segment> segments = segments_of(passage.text, regex, invert);
    for (std::size_t first = 0, last = 0; first < segments.size(); first = ++last) {
      while (last + 1 < segments.size() &&
             belong_together(segments[last], segments[last + 1], behavior)) {
        ++last;
      }
      const std::string_view word(segments[first].text.begin(), segments[last].text.end());
      const bool is_removed = behavior == SplitBehavior::removed && segments[first].is_match;
      if (!word.empty() && !is_removed) words.push_back(passage.slice(word));
    }
  };
}

PreTokenizer metaspace_pre_tokenizer(const std::string& mark, PrependScheme scheme, bool split) {
  const Normalizer spell_spaces = replace_normalizer(Regex(" "), mark);
  const PreTokenizer at_marks =
      split_pre_tokenizer(escape_regex(mark), SplitBehavior::merged_with_next, false);
  return [=](Passage passage, std::vector<Passage>& words) {
    spell_spaces(passage);
    const bool needs_mark =
        scheme == PrependScheme::always || (scheme == PrependScheme::first && passage.lead > 0);
    if (needs_mark && !passage.text.starts_with(mark)) passage.prepend(mark);
    if (split) {
      at_marks(passage, words);
    } else {
      words.push_back(std::move(passage));
    }
  };
}

}  // namespace heddle::llm
