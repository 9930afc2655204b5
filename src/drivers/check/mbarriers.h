#pragma once

#include "drivers/check/access.h"

namespace heddle::drivers::check {

/// An mbarrier that some threads name by two operands, the memory and the index.
class MBarrierUse {
 public:
  /// Throws `KernelError` if the cluster has no block of that rank, or it has ended.
  MBarrierUse(Step& step, Lanes lanes, std::size_t operand, std::int64_t rank);

  /// Whether it has been initialised. If not, the threads are to wait: the fault is then reported
  /// as a race with the initialisation, or as a deadlock if there is none.
  bool exists() const { return barrier_ != nullptr; }
  Block& block() const { return block_; }

  void initialise(std::int64_t arrivals);
  /// One arrival for each thread, after which the phase waits for `bytes` more.
  void arrive(std::int64_t bytes);
  /// Whether the phase of that parity has ended.
  bool try_wait(std::int64_t parity);

  /// Makes the accessor's accesses part of a copy that the current phase counts.
  void start_copy(Accessor& accessor);
  void end_copy(std::int64_t bytes);

  /// What a wait on it lacks, for a message.
  std::string describe_wait() const;

 private:
  /// The stamp of the end of the phase before `phase`.
  Stamp start_of(Time phase) const;
  void join_phase();
  void end_phase_if_complete();
  std::string name() const { return describe(step_.grid, memory_, offset_); }

  Step& step_;
  Lanes lanes_;
  Block& block_;
  const Memory& memory_;
  std::int64_t offset_;
  MBarrier* barrier_ = nullptr;
};

}  // namespace heddle::drivers::check
