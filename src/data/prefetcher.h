#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "data/recipe.h"

namespace heddle::data {

/// A loader's workers. They start at the first `take`, and make the batches that follow the latest
/// one taken, to the end of its epoch. No user's code runs under its lock, destructors included.
class Prefetcher {
 public:
  /// Gets a worker's whole life, to run.
  using ThreadScope = std::function<void(const std::function<void()>&)>;

  explicit Prefetcher(std::shared_ptr<const Recipe> recipe);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { stop(); }

  /// For a language binding, before the first `take`.
  void set_thread_scope(ThreadScope scope);

  /// Waits for that batch, or throws what making it threw. Gives nothing where there are no
  /// workers: none were asked for, they were stopped, or they stayed behind in a fork.
  std::optional<Batch> take(Position position);
  /// Drops what was made ahead.
  void discard();
  /// Ends the workers for good, and waits for the samples that they are reading. Those that outlast
  /// `patience` end on their own. Any thread may call it, even a worker.
  void stop(std::optional<std::chrono::milliseconds> patience = {});

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace heddle::data
