#include <heddle/llm/chat_template.h>

#include "support/errors.h"
#include "support/files.h"

namespace heddle::llm {
namespace {

using test::fails_with;

struct Case {
  std::string source;
  std::string expected;
};

std::string render(const std::string& source) {
  return render_chat_template(source, R"({"d": {"z": 1.0, "a": [null, true], "items": "é\n"}})");
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Jinja, RendersAsJinja2Does) {
  const Case cases[] = {
      {"a\r\n  {% if 1 %}\n b {#- c #}\n  {%+ endif -%}  c\n", "a\n b  c"},
      {"{% raw %}{{ x }}{% endraw %}", "{{ x }}"},
      {"{{ d }}", R"({'z': 1.0, 'a': [None, True], 'items': 'é\n'})"},
      {"{{ d|tojson }}", R"({"z": 1.0, "a": [null, true], "items": "é\n"})"},
      {"{{ d.a|tojson(indent=1) }}", "[\n null,\n true\n]"},
      {"{{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 3 ** 2 }} {{ 1 < 2 < 2 }}",
       "-4 2 3.5 64 False"},
      {"{{ 'héllo'[1] }}{{ 'héllo'[::-2] }}{{ 'é'|length }}", "éolh1"},
      {"{{ ' a  b '.split() }}{{ 'a,b,c'.split(',', 1) }}", "['a', 'b']['a', 'b,c']"},
      {"{{ x }}{{ x|default('y') }}{{ x is defined }}{{ d.x or 0 }}", "yFalse0"},
      {"{{ d.items is callable }} {{ d['items'] is string }}", "True True"},
      {"{{ '<' + '<'|safe }}", "&lt;<"},
      {"{% set x = 1 %}{% for i in [1, 2] %}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}", "231"},
      {"{% set n = namespace(x=1) %}{% for i in [1, 2] %}{% set n.x = n.x + i %}{% endfor %}{{ n.x "
       "}}",
       "4"},
      {"{% for i in range(9) if i is odd %}{{ loop.index }}{{ i }}{% if i > 2 %}{% break %}{% "
       "endif %}{% endfor %}",
       "1123"},
      {"{% macro f(n, s='.') %}{{ s }}{{ f(n - 1) if n }}{% endmacro %}{{ f(2, s='!') }}", "!.."},
      {"{% set x | upper %}a{% endset %}{{ x }}{{ d|dictsort|map('first')|join('-') }}",
       "Aa-items-z"},
      {"{% for i in [1] %}{{ d is defined }}{% endfor %}{% set d = 1 %}", "False"},
      {"{{ 'yes' if []|select else 'no' }}", "yes"}};
  for (const Case& c : cases) EXPECT_EQ(render(c.source), c.expected) << c.source;
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  const Case cases[] = {{"\n{{ raise_exception('no system role') }}", "line 2: no system role"},
                        {"{{ x.y }}", "'x' is undefined"},
                        {"{{ 'a' + 1 }}", "expected a string, not an integer"},
                        {"{{ d.a.append(1) }}", "may not change"},
                        {"{% if 1 %}", "expected 'endif'"},
                        {"{{ 'a }}", "a string is not closed"},
                        {"{% break %}", "not 'break'"},
                        {"\xFF", "not UTF-8"}};
  for (const Case& c : cases)
    EXPECT_THAT([&] { render(c.source); }, fails_with<ValueError>(c.expected));
  EXPECT_THAT([] { render_chat_template("", "[]"); }, fails_with("the context: expected a dict"));
}

TEST(Jinja, RefusesWhatItLacks) {
  const Case cases[] = {{"{% include 'x' %}", "'include'"},
                        {"{{ 1|wordwrap }}", "'wordwrap'"},
                        {"{{ 'a'.zfill(2) }}", "'zfill'"},
                        {"{{ 2 ** 70 }}", "64 bits"},
                        {"{{ 'ß'|upper }}", "U+00DF"}};
  for (const Case& c : cases)
    EXPECT_THAT([&] { render(c.source); }, fails_with<UnsupportedError>(c.expected));
}

TEST(Jinja, StopsAtItsLimits) {
  const std::string loop = "{% set n = namespace(x='a') %}{% for i in range(999) %}";
  const Case cases[] = {
      {"{{ " + repeated("(", 9999) + " }}", "nested more than"},
      {repeated("{% if 1 %}", 9999), "nested more than"},
      {"{{ 1" + repeated("+1", 9999) + " }}", "deep"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested more than"},
      {"{{ 'a' * 10 ** 12 }}", "larger than"},
      {"{{ range(10 ** 9) }}", "more than 100000"},
      {loop + "{% set n.x = n.x ~ n.x %}{% endfor %}", "larger than"},
      {loop + "{% set n.x = [n.x, n.x] %}{% endfor %}", "larger than"},
      {loop + "{% set n.x = [n.x] %}{% endfor %}", "nested more than"},
      {"{% set s = 'a' * 999999 %}{% for i in range(9999) %}{{ 'b' in s }}{% endfor %}",
       "more than 2 GiB"}};
  for (const Case& c : cases)
    EXPECT_THAT([&] { render(c.source); }, fails_with<ValueError>(c.expected));
}

TEST(ChatTemplate, LoadsFromAModelFolder) {
  const test::TemporaryFolder folder;
  EXPECT_FALSE(ChatTemplate::from_model(folder.path()));
  folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": {"content": "</s>"},
    "chat_template": [{"name": "default", "template": "{{ bos_token ~ messages[0].content }}"}]})");
  const std::vector<Message> messages{{"user", "{{ 1 }}"}};
  EXPECT_EQ(ChatTemplate::from_model(folder.path())->render(messages), "<s>{{ 1 }}");

  folder.write("chat_template.jinja", "{{ messages[0].role ~ eos_token ~ add_generation_prompt }}");
  const ChatTemplate chat = *ChatTemplate::from_model(folder.path());
  EXPECT_EQ(chat.render(messages, false), "user</s>False");
  EXPECT_THAT([&] { chat.render({{"user", "\xFF"}}); }, fails_with("not UTF-8"));

  folder.write("chat_template.jinja", "{% include 'x' %}");
  EXPECT_THAT([&] { ChatTemplate::from_model(folder.path()); },
              fails_with("chat_template.jinja: line 1"));
}

}  // namespace
}  // namespace heddle::llm
