#include "base/fail.h"
#include "io/quote.h"
#include "llm/grammar/pattern.h"

namespace heddle::llm::grammar {

std::string format_pattern(const std::string& format) {
  const std::string day =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string leap_year =
      R"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)";
  const std::string date = fmt::format(R"(([1-9]\d{{3}}-({})|({})-02-29))", day, leap_year);
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  const std::string hours = R"(T(#H(#M(#S)?)?|#M(#S)?|#S))";
  std::string duration = "P(#W|" + hours + "|(#Y(#M(#D)?)?|#M(#D)?|#D)(" + hours + ")?)";
  for (std::size_t i = 0; (i = duration.find('#')) != duration.npos;) {
    duration.replace(i, 1, R"(\d{1,6})");
  }
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,28}[a-zA-Z0-9])?";
  const std::string host = "(" + label + R"(\.){1,5}[a-zA-Z]{2,24})";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string hex = "[0-9a-fA-F]";
  const std::string word = hex + "{1,4}";
  std::string ipv6 = fmt::format("({0}:){{7}}{0}|::({0}(:{0}){{0,6}})?|({0}:){{7}}:", word);
  for (int before = 1; before < 7; ++before) {
    ipv6 += fmt::format("|({0}:){{{1}}}:({0}(:{0}){{0,{2}}})?", word, before, 6 - before);
  }
  const std::string path = R"(([\w.~!$&'()*+,;=:@/-]|%)" + hex + "{2})*";
  const std::map<std::string, std::string> patterns{
      {"date", date},
      {"date-time", date + "T" + time},
      {"duration", duration},
      {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + host},
      {"hostname", "localhost|" + host},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", ipv6},
      {"time", time},
      {"uri",
       fmt::format(R"([a-z]{{2,8}}://{0}(:[1-9]\d{{0,3}})?(/{1})?(\?{1})?(#{1})?)", host, path)},
      {"uuid", fmt::format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", hex)}};
  const auto found = patterns.find(format);
  if (found == patterns.end()) {
    fail<UnsupportedError>("the 'format' {} is not supported", io::quote(format));
  }
  return "^(" + found->second + ")$";
}

}  // namespace heddle::llm::grammar
