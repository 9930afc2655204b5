// A profile as a table and as a trace.
#include <heddle/runtime/profiler.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/files.h"

namespace heddle {
namespace {

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::string Profile::table() const {
  std::size_t width = std::string_view("kernel").size();
  double total = 0;
  for (const Kernel& kernel : kernels) {
    width = std::max(width, kernel.name.size());
    total += kernel.seconds;
  }
  std::string text =
      fmt::format("{:<{}} {:>8} {:>11} {:>6} {:>10} {:>10} {:>10}\n", "kernel", width, "calls",
                  "total ms", "share", "mean us", "least us", "most us");
  for (const Kernel& kernel : kernels) {
    text += fmt::format("{:<{}} {:>8} {:>11.3f} {:>5.1f}% {:>10.1f} {:>10.1f} {:>10.1f}\n",
                        kernel.name, width, kernel.calls, kernel.seconds * 1e3,
                        total > 0 ? 100 * kernel.seconds / total : 0,
                        kernel.seconds * 1e6 / static_cast<double>(kernel.calls),
                        kernel.least_seconds * 1e6, kernel.most_seconds * 1e6);
  }
  return text;
}

void Profile::save_trace(const std::string& path) const {
  std::vector<std::string> names;
  names.reserve(kernels.size());
  for (const Kernel& kernel : kernels) names.push_back(json_string(kernel.name));
  std::string text = fmt::format(
      R"({{"traceEvents":[{{"ph":"M","pid":1,"name":"process_name","args":{{"name":{}}}}})",
      json_string(device));
  const auto out = std::back_inserter(text);
  std::map<int, std::int64_t> ends;  // Of each stream's latest span, in nanoseconds.
  for (const Span& span : spans) {
    // Perfetto takes a thread numbered 0 for the idle one, and 1 for the process's first.
    const int thread = span.stream + 2;
    const auto [end, is_new] = ends.try_emplace(span.stream, 0);
    if (is_new) {
      fmt::format_to(out, R"(,{{"ph":"M","pid":1,"tid":{},"name":"thread_name",)", thread);
      fmt::format_to(out, R"("args":{{"name":"stream {}"}}}})", span.stream);
    }
    // A GPU's start times are rounded, and Perfetto drops spans of one track that overlap.
    const std::int64_t start = std::max(end->second, static_cast<std::int64_t>(span.start * 1e9));
    const auto length = static_cast<std::int64_t>(span.seconds * 1e9);
    end->second = start + length;
    fmt::format_to(out, R"(,{}{{"ph":"X","pid":1,"tid":{},"name":{},"ts":{:.3f},"dur":{:.3f}}})",
                   '\n', thread, names.at(span.kernel), static_cast<double>(start) / 1e3,
                   static_cast<double>(length) / 1e3);
  }
  write_file_atomically(path, text + "]}\n");
}

}  // namespace heddle
