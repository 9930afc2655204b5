#include "drivers/remote/background.h"

#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace heddle::drivers::remote {
namespace {

class Background {
 public:
  /// Never destroyed, as a static worker may end after the exit handler.
  static Background& instance() {
    static auto& background = *new Background;
    return background;
  }

  BackgroundWork start(std::function<void()> work, std::function<void()> interrupt) {
    const std::lock_guard lock(mutex_);
    const BackgroundWork id{next_id_++};
    const Job& job = jobs_[id] = {std::move(work), std::move(interrupt)};
    try {
      std::thread([this, id, &job] { run(id, job); }).detach();
    } catch (...) {
      jobs_.erase(id);
      throw;
    }
    return id;
  }

  void end(BackgroundWork id) {
    std::unique_lock lock(mutex_);
    if (const auto found = jobs_.find(id); found != jobs_.end()) found->second.interrupt();
    ended_.wait(lock, [&] { return !jobs_.contains(id); });
  }

 private:
  struct Job {
    std::function<void()> work;
    std::function<void()> interrupt;
  };

  Background() {
    std::atexit([] { instance().end_all(); });
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().leave_to_parent(); });
  }

  void run(BackgroundWork id, const Job& job) {
    job.work();
    const std::lock_guard lock(mutex_);
    jobs_.erase(id);
    ended_.notify_all();
  }

  void end_all() {
    std::unique_lock lock(mutex_);
    for (const auto& [id, job] : jobs_) job.interrupt();
    ended_.wait(lock, [&] { return jobs_.empty(); });
  }

  void leave_to_parent() {
    parents_jobs_.merge(jobs_);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  std::uint64_t next_id_ = 0;
  std::map<BackgroundWork, Job> jobs_;
  std::map<BackgroundWork, Job> parents_jobs_;  // Kept, as what they hold is in mid-use.
};

}  // namespace

BackgroundWork run_in_background(std::function<void()> work, std::function<void()> interrupt) {
  return Background::instance().start(std::move(work), std::move(interrupt));
}

void end_background(BackgroundWork work) { Background::instance().end(work); }

}  // namespace heddle::drivers::remote
