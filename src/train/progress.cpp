#include <heddle/train/progress.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/fail.h"

namespace heddle::train {
namespace {

constexpr int kBarWidth = 24;
constexpr int kLeastBarWidth = 5;
constexpr std::chrono::milliseconds kRedrawing{100};

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::min(seconds, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

int share_of(std::int64_t done, std::int64_t total, int whole) {
  if (done >= total) return whole;
  return static_cast<int>(static_cast<double>(done) * whole / static_cast<double>(total));
}

/// A line that wraps cannot be redrawn.
std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string label, std::int64_t total, std::int64_t done)
    : label_(std::move(label)),
      total_(total),
      first_(done),
      done_(done),
      is_terminal_(isatty(STDERR_FILENO) != 0) {
  HEDDLE_REQUIRE(total >= 0 && done >= 0, "Progress: it cannot be at {} of {}", done, total);
}

void Progress::advance(std::int64_t count) {
  HEDDLE_REQUIRE(count >= 0, "Progress: it cannot advance by {}", count);
  const int tenths = share_of(done_, total_, 10);
  done_ += count;
  const bool is_due = is_terminal_ ? Clock::now() - last_drawing_ >= kRedrawing
                                   : share_of(done_, total_, 10) > tenths;
  if (is_due && !is_closed_) draw();
}

void Progress::draw() {
  last_drawing_ = Clock::now();
  drawn_ = done_;
  const double seconds = std::chrono::duration<double>(last_drawing_ - start_).count();
  std::string line = fmt::format("{}/{} {}", done_, total_, clock_time(seconds));
  if (done_ > first_ && done_ < total_) {
    const double left = static_cast<double>(total_ - done_) / static_cast<double>(done_ - first_);
    line += fmt::format(", {} left", clock_time(seconds * left));
  }
  if (!note_.empty()) line += "  " + note_;
  // On a narrow terminal the bar gives way before the text does.
  const std::ptrdiff_t room = std::ptrdiff_t(terminal_width()) - std::ssize(label_ + line) - 5;
  const int width = is_terminal_ ? std::clamp<int>(room, kLeastBarWidth, kBarWidth) : kBarWidth;
  const int filled = share_of(done_, total_, width);
  line = fmt::format("{} [{:#<{}}{:-<{}}] {}", label_, "", filled, "", width - filled, line);
  line = is_terminal_ ? "\r" + line.substr(0, terminal_width() - 1) + "\x1b[K" : line + "\n";
  std::fputs(line.c_str(), stderr);
}

void Progress::close() noexcept {
  if (std::exchange(is_closed_, true)) return;
  try {
    if (is_terminal_ || drawn_ != done_) draw();
    if (is_terminal_) std::fputs("\n", stderr);
  } catch (const std::bad_alloc&) {
    return;  // A bar is not worth ending the process for.
  }
}

}  // namespace heddle::train
