#include "data/uploader.h"

#include "data/access.h"
#include "data/host_tensor.h"
#include "data/values.h"
#include "runtime/interruptible.h"
#include "tensor/storage.h"

namespace heddle::data {
namespace {

// Enough that the device always has work queued.
constexpr std::size_t kMostStepsAhead = 4;

}  // namespace

Uploader::Uploader(const Device& device)
    : device_(device), stream_(device), is_host_(device == Device("cpu")) {}

Batch Uploader::upload(const Batch& batch) const {
  Batch moved = queue_copies(batch);
  if (!is_host_) stream_.record().wait();
  return moved;
}

Value Uploader::queue_copies(const Value& value) const {
  if (value.kind() == Kind::record) {
    Value::Fields fields;
    for (const auto& [name, field] : value.fields()) fields.emplace_back(name, queue_copies(field));
    return Access::bound(std::move(fields), Access::binding(value));
  }
  if (value.kind() == Kind::list) {
    Value::List items;
    for (const Value& item : value.list()) items.push_back(queue_copies(item));
    return items;
  }
  if (value.kind() != Kind::tensor) return value;
  if (is_host_ || !is_plain_memory(value.tensor())) return value.tensor().to(device_);
  const Tensor dense = value.tensor().contiguous();
  const AnyBuffer buffer = stream_.allocate(dense.dtype(), dense.numel());
  stream_.write(buffer, host_bytes(dense));
  return tensors::wrap({buffer, dense.shape()});
}

void Uploader::keep_pace() {
  if (is_host_) return;
  if (steps_.size() == kMostStepsAhead) {
    runtime::poll_until([&] { return steps_.front().done(); });
    const Event oldest = steps_.front();
    steps_.pop_front();
    oldest.wait();
  }
  steps_.push_back(device_.stream().record());
}

}  // namespace heddle::data
