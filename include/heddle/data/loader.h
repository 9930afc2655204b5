#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <heddle/data/collate.h>
#include <heddle/data/dataset.h>

namespace heddle::data {

struct LoaderOptions {
  std::int64_t batch_size = 1;
  /// Gives each epoch an order of its own, which is the same on every platform.
  bool shuffle = false;
  /// Fixes those orders, and the seeds that `Dataset::map` gives.
  std::uint64_t seed = 0;
  /// Leaves out an epoch's last batch if it is short.
  bool drop_last = false;
  /// Threads that make batches ahead, within the epoch. With none, each is made when it is asked
  /// for. The batches and their order do not depend on this.
  int num_workers = 0;
  /// How many batches may be ready or in the making, for each worker.
  int prefetch_factor = 2;
  /// For `default_collate`.
  Padding padding = {};
  /// Replaces `default_collate`.
  std::function<Batch(std::vector<Sample>)> collate_fn = {};
  /// Where a batch's tensors go. They are copied on a stream of the loader's own, and arrive ready
  /// for any stream.
  std::optional<Device> device = {};
  /// The ranks' batches, joined, are those of one loader with `world_size` times the `batch_size`,
  /// so all have as many, and no sample is repeated. They share an epoch's short last batch as
  /// evenly as they can, and one that gets no sample of it gets a null batch. Several need a
  /// `rank`.
  std::optional<int> rank = {};
  int world_size = 1;
};

/// Gives a dataset in batches, epoch after epoch, from a position that can be saved.
///
///   while (loader.epoch() < epochs) {
///     for (const Batch& batch : loader) step(batch["x"].tensor(), batch["y"].tensor());
///   }
///
/// A loop goes through the rest of the current epoch, and then moves to the next, even if it is
/// left at the last batch. Loops share the position, so one that goes on after a later one has
/// begun throws `ValueError`. One thread at a time may take batches or move the position; any may
/// read it. The destructor waits for the samples that workers are reading.
class Loader {
 public:
  class Iterator;

  /// Throws `ValueError` for a bad option, and where `drop_last` would drop every sample.
  explicit Loader(const Dataset& dataset, LoaderOptions options = {});
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  ~Loader();

  /// The batches in an epoch.
  std::int64_t size() const;
  /// From 0.
  std::int64_t epoch() const;
  /// Goes to the start of that epoch.
  void set_epoch(std::int64_t epoch);

  /// The next batch; or, once after an epoch's last, nothing, and then the next epoch has begun.
  ///
  /// What reading or collating throws is thrown here, when that batch's turn comes, as the nearest
  /// of Heddle's errors: it names the sample and nests the original. The position then stays, so
  /// the next call tries that batch again. Throws `ValueError` during a graph capture.
  std::optional<Batch> next();
  /// Takes a batch, as each increment does.
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }

  /// i64 scalars on "cpu". "epoch" and "batches" are the position, which counts the batches handed
  /// out and not those made ahead. "seed", "length", "batch_size", "shuffle" and "drop_last" are
  /// what fixes the order. That size is of all ranks together, so the state suits any rank.
  NamedTensors state_dict() const;
  /// Throws `ValueError`, and changes nothing, unless it is the state of a loader with that order.
  void load_state_dict(const NamedTensors& state);

 private:
  friend struct Access;
  struct State;

  /// Gives the loop's number.
  std::uint64_t begin_loop();
  std::optional<Batch> next_of(std::uint64_t loop);
  /// Ends the epoch if its last batch has been taken, and not merely restored as taken.
  void leave_loop(std::uint64_t loop) noexcept;

  std::unique_ptr<State> state_;
};

class Loader::Iterator {
 public:
  using value_type = Batch;
  using difference_type = std::ptrdiff_t;

  Iterator(Iterator&& other) noexcept
      : loader_(other.loader_),
        loop_(other.loop_),
        batch_(std::exchange(other.batch_, std::nullopt)) {}
  Iterator& operator=(Iterator&& other) noexcept {
    std::swap(loader_, other.loader_);
    std::swap(loop_, other.loop_);
    batch_.swap(other.batch_);
    return *this;
  }
  /// The loader must still be there.
  ~Iterator() {
    if (batch_) loader_->leave_loop(loop_);
  }

  Batch& operator*() const { return *batch_; }
  Batch* operator->() const { return &*batch_; }
  Iterator& operator++() {
    batch_.reset();  // The next one can have its memory.
    batch_ = loader_->next_of(loop_);
    return *this;
  }
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

 private:
  friend class Loader;
  explicit Iterator(Loader& loader)
      : loader_(&loader), loop_(loader.begin_loop()), batch_(loader.next()) {}

  Loader* loader_;
  std::uint64_t loop_;
  mutable std::optional<Batch> batch_;
};

inline Loader::Iterator Loader::begin() { return Iterator(*this); }

}  // namespace heddle::data
