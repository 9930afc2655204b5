#include "llm/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "llm/jinja/operators.h"
#include "llm/unicode.h"

namespace heddle::llm::jinja {
namespace {

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == text.npos ? text + ".0" : text;
}

/// Appends a backslash escape if `character` is one of `marks`, and says whether it was.
bool append_escape(std::string& out, char32_t character, std::u32string_view marks,
                   std::string_view letters) {
  const std::size_t position = marks.find(character);
  if (position != marks.npos) out.append(1, '\\').append(1, letters[position]);
  return position != marks.npos;
}

void append_string_repr(std::string& out, std::string_view text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  out += quote;
  for (std::size_t position = 0; position < text.size();) {
    const std::uint32_t c = next_character(text, position);
    if (append_escape(out, c, U"\\\n\r\t", "\\nrt")) continue;
    const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(c));
    if (c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) {
      if (c == static_cast<std::uint32_t>(quote)) out += '\\';
      append_character(out, c);
    } else if (c < 0x100) {
      out += fmt::format("\\x{:02x}", c);
    } else {
      out += c < 0x10000 ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
    }
  }
  out += quote;
}

void append_repr(std::string& out, const Value& value) {
  if (value.is(Type::string)) {
    append_string_repr(out, value.text());
  } else if (value.is(Type::list) || value.is(Type::tuple)) {
    const Items& items = value.items();
    out += value.is(Type::list) ? '[' : '(';
    for (const Value& item : items) {
      if (&item != items.data()) out += ", ";
      append_repr(out, item);
    }
    out += value.is(Type::list) ? "]" : items.size() == 1 ? ",)" : ")";
  } else if (value.is(Type::dict)) {
    out += '{';
    for (const auto& entry : value.dict().entries()) {
      if (&entry != value.dict().entries().data()) out += ", ";
      append_repr(out, entry.first);
      out += ": ";
      append_repr(out, entry.second);
    }
    out += '}';
  } else if (value.is(Type::boolean)) {
    out += value.truth() ? "True" : "False";
  } else if (value.is_number()) {
    out += value.is_integral() ? std::to_string(value.integer()) : float_text(value.number());
  } else if (value.is(Type::none) || value.is(Type::undefined)) {
    out += value.is(Type::none) ? "None" : "Undefined";
  } else {
    refuse("printing a function, a namespace, a range or a filter's result without `|list`");
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  std::string take() { return std::move(out_); }

  void write(const Value& value) {
    if (value.is_text()) {
      write_string(value.text());
    } else if (value.is(Type::list) || value.is(Type::tuple)) {
      write_all("[]", value.items(), [&](const Value& item) { write(item); });
    } else if (value.is(Type::dict)) {
      auto entries = value.dict().entries();
      if (style_.sort_keys) {
        std::ranges::stable_sort(entries, less, &std::pair<Value, Value>::first);
      }
      write_all("{}", entries, [&](const auto& entry) {
        write_string(entry.first.is_text() ? entry.first.text() : scalar_text(entry.first));
        out_ += style_.key_separator;
        write(entry.second);
      });
    } else {
      out_ += scalar_text(value);
    }
    require_room(out_.size());
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is(Type::none)) return "null";
    if (value.is(Type::boolean)) return value.truth() ? "true" : "false";
    if (!value.is_number()) value.fail_as("a value that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return to_text(value);
  }

  void write_string(std::string_view text) {
    out_ += '"';
    for (std::size_t position = 0; position < text.size();) {
      const std::uint32_t c = next_character(text, position);
      if (append_escape(out_, c, U"\"\\\n\r\t\b\f", "\"\\nrtbf")) continue;
      if (c >= ' ' && (c <= '~' || !style_.ensure_ascii)) {
        append_character(out_, c);
      } else if (c < 0x10000) {
        out_ += fmt::format("\\u{:04x}", c);
      } else {
        out_ +=
            fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
      }
    }
    out_ += '"';
  }

  template <class Item, class Write>
  void write_all(std::string_view brackets, const std::vector<Item>& items, Write write_item) {
    out_ += brackets[0];
    ++level_;
    for (const Item& item : items) {
      if (&item != items.data()) out_ += style_.item_separator;
      start_line();
      write_item(item);
    }
    --level_;
    if (!items.empty()) start_line();
    out_ += brackets[1];
  }

  void start_line() {
    if (!style_.indent) return;
    require_room(out_.size() + level_ * style_.indent->size());
    out_ += '\n';
    for (int i = 0; i < level_; ++i) out_ += *style_.indent;
  }

  const JsonStyle& style_;
  std::string out_;
  int level_ = 0;
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.is_text()) return value.text();
  std::string text;
  if (!value.is(Type::undefined)) append_repr(text, value);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

}  // namespace heddle::llm::jinja
