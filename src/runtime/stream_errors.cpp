#include "runtime/stream_errors.h"

#include <mutex>
#include <utility>

namespace heddle::runtime {
namespace {

// One for all, as streams share histories. Nothing waits under it.
std::mutex mutex;

}  // namespace

void StreamErrors::add(std::function<void()> raise) {
  const std::lock_guard lock(mutex);
  if (own_->count++ == told_.at(own_)) own_->raise = std::move(raise);
}

void StreamErrors::follow(const StreamErrors& other) {
  const std::lock_guard lock(mutex);
  ++follows_;
  // A stream that is gone adds no more.
  std::erase_if(told_, [](const auto& entry) {
    return entry.first.use_count() == 1 && entry.first->count == entry.second;
  });
  if (&other != this) told_.insert(other.told_.begin(), other.told_.end());
}

void StreamErrors::throw_if_any(std::int64_t moment) {
  std::function<void()> raise;
  {
    const std::lock_guard lock(mutex);
    for (auto& [history, told] : told_) {
      if (std::exchange(told, history->count) < history->count && (!raise || history == own_))
        raise = history->raise;
    }
    // All that it waited for has then ended.
    if (moment == follows_)
      std::erase_if(told_, [&](const auto& entry) { return entry.first != own_; });
    const std::thread::id thread = std::this_thread::get_id();
    if (owed_ && creditor_ == thread) {
      raise = std::exchange(owed_, nullptr);
    } else if (raise && user_ != thread) {
      creditor_ = user_;
      owed_ = raise;
    }
  }
  if (raise) raise();
}

}  // namespace heddle::runtime
