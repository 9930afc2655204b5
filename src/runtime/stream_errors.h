#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>

namespace heddle::runtime {

/// For a driver whose queued work can fail and leave the device usable. It keeps one stream's
/// errors, so that each is thrown by a wait for that stream, and by one for each stream that has
/// waited for it. A stream shares it with its events. Thread-safe.
class StreamErrors {
 public:
  /// Says that this thread has queued work. Where another's wait takes the error, its own gets it
  /// too.
  void note_user() { user_ = std::this_thread::get_id(); }
  /// `raise` throws the error. Of several before a wait, the earliest is thrown.
  void add(std::function<void()> raise);
  /// Says that this stream's later work waits for work of the other.
  void follow(const StreamErrors& other);

  /// Stands for the work queued so far.
  std::int64_t moment() const { return follows_; }
  /// Call it after a wait for the work up to that moment.
  void throw_if_any(std::int64_t moment);

 private:
  struct History {
    std::int64_t count = 0;
    std::function<void()> raise;
  };

  const std::shared_ptr<History> own_ = std::make_shared<History>();
  /// How many errors of its own history, and of those that it follows, it has no need to throw.
  std::map<std::shared_ptr<History>, std::int64_t> told_{{own_, 0}};
  std::atomic<std::int64_t> follows_ = 0;
  std::atomic<std::thread::id> user_;
  std::thread::id creditor_;
  std::function<void()> owed_;  // To that thread.
};

}  // namespace heddle::runtime
