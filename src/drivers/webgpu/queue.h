// A device's one queue, which takes commands singly and submits them in batches.
#pragma once

#include <array>
#include <deque>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "drivers/webgpu/staging.h"
#include "runtime/stream_errors.h"

namespace heddle::drivers::webgpu {

/// Bytes of a buffer.
struct Slice {
  WGPUBuffer buffer;
  std::int64_t offset;
  std::int64_t bytes;

  Slice part(std::int64_t first, std::int64_t count) const {
    return {buffer, offset + first, count};
  }
};

/// A moment in the queue.
struct Stamp {
  std::int64_t batch;
  std::int64_t ticks = 0;  ///< Known once that batch is complete.
};

/// Where a stream hears what its kernels have reported.
using Complaint = std::shared_ptr<runtime::StreamErrors>;

/// For one thread at a time. Once a batch has failed, every call throws `DeviceError`: what the
/// buffers hold is then unknown.
class Queue {
 public:
  explicit Queue(const Adapter& adapter);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  struct Dispatch {
    const std::string& name;
    const Pipeline& pipeline;
    std::span<const std::uint32_t> arguments;
    std::span<const Slice> bindings;  ///< An empty one may have no buffer.
    std::array<std::uint32_t, 3> blocks;
    const Complaint& complaint;
  };
  void dispatch(const Dispatch& dispatch);

  // These three take whole words, and a copy takes two buffers.
  void copy(Slice destination, Slice source);
  void clear(Slice destination);
  void write(Slice destination, const void* source);
  /// Takes any bytes, which arrive when the batch is complete.
  void read(void* destination, Slice source);

  std::shared_ptr<const Stamp> stamp();
  double seconds_per_tick() const { return seconds_per_tick_; }

  /// Both submit the batch if it is still open.
  bool is_complete(std::int64_t batch);
  void wait(std::int64_t batch);
  void wait_for_all();

 private:
  struct Read {
    StagingPool::Staging staging;
    std::int64_t staged_bytes;
    std::int64_t skipped;
    std::span<std::byte> destination;
    bool mapped = false;
  };
  /// A launch that may write to the status.
  struct Reporter {
    std::string name;
    Complaint complaint;
  };
  struct Batch {
    std::int64_t number = 0;
    int commands = 0;
    std::int64_t staged_bytes = 0;
    std::list<Read> reads;
    std::vector<std::shared_ptr<Stamp>> stamps;
    std::vector<std::int64_t> ticks;
    std::vector<Reporter> reporters;
    std::array<std::uint32_t, codegen::WgslStatus::kFirstLock> status{};
    WGPUSubmissionIndex submission = 0;
    bool ended = false;
  };

  void require_health() const;
  WGPUCommandEncoder encoder();
  /// The encoder, outside any compute pass.
  WGPUCommandEncoder between_passes();
  void encode_read(void* destination, Slice source);
  /// Counts a command, and submits the batch if that has filled it.
  void count(std::int64_t staged_bytes = 0);
  void flush();
  void submit(std::unique_ptr<Batch> batch, WGPUCommandBuffer commands);
  /// Waits for the oldest batch if asked to, and completes those that have ended.
  void poll(bool waits);
  void complete(Batch& batch);

  const Adapter& adapter_;
  Owned<WGPUQueue, &Api::QueueRelease> queue_;
  OwnedBuffer arguments_;
  OwnedBuffer status_;
  std::array<OwnedBuffer, 2> placeholders_;  // For empty bindings: read-only, and writable.
  Owned<WGPUQuerySet, &Api::QuerySetRelease> timestamps_;
  OwnedBuffer resolved_;
  StagingPool staging_{adapter_};
  double seconds_per_tick_ = 1e-9;

  std::unique_ptr<Batch> open_ = std::make_unique<Batch>();
  std::vector<std::uint32_t> argument_words_;
  Owned<WGPUCommandEncoder, &Api::CommandEncoderRelease> encoder_;
  Owned<WGPUComputePassEncoder, &Api::ComputePassEncoderRelease> pass_;
  std::deque<std::unique_ptr<Batch>> running_;
  std::int64_t completed_ = 0;  // How many batches.
  std::string failure_;
};

}  // namespace heddle::drivers::webgpu
