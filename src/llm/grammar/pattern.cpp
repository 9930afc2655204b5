#include "llm/grammar/pattern.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/unicode.h"

namespace heddle::llm::grammar {
namespace {

constexpr std::size_t kMaxPatternBytes = 4096;
constexpr int kMaxGroupDepth = 64;

std::int32_t saturated(std::int64_t count) {
  return static_cast<std::int32_t>(std::min<std::int64_t>(count, kUnbounded));
}

std::optional<CharacterSet> named_class(char32_t letter) {
  switch (letter) {
    case 'd':
      return CharacterSet{{'0', '9'}};
    case 'w':
      return CharacterSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    case 's':
      return CharacterSet{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                          {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                          {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    case 'D':
    case 'W':
    case 'S':
      return complement(*named_class(letter - 'A' + 'a'));
    default:
      return std::nullopt;
  }
}

class PatternParser {
 public:
  PatternParser(Builder& builder, JsonSyntax& json, std::string_view pattern)
      : builder_(builder), json_(json), pattern_(pattern) {}

  Pattern parse() {
    const Pattern nothing{builder_.empty()};
    const Pattern anything = repeated(character(complement({})), {0, kUnbounded});
    std::vector<Pattern> choices;
    do {
      const bool is_anchored = take("^");
      const Pattern before = is_anchored ? nothing : anything;
      const Pattern match = terms(0, !is_anchored);
      choices.push_back(in_order({before, match, take("$") ? nothing : anything}));
    } while (take("|"));
    if (!rest().empty()) refuse(position_);
    return either(choices);
  }

 private:
  Pattern character(const CharacterSet& set) { return {json_.character(set), {1, 1}}; }

  Pattern repeated(const Pattern& part, CountRange count) {
    return {builder_.repeat(part.node, count.least, count.most),
            {saturated(std::int64_t{part.length.least} * count.least),
             saturated(std::int64_t{part.length.most} * count.most)}};
  }

  Pattern in_order(const std::vector<Pattern>& parts) {
    std::vector<NodeId> nodes;
    CountRange length{0, 0};
    for (const Pattern& part : parts) {
      nodes.push_back(part.node);
      length = {saturated(std::int64_t{length.least} + part.length.least),
                saturated(std::int64_t{length.most} + part.length.most)};
    }
    return {builder_.sequence(nodes), length};
  }

  Pattern either(const std::vector<Pattern>& choices) {
    Pattern all{builder_.reserve(), {kUnbounded, 0}};
    for (const auto& [node, length] : choices) {
      builder_.extend(all.node, node);
      all.length = {std::min(all.length.least, length.least),
                    std::max(all.length.most, length.most)};
    }
    return all;
  }

  std::string_view rest() const { return pattern_.substr(position_); }

  bool take(std::string_view text) {
    const bool found = rest().starts_with(text);
    if (found) position_ += text.size();
    return found;
  }

  char32_t next() {
    HEDDLE_REQUIRE(!rest().empty(), "the 'pattern' {} ends too early", io::quote(pattern_));
    return next_character(pattern_, position_);
  }

  [[noreturn]] void refuse(std::size_t position) const {
    fail<UnsupportedError>("the 'pattern' {} is not supported from byte {} on", io::quote(pattern_),
                           position);
  }

  /// Takes as many digits as there are, or else exactly `width`.
  std::int32_t number(int base, std::size_t width = std::string_view::npos) {
    const std::string_view digits = rest().substr(0, width);
    std::int32_t value = 0;
    const auto [end, error] =
        std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    const auto length = static_cast<std::size_t>(end - digits.data());
    if (error != std::errc() || digits[0] == '-' || (width != digits.npos && length != width)) {
      refuse(position_);
    }
    position_ += length;
    return value;
  }

  CharacterSet single_or_escape() {
    const std::size_t start = position_;
    char32_t c = next();
    if (c != '\\') return {{c, c}};
    c = next();
    if (const auto set = named_class(c)) return *set;
    if (const std::size_t control = std::u32string_view(U"tnvfr").find(c); control < 5) {
      c = '\t' + control;
    } else if (c == 'x' || c == 'u') {
      c = number(16, c == 'x' ? 2 : 4);
      if (c >= 0xD800 && c < 0xE000) refuse(start);
    } else if (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0) {
      refuse(start);
    }
    return {{c, c}};
  }

  CharacterSet bracketed() {
    const bool is_negated = take("^");
    // Other dialects read this bracket as a member, and not as the end.
    if (rest().starts_with(']')) refuse(position_);
    CharacterSet set;
    while (!take("]")) {
      const std::size_t start = position_;
      if (rest().starts_with("[:")) refuse(start);
      CharacterSet part = single_or_escape();
      const bool is_single = part.size() == 1 && part[0].first == part[0].second;
      if (is_single && !rest().starts_with("-]") && take("-")) {
        const CharacterSet last = single_or_escape();
        if (last.size() > 1 || last[0].first != last[0].second || last < part) refuse(start);
        part[0].second = last[0].first;
      }
      set.insert(set.end(), part.begin(), part.end());
    }
    return is_negated ? complement(set) : set;
  }

  Pattern group(int depth) {
    if (depth > kMaxGroupDepth) refuse(position_);
    take("?:");
    std::vector<Pattern> choices{terms(depth)};
    while (take("|")) choices.push_back(terms(depth));
    if (next() != ')') refuse(position_ - 1);
    return either(choices);
  }

  Pattern atom(int depth) {
    if (take("(")) return group(depth + 1);
    if (take("[")) return character(bracketed());
    if (take(".")) return character(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (rest().find_first_of("^*+?{") == 0) refuse(position_);
    return character(single_or_escape());
  }

  std::optional<CountRange> quantifier() {
    if (take("*")) return CountRange{0, kUnbounded};
    if (take("+")) return CountRange{1, kUnbounded};
    if (take("?")) return CountRange{0, 1};
    if (!take("{")) return std::nullopt;
    const std::int32_t least = number(10);
    const std::int32_t most = !take(",")                ? least
                              : rest().starts_with('}') ? kUnbounded
                                                        : number(10);
    if (!take("}")) refuse(position_);
    return CountRange{least, most};
  }

  Pattern terms(int depth, bool follows_anything = false) {
    std::vector<Pattern> parts;
    while (!rest().empty() && rest().find_first_of("|)$") != 0) {
      Pattern& part = parts.emplace_back(atom(depth));
      const std::size_t start = position_;
      std::optional<CountRange> count = quantifier();
      if (!count) continue;
      take("?");
      if (part.length.least == 0) {
        // The automaton would count through every empty repeat.
        if (count->most > 1 && count->most != kUnbounded) refuse(start);
        count->least = 0;
      }
      // Beside any text, further repeats add no match, and only more ways to read one.
      const bool precedes_anything = depth == 0 && (rest().empty() || rest().starts_with('|'));
      if (precedes_anything || (follows_anything && parts.size() == 1))
        count->most = std::min(count->most, count->least);
      part = repeated(part, *count);
    }
    return in_order(parts);
  }

  Builder& builder_;
  JsonSyntax& json_;
  std::string_view pattern_;
  std::size_t position_ = 0;
};

}  // namespace

Pattern add_pattern(Builder& builder, JsonSyntax& json, std::string_view pattern) {
  HEDDLE_REQUIRE(pattern.size() <= kMaxPatternBytes, "a 'pattern' is longer than {} bytes",
                 kMaxPatternBytes);
  return PatternParser(builder, json, pattern).parse();
}

}  // namespace heddle::llm::grammar
