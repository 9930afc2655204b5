#pragma once

#include <deque>

#include <heddle/data/value.h>

namespace heddle::data {

/// Takes batches to a device on a stream of its own, so that the copies overlap the device's work,
/// and neither join a capture nor are refused by one.
class Uploader {
 public:
  explicit Uploader(const Device& device);

  /// Waits for its copies alone, so no stream has to. Threads may call it at the same time.
  Batch upload(const Batch& batch) const;

  /// For the consumer, before each batch: waits while the device is several batches behind. A
  /// dropped batch keeps its memory until the work on it has ended, so that would pile up.
  void keep_pace();

 private:
  Value queue_copies(const Value& value) const;

  Device device_;
  Stream stream_;
  bool is_host_;
  std::deque<Event> steps_;
};

}  // namespace heddle::data
