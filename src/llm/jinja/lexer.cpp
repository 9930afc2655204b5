#include "llm/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/jinja/strings.h"
#include "llm/unicode.h"

namespace heddle::llm::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      const std::size_t start = find_tag();
      if (start == rest_.npos) {
        add(TokenKind::text, take(rest_.size()));
        break;
      }
      const char opener = read_text_before_tag(start);
      if (opener == '#') {
        skip_comment();
      } else if (opener == '%' && is_lone_word(rest_, "raw")) {
        read_raw();
      } else {
        add(opener == '%' ? TokenKind::block_start : TokenKind::output_start, "");
        read_tag(opener == '%' ? "%}" : "}}");
      }
    }
    add(TokenKind::end, "");
    return std::move(tokens_);
  }

 private:
  char at(std::size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  void add(TokenKind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_spaces() { take(rest_.size() - strip_start(rest_, is_space).size()); }

  std::size_t find_tag() const {
    std::size_t i = rest_.find('{');
    while (i != rest_.npos && at(i + 1) != '{' && at(i + 1) != '%' && at(i + 1) != '#') {
      i = rest_.find('{', i + 1);
    }
    return i;
  }

  static bool is_lone_word(std::string_view tag, std::string_view word) {
    tag = strip_start(tag, is_space);
    if (!tag.starts_with(word)) return false;
    tag = strip_start(tag.substr(word.size()), is_space);
    return tag.starts_with("%}") || tag.starts_with("-%}") || tag.starts_with("+%}");
  }

  std::size_t opener_length(std::size_t start) const {
    return at(start + 2) == '-' || at(start + 2) == '+' ? 3 : 2;
  }

  /// Consumes the text and the tag's opener, and returns the opener's second character.
  char read_text_before_tag(std::size_t start) {
    const char opener = at(start + 1);
    const char sign = at(start + 2);
    std::string_view text = rest_.substr(0, start);
    if (sign == '-') {
      text = strip_end(text, is_space);
    } else if (sign != '+' && opener != '{') {
      const std::size_t line = text.rfind('\n') + 1;
      if ((line > 0 || at_line_start_) && strip_start(text.substr(line), is_space).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) add(TokenKind::text, text);
    take(start + opener_length(start));
    return opener;
  }

  /// Consumes the end of a tag and the white space that goes with it, if that comes next.
  bool close_tag(std::string_view closer, bool trims_line) {
    const char sign = at(0) == '-' || (at(0) == '+' && closer != "}}") ? at(0) : '\0';
    const std::size_t signs = sign != '\0' ? 1 : 0;
    if (!rest_.substr(signs).starts_with(closer)) return false;
    take(signs + closer.size());
    if (sign == '-') skip_spaces();
    if (sign == '\0' && trims_line && at(0) == '\n') take(1);
    return true;
  }

  void skip_comment() {
    while (!close_tag("#}", true)) {
      HEDDLE_REQUIRE(!rest_.empty(), "line {}: a comment is not closed", line_);
      take(1);
    }
  }

  void read_raw() {
    while (!close_tag("%}", false)) take(1);
    std::size_t end = rest_.find("{%");
    while (end != rest_.npos && !is_lone_word(rest_.substr(end + opener_length(end)), "endraw")) {
      end = rest_.find("{%", end + 2);
    }
    HEDDLE_REQUIRE(end != rest_.npos, "line {}: 'raw' has no 'endraw'", line_);
    read_text_before_tag(end);
    while (!close_tag("%}", true)) take(1);
  }

  void read_tag(std::string_view closer) {
    int open_braces = 0;
    for (skip_spaces(); open_braces > 0 || !close_tag(closer, closer == "%}"); skip_spaces()) {
      HEDDLE_REQUIRE(!rest_.empty(), "line {}: a tag is not closed with '{}'", line_, closer);
      if (at(0) == '"' || at(0) == '\'') {
        read_string();
      } else if (is_digit(at(0))) {
        read_number();
      } else if (is_name_part(at(0))) {
        add(TokenKind::name, take(std::ranges::find_if_not(rest_, is_name_part) - rest_.begin()));
      } else {
        if (at(0) == '{' || at(0) == '}') open_braces += at(0) == '{' ? 1 : -1;
        read_symbol();
      }
    }
    add(TokenKind::tag_end, closer);
  }

  void read_symbol() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(pair)) return add(TokenKind::symbol, take(2));
    }
    HEDDLE_REQUIRE(std::string_view("+-*/%~[](){}<>=.:|,").find(at(0)) != rest_.npos,
                   "line {}: unexpected {}", line_, io::quote(rest_.substr(0, 12)));
    add(TokenKind::symbol, take(1));
  }

  void read_number() {
    std::size_t end = 0;
    const auto skip_digits = [&] {
      while (is_digit(at(end)) || (at(end) == '_' && is_digit(at(end + 1)))) ++end;
    };
    skip_digits();
    // In `x.0.1` both numbers are indices.
    if (tokens_.back().kind != TokenKind::symbol || tokens_.back().text != ".") {
      if (at(end) == '.' && is_digit(at(end + 1))) {
        ++end;
        skip_digits();
      }
      const std::size_t exponent = end + (at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1);
      if ((at(end) == 'e' || at(end) == 'E') && is_digit(at(exponent))) {
        end = exponent;
        skip_digits();
      }
    }
    add(TokenKind::number, replace(take(end), "_", "", -1));
  }

  void read_string() {
    const char quote = take(1)[0];
    std::string value;
    while (at(0) != quote) {
      HEDDLE_REQUIRE(!rest_.empty(), "line {}: a string is not closed", line_);
      const char c = take(1)[0];
      if (c == '\\') {
        read_escape(value);
      } else {
        value += c;
      }
    }
    take(1);
    add(TokenKind::string, value);
  }

  void read_escape(std::string& value) {
    const char letter = at(0);
    const std::size_t simple = std::string_view("\\'\"abfnrtv").find(letter);
    if (simple != rest_.npos || letter == '\n') {
      take(1);
      if (simple != rest_.npos) value += "\\'\"\a\b\f\n\r\t\v"[simple];
    } else if (letter >= '0' && letter <= '7') {
      std::uint32_t code = 0;
      const std::string_view digits = rest_.substr(0, 3);
      take(std::from_chars(digits.data(), digits.data() + digits.size(), code, 8).ptr -
           digits.data());
      append_character(value, code);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const std::ptrdiff_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      const std::string_view digits = take(1 + count).substr(1);
      std::uint32_t code = 0;
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
      HEDDLE_REQUIRE(end - digits.data() == count && code < 0x110000 && code >> 11 != 0xD800 >> 11,
                     "line {}: the escape \\{} names no character", line_, letter);
      append_character(value, code);
    } else if (letter == 'N' || (letter & 0x80) != 0) {
      refuse(fmt::format("line {}: this escape", line_));
    } else {
      value += '\\';
    }
  }

  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool at_line_start_ = true;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  std::string text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace heddle::llm::jinja
