#include "data/prefetcher.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "data/interruptions.h"
#include "runtime/program.h"

namespace heddle::data {

struct Prefetcher::Shared {
  struct Outcome {
    std::optional<Batch> batch;
    std::exception_ptr error;
  };
  using Outcomes = std::map<std::int64_t, Outcome>;

  bool is_in_forked_child() const { return process != 0 && process != getpid(); }

  /// Needs the lock. Gives what was ready, to be dropped without it.
  [[nodiscard]] Outcomes restart(std::optional<Position> position) {
    ++run;
    due = position;
    unclaimed = position ? position->batch : 0;
    return std::exchange(ready, {});
  }

  /// Needs the lock.
  bool has_work() const {
    const LoaderOptions& options = recipe->options();
    return due && unclaimed < recipe->batches() &&
           unclaimed - due->batch < std::int64_t{options.num_workers} * options.prefetch_factor;
  }

  void work() {
    while (true) {
      std::unique_lock lock(mutex);
      work_came.wait(lock, [&] { return stopped || has_work(); });
      if (stopped) return;
      const Position position{due->epoch, unclaimed++};
      const std::uint64_t own_run = run;
      lock.unlock();
      Outcome outcome = make(position, own_run);
      const std::scoped_lock again(mutex);
      if (run == own_run) ready.emplace(position.batch, std::move(outcome));
      progress.notify_all();
    }
  }

  Outcome make(Position position, std::uint64_t own_run) const {
    const auto is_wanted = [&] { return run == own_run; };
    for (std::chrono::milliseconds pause{1}; is_wanted();) {
      try {
        return {recipe->make(position, is_wanted)};
      } catch (const runtime::StreamCaptured&) {
        // Tensor calls are refused while another thread captures their device, which is brief.
        std::this_thread::sleep_for(pause);
        pause = std::min(2 * pause, kInterruptInterval);
      } catch (...) {
        if (!std::current_exception()) throw;  // The thread is being ended.
        return {.error = std::current_exception()};
      }
    }
    return {};
  }

  std::shared_ptr<const Recipe> recipe;
  ThreadScope scope = [](const std::function<void()>& life) { life(); };
  std::atomic<pid_t> process = 0;  // That of the workers, once there are any.
  /// Counts the restarts. A batch of an earlier run is no longer wanted.
  std::atomic<std::uint64_t> run = 0;

  std::mutex mutex;
  std::condition_variable work_came;
  std::condition_variable progress;  // A batch is ready, or a worker has ended.
  std::vector<std::thread> threads;
  int living = 0;
  bool stopped = false;
  std::optional<Position> due;  // What the consumer will ask for next.
  std::int64_t unclaimed = 0;   // The first batch that no worker has begun.
  Outcomes ready;
};

Prefetcher::Prefetcher(std::shared_ptr<const Recipe> recipe) : shared_(std::make_shared<Shared>()) {
  shared_->recipe = std::move(recipe);
}

void Prefetcher::set_thread_scope(ThreadScope scope) { shared_->scope = std::move(scope); }

std::optional<Batch> Prefetcher::take(Position position) {
  Shared& shared = *shared_;
  const int workers = shared.recipe->options().num_workers;
  if (workers == 0 || shared.is_in_forked_child()) return {};

  Shared::Outcomes dropped;
  std::unique_lock lock(shared.mutex);
  if (shared.stopped) return {};
  shared.process = getpid();
  while (std::ssize(shared.threads) < workers) {
    shared.threads.emplace_back([own = shared_] {
      own->scope([&] { own->work(); });
      const std::scoped_lock ending(own->mutex);
      --own->living;
      own->progress.notify_all();
    });
    ++shared.living;
  }
  if (shared.due != position) {
    dropped = shared.restart(position);
    shared.work_came.notify_all();
  }

  const auto has_ended = [&] { return shared.stopped || shared.ready.contains(position.batch); };
  while (!shared.progress.wait_for(lock, kInterruptInterval, has_ended)) {
    lock.unlock();
    runtime::check_interrupt();
    lock.lock();
  }
  if (shared.stopped) return {};
  auto taken = shared.ready.extract(position.batch);
  if (taken.mapped().error) {
    lock.unlock();
    discard();
    std::rethrow_exception(taken.mapped().error);
  }
  ++shared.due->batch;
  shared.work_came.notify_one();
  lock.unlock();
  return std::move(taken.mapped().batch);
}

void Prefetcher::discard() {
  if (shared_->is_in_forked_child()) return;
  Shared::Outcomes dropped;
  const std::scoped_lock lock(shared_->mutex);
  dropped = shared_->restart({});
}

void Prefetcher::stop(std::optional<std::chrono::milliseconds> patience) {
  Shared& shared = *shared_;
  if (shared.is_in_forked_child()) return;
  Shared::Outcomes dropped;
  std::unique_lock lock(shared.mutex);
  shared.stopped = true;
  dropped = shared.restart({});
  shared.work_came.notify_all();
  shared.progress.notify_all();
  std::vector<std::thread> threads = std::exchange(shared.threads, {});
  const bool is_worker =
      std::ranges::count(threads, std::this_thread::get_id(), &std::thread::get_id) > 0;
  const bool joins =
      !is_worker && (!patience || threads.empty() ||
                     shared.progress.wait_for(lock, *patience, [&] { return shared.living == 0; }));
  lock.unlock();
  for (std::thread& thread : threads) joins ? thread.join() : thread.detach();
}

}  // namespace heddle::data
