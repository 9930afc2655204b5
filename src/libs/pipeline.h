// A ring of stages in shared memory, which one thread fills by tensor copies and others drain.
#pragma once

#include <functional>

#include <heddle/kernel.h>

namespace heddle::libs {

/// A thread's place in a ring of stages, and the phase of their barriers that it waits for.
class RingPlace {
 public:
  explicit RingPlace(int stages) : stages_(stages) {}

  kernel::Value stage() const { return stage_; }
  kernel::Value previous_stage() const { return select(stage_ == 0, stages_, stage_) - 1; }
  kernel::Value parity() const { return parity_; }

  void advance() {
    const kernel::Value wraps = stage_ == stages_ - 1;
    stage_ = select(wraps, 0, stage_ + 1);
    parity_ ^= cast(wraps, DType::i32);
  }

 private:
  int stages_;
  kernel::Variable stage_ = 0;
  kernel::Variable parity_ = 0;
};

/// Each thread keeps its own place in the ring. With a cluster, every block's producer writes to
/// the stages of all, so a stage is free once the consumers of all have released it.
class Pipeline {
 public:
  /// Every thread calls this, and it ends with a barrier. `consumers` counts a block's subgroups.
  Pipeline(int stages, int consumers, int cluster)
      : stages_(stages), cluster_(cluster), full_(stages), free_(stages) {
    kernel::if_(kernel::thread_index() == 0, [&] {
      for (int i = 0; i < stages; ++i) {
        full_[i].init(1);
        free_[i].init(consumers * cluster);
      }
      kernel::fence_async();
    });
    if (cluster > 1) {
      kernel::cluster_barrier();
    } else {
      kernel::barrier();
    }
  }

  kernel::Value stage() const { return place_.stage(); }
  void advance() { place_.advance(); }

  /// For the producer: waits until the stage is free, and gives the barrier for `bytes` of copies.
  /// The consumers see what it stores in `fill` too.
  kernel::MBarrier acquire(int bytes, const std::function<void()>& fill = {}) const {
    free_[stage()].wait(place_.parity() ^ 1);
    if (fill) fill();
    full_[stage()].arrive_expecting(bytes);
    return full_[stage()];
  }

  /// For the producer, at the end: other blocks may signal this one until every stage is free.
  void drain() {
    for (int i = 0; cluster_ > 1 && i < stages_; ++i) {
      free_[stage()].wait(place_.parity() ^ 1);
      advance();
    }
  }

  void wait_until_full() const { full_[stage()].wait(place_.parity()); }

  /// For a whole subgroup of consumers, once it has finished with the current stage.
  void release() const { signal(free_[stage()]); }
  /// The same for the stage before.
  void release_previous() const { signal(free_[place_.previous_stage()]); }

 private:
  void signal(const kernel::MBarrier& barrier) const {
    kernel::if_(kernel::lane_index() < cluster_, [&] {
      if (cluster_ > 1) {
        barrier.arrive_in(kernel::lane_index());
      } else {
        barrier.arrive();
      }
    });
  }

  int stages_;
  int cluster_;
  kernel::MBarrier full_;
  kernel::MBarrier free_;
  RingPlace place_{stages_};
};

}  // namespace heddle::libs
