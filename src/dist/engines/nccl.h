// Collectives between cuda devices, through NCCL, on a stream of their own.
#pragma once

#include "dist/engines/nccl_api.h"
#include "dist/engines/transfer.h"

namespace heddle::dist {

/// Its communicator never blocks, so that every wait can end when the job fails. Each function then
/// stops what is on the device, and throws `DistError`.
class NcclEngine {
 public:
  /// Connects to the other members, which are in the same `call`.
  NcclEngine(const Membership& membership, const Call& call, const Device& device);
  NcclEngine(const NcclEngine&) = delete;
  NcclEngine& operator=(const NcclEngine&) = delete;
  ~NcclEngine() { stop(); }

  /// Queues it after the work on the device's own stream, and gives its end. For one thread at a
  /// time.
  Event start(const Transfer& transfer, const Call& call);
  /// Waits for that end. After a failure, the next wait for the device throws too, as work there
  /// may have used the output.
  void watch(const Event& end, const Call& call);
  /// Takes that back, for a caller who will hear of the failure another way.
  void withdraw_fault();

 private:
  template <class Action>
  int with_communicator(const Action& action);
  int enqueue(const Transfer& transfer) const;
  int enqueue_pairs(const Transfer& transfer) const;
  void poll(const Call& call, int status, const std::function<bool(int status)>& is_over);
  void spoil_device(const Call& call);
  void stop() noexcept;

  const Membership membership_;
  const Stream stream_;
  std::mutex mutex_;
  nccl::Communicator communicator_ = nullptr;
  std::optional<Event> latest_end_;
  std::exception_ptr fault_;  // The one that the device was given.
};

}  // namespace heddle::dist
