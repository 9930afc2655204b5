#include "drivers/webgpu/queue.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/math.h"

namespace heddle::drivers::webgpu {
namespace {

using codegen::WgslStatus;

// A submission costs as much as several launches, and the device idles until the first.
constexpr int kBatchCommands = 64;
// These three bound the host memory that transfers hold.
constexpr std::int64_t kBatchStagedBytes = 16 << 20;
constexpr std::int64_t kMostRunningBytes = 3 * kBatchStagedBytes;
constexpr std::size_t kMostRunning = 16;
// The largest uniform binding, and the largest alignment of one, that every adapter allows.
constexpr std::int64_t kArgumentBytes = 64 << 10;
constexpr std::int64_t kArgumentAlignment = 256;
constexpr std::int64_t kPlaceholderBytes = 16;
constexpr std::int64_t kStatusBytes = std::int64_t{4} * WgslStatus::kWords;

std::int64_t host_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Queue::Queue(const Adapter& adapter)
    : adapter_(adapter),
      queue_(api().DeviceGetQueue(adapter.device.get())),
      arguments_(
          adapter.create_buffer(kArgumentBytes, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst)),
      status_(adapter.create_buffer(kStatusBytes, WGPUBufferUsage_Storage |
                                                      WGPUBufferUsage_CopySrc |
                                                      WGPUBufferUsage_CopyDst)),
      placeholders_{adapter.create_buffer(kPlaceholderBytes, WGPUBufferUsage_Storage),
                    adapter.create_buffer(kPlaceholderBytes, WGPUBufferUsage_Storage)} {
  if (!adapter.has_timestamps) return;
  const WGPUQuerySetDescriptor descriptor{.type = WGPUQueryType_Timestamp, .count = kBatchCommands};
  checked("make timestamps", [&] {
    timestamps_.reset(api().DeviceCreateQuerySet(adapter.device.get(), &descriptor));
  });
  resolved_ = adapter.create_buffer(kBatchCommands * sizeof(std::int64_t),
                                    WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc);
  seconds_per_tick_ *= api().QueueGetTimestampPeriod(queue_.get());
}

// wgpu's callbacks point into the running batches.
Queue::~Queue() {
  if (const Api* functions = api_unless_closed(); functions != nullptr && !running_.empty())
    functions->DevicePoll(adapter_.device.get(), 1, nullptr);
}

void Queue::require_health() const {
  if (!failure_.empty()) throw DeviceError(failure_);
}

WGPUCommandEncoder Queue::encoder() {
  require_health();
  if (!encoder_) encoder_.reset(api().DeviceCreateCommandEncoder(adapter_.device.get(), nullptr));
  return encoder_.get();
}

WGPUCommandEncoder Queue::between_passes() {
  if (pass_) api().ComputePassEncoderEnd(pass_.get());
  pass_.reset();
  return encoder();
}

void Queue::dispatch(const Dispatch& dispatch) {
  const auto bytes = static_cast<std::int64_t>(dispatch.arguments.size_bytes());
  if (4 * std::ssize(argument_words_) + bytes > kArgumentBytes) flush();
  const std::size_t first = argument_words_.size();
  std::vector<WGPUBindGroupEntry> entries;
  const auto bind = [&](Slice slice) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .buffer = slice.buffer,
                       .offset = static_cast<std::uint64_t>(slice.offset),
                       .size = static_cast<std::uint64_t>(slice.bytes)});
  };
  bind({arguments_.get(), 4 * std::ssize(argument_words_), bytes});
  const codegen::WgslProgram& program = dispatch.pipeline.program;
  for (std::size_t i = 0; i < dispatch.bindings.size(); ++i) {
    const OwnedBuffer& placeholder = placeholders_.at(program.bindings[i].writable ? 1 : 0);
    bind(dispatch.bindings[i].bytes > 0 ? dispatch.bindings[i]
                                        : Slice{placeholder.get(), 0, kPlaceholderBytes});
  }
  if (program.uses_status) bind({status_.get(), 0, kStatusBytes});
  const WGPUBindGroupDescriptor descriptor{.layout = dispatch.pipeline.layout.get(),
                                           .entryCount = entries.size(),
                                           .entries = entries.data()};
  Owned<WGPUBindGroup, &Api::BindGroupRelease> group;
  checked("launch kernel " + dispatch.name,
          [&] { group.reset(api().DeviceCreateBindGroup(adapter_.device.get(), &descriptor)); });

  if (!pass_) pass_.reset(api().CommandEncoderBeginComputePass(encoder(), nullptr));
  argument_words_.resize(first + round_up(bytes, kArgumentAlignment) / 4);
  std::ranges::copy(dispatch.arguments, &argument_words_[first]);
  if (program.uses_status) {
    open_->reporters.push_back({dispatch.name, dispatch.complaint});
    argument_words_[first + codegen::WgslArguments::kKernel] = open_->reporters.size();
  }
  // What is wrong with an encoder's commands comes out when it is finished.
  api().ComputePassEncoderSetPipeline(pass_.get(), dispatch.pipeline.handle.get());
  api().ComputePassEncoderSetBindGroup(pass_.get(), 0, group.get(), 0, nullptr);
  const auto [x, y, z] = dispatch.blocks;
  api().ComputePassEncoderDispatchWorkgroups(pass_.get(), x, y, z);
  count();
}

void Queue::copy(Slice destination, Slice source) {
  api().CommandEncoderCopyBufferToBuffer(between_passes(), source.buffer, source.offset,
                                         destination.buffer, destination.offset, source.bytes);
  count();
}

void Queue::clear(Slice destination) {
  api().CommandEncoderClearBuffer(between_passes(), destination.buffer, destination.offset,
                                  destination.bytes);
  count();
}

void Queue::write(Slice destination, const void* source) {
  require_health();
  if (encoder_) flush();  // A write goes ahead of its batch's commands.
  for (std::int64_t done = 0; done < destination.bytes; done += kBatchStagedBytes) {
    const std::int64_t bytes = std::min(kBatchStagedBytes, destination.bytes - done);
    checked("write to a buffer", [&] {
      api().QueueWriteBuffer(queue_.get(), destination.buffer, destination.offset + done,
                             static_cast<const std::byte*>(source) + done, bytes);
    });
    count(bytes);
  }
}

void Queue::encode_read(void* destination, Slice source) {
  const std::int64_t skipped = source.offset % 4;
  const std::int64_t bytes = round_up(skipped + source.bytes, 4);
  StagingPool::Staging staging = staging_.take(bytes);
  api().CommandEncoderCopyBufferToBuffer(between_passes(), source.buffer, source.offset - skipped,
                                         staging.buffer.get(), 0, bytes);
  open_->reads.push_back({std::move(staging), bytes, skipped,
                          std::span(static_cast<std::byte*>(destination), source.bytes)});
}

void Queue::read(void* destination, Slice source) {
  try {
    for (std::int64_t done = 0; done < source.bytes; done += kBatchStagedBytes) {
      const std::int64_t bytes = std::min(kBatchStagedBytes, source.bytes - done);
      encode_read(static_cast<std::byte*>(destination) + done, source.part(done, bytes));
      count(bytes);
    }
  } catch (const OutOfMemoryError&) {
    wait_for_all();  // The caller may free what the earlier pieces are bound for.
    throw;
  }
}

std::shared_ptr<const Stamp> Queue::stamp() {
  require_health();
  if (!timestamps_) {
    wait_for_all();
    return std::make_shared<Stamp>(Stamp{completed_ - 1, host_nanoseconds()});
  }
  api().CommandEncoderWriteTimestamp(between_passes(), timestamps_.get(), open_->stamps.size());
  const auto made = open_->stamps.emplace_back(std::make_shared<Stamp>(Stamp{open_->number}));
  count();
  return made;
}

void Queue::count(std::int64_t staged_bytes) {
  open_->staged_bytes += staged_bytes;
  if (++open_->commands >= kBatchCommands || open_->staged_bytes >= kBatchStagedBytes) flush();
}

void Queue::flush() {
  require_health();
  if (open_->commands == 0) return;
  Owned<WGPUCommandBuffer, &Api::CommandBufferRelease> commands;
  try {
    checked("run the queued work", [&] {
      if (!open_->reporters.empty()) {
        const Slice reports{status_.get(), 0, sizeof(open_->status)};
        encode_read(open_->status.data(), reports);
        // The locks too, which a thread whose loops were cut may have left taken.
        api().CommandEncoderClearBuffer(between_passes(), reports.buffer, 0, kStatusBytes);
      }
      if (const std::int64_t stamps = std::ssize(open_->stamps); stamps > 0) {
        api().CommandEncoderResolveQuerySet(between_passes(), timestamps_.get(), 0, stamps,
                                            resolved_.get(), 0);
        open_->ticks.resize(stamps);
        encode_read(open_->ticks.data(), {resolved_.get(), 0, 8 * stamps});
      }
      if (!argument_words_.empty()) {
        api().QueueWriteBuffer(queue_.get(), arguments_.get(), 0, argument_words_.data(),
                               4 * argument_words_.size());
      }
      commands.reset(api().CommandEncoderFinish(between_passes(), nullptr));
    });
  } catch (const DeviceError& error) {
    // wgpu-native would end the process if it were given these commands.
    failure_ = error.what();
    throw DeviceError(failure_);
  }
  encoder_.reset();
  argument_words_.clear();
  auto next = std::make_unique<Batch>();
  next->number = open_->number + 1;
  submit(std::exchange(open_, std::move(next)), commands.get());
  std::int64_t running_bytes = 0;
  for (const auto& batch : running_) running_bytes += batch->staged_bytes;
  poll(running_.size() > kMostRunning || running_bytes > kMostRunningBytes);
}

void Queue::submit(std::unique_ptr<Batch> batch, WGPUCommandBuffer commands) {
  batch->submission = api().QueueSubmitForIndex(queue_.get(), 1, &commands);
  const auto note_mapped = [](WGPUMapAsyncStatus status, WGPUStringView, void* flag, void*) {
    *static_cast<bool*>(flag) = status == WGPUMapAsyncStatus_Success;
  };
  for (Read& read : batch->reads) {
    api().BufferMapAsync(read.staging.buffer.get(), WGPUMapMode_Read, 0, read.staged_bytes,
                         {.mode = WGPUCallbackMode_AllowProcessEvents,
                          .callback = note_mapped,
                          .userdata1 = &read.mapped});
  }
  // A poll calls this after those.
  const auto note_ended = [](WGPUQueueWorkDoneStatus, void* flag, void*) {
    *static_cast<bool*>(flag) = true;
  };
  api().QueueOnSubmittedWorkDone(queue_.get(), {.mode = WGPUCallbackMode_AllowProcessEvents,
                                                .callback = note_ended,
                                                .userdata1 = &batch->ended});
  running_.push_back(std::move(batch));
}

void Queue::poll(bool waits) {
  require_health();
  if (running_.empty()) return;
  api().DevicePoll(adapter_.device.get(), waits ? 1 : 0,
                   waits ? &running_.front()->submission : nullptr);
  while (!running_.empty() && running_.front()->ended) {
    complete(*running_.front());
    running_.pop_front();
    ++completed_;
  }
}

void Queue::complete(Batch& batch) {
  for (Read& read : batch.reads) {
    if (!read.mapped) failure_ = "webgpu: cannot read a buffer, as the device was lost";
    require_health();
    const void* staged =
        api().BufferGetConstMappedRange(read.staging.buffer.get(), 0, read.staged_bytes);
    std::memcpy(read.destination.data(), static_cast<const std::byte*>(staged) + read.skipped,
                read.destination.size());
    api().BufferUnmap(read.staging.buffer.get());
    staging_.give_back(std::move(read.staging));
  }
  for (std::size_t i = 0; i < batch.stamps.size(); ++i) batch.stamps[i]->ticks = batch.ticks[i];
  const auto complain = [&](int word, const char* problem) {
    if (batch.status.at(word) == 0) return;
    // The word names only the last kernel that wrote it, so every stream that may have is told.
    const std::string& name = batch.reporters.at(batch.status.at(word) - 1).name;
    const auto raise = [name, problem] {
      fail<DeviceError>("kernel {}: its results are wrong, as {}", name, problem);
    };
    for (const Reporter& reporter : batch.reporters) reporter.complaint->add(raise);
  };
  complain(WgslStatus::kLoopsCut,
           "this webgpu adapter ends a thread's loops after 65,535 trips in all; share the work "
           "among more threads");
  complain(WgslStatus::kOddSubgroups,
           "this webgpu adapter gave it other subgroups than it gave the first kernel; set "
           "HEDDLE_WEBGPU_DISABLE=subgroups");
}

bool Queue::is_complete(std::int64_t batch) {
  if (batch == open_->number) flush();
  if (batch >= completed_) poll(false);
  return batch < completed_;
}

void Queue::wait(std::int64_t batch) {
  require_health();
  if (batch == open_->number) flush();
  while (batch >= completed_) poll(true);
}

void Queue::wait_for_all() {
  flush();
  wait(open_->number - 1);
}

}  // namespace heddle::drivers::webgpu
