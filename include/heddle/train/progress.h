#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace heddle::train {

/// A progress bar on standard error. A terminal gets one line that is redrawn, and a file or a pipe
/// a line for each tenth.
class Progress {
 public:
  /// `done` is where a resumed run starts.
  Progress(std::string label, std::int64_t total, std::int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { close(); }

  void advance(std::int64_t count = 1);
  /// Text after the bar, such as the loss.
  void set_note(std::string_view note) { note_ = note; }
  /// Draws it for the last time.
  void close() noexcept;

 private:
  using Clock = std::chrono::steady_clock;
  void draw();

  std::string label_;
  std::string note_;
  std::int64_t total_;
  std::int64_t first_;
  std::int64_t done_;
  std::int64_t drawn_ = -1;
  bool is_terminal_;
  bool is_closed_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawing_;
};

}  // namespace heddle::train
