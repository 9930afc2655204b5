#include "cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/fail.h"

namespace heddle::cli {
namespace {

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail<IoError>("cannot write to standard output: {}", std::strerror(errno));
  }
}

void report(std::string line) { std::fputs((printable(std::move(line)) + '\n').c_str(), stderr); }

std::string count_of(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

ProgressBar::ProgressBar() : terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (!shown_.empty()) std::fputc('\n', stderr);
}

void ProgressBar::show(const io::DownloadProgress& progress) {
  constexpr int kWidth = 24;
  const bool finished = progress.done_bytes == progress.total_bytes;
  if (!finished && !terminal_) return;
  const auto total = static_cast<double>(progress.total_bytes);
  const double share =
      finished ? 1 : std::min(static_cast<double>(progress.done_bytes) / std::max(total, 1.0), 1.0);
  const std::string size =
      total < 1e6 ? fmt::format("{:.1f} kB", total / 1e3) : fmt::format("{:.1f} MB", total / 1e6);
  const std::string bar(static_cast<std::size_t>(share * kWidth), '#');
  const std::string line = printable(fmt::format("{:<32.32} [{:<{}}] {:3}% of {}", progress.file,
                                                 bar, kWidth, static_cast<int>(share * 100), size));
  if (line == shown_) return;
  std::fputs(fmt::format("{}{}{}", terminal_ ? "\r" : "", line, finished ? "\n" : "").c_str(),
             stderr);
  shown_ = finished ? "" : line;
}

}  // namespace heddle::cli
