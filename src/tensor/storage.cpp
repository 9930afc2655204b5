#include "tensor/storage.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "tensor/autograd/memo.h"
#include "tensor/queue.h"

namespace heddle::tensors {

Storage::Storage(Queue& queue, AnyBuffer memory)
    : queue(queue),
      dtype(memory.dtype()),
      count(memory.size()),
      has_memory_(true),
      memory_(std::move(memory)) {}

void Storage::allocate(const Stream& stream) {
  if (has_memory_) return;
  const AnyBuffer made = stream.allocate(dtype, count);  // It may run hooks, so no lock is held.
  {
    const std::scoped_lock lock(mutex_);
    if (!has_memory_) memory_ = made;
    has_memory_ = true;
  }
  Memo::note_stored(*this);
}

std::string Storage::lack_of_values(bool in_capture) {
  if (!may_lack_values_) return {};
  const std::scoped_lock lock(mutex_);
  if (captures_.empty()) return lack_;
  if (std::ranges::any_of(captures_, [](const auto& one) { return one->replayed.load(); })) {
    captures_.clear();
    may_lack_values_ = false;
    return {};
  }
  if (std::ranges::all_of(captures_, [](const auto& one) { return one->dropped.load(); }))
    return "it was made in a capture that failed, or whose graph was dropped unused";
  return in_capture ? "" : "it was made in a capture whose graph has not been launched";
}

void Storage::lose_values(std::string lack) {
  const std::scoped_lock lock(mutex_);
  lack_ = std::move(lack);
  captures_.clear();
  may_lack_values_ = true;
}

void Storage::await_replay(std::shared_ptr<runtime::CaptureFate> capture) {
  const std::scoped_lock lock(mutex_);
  lack_.clear();
  if (std::ranges::count(captures_, capture) == 0) captures_.push_back(std::move(capture));
  may_lack_values_ = true;
}

bool Storage::awaits(const std::shared_ptr<runtime::CaptureFate>& capture) {
  const std::scoped_lock lock(mutex_);
  return captures_.size() == 1 && captures_[0] == capture;
}

bool Storage::is_given_by(const runtime::CaptureFate& capture) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(captures_, [&](const auto& one) { return one.get() == &capture; });
}

void Storage::note_values() {
  const std::scoped_lock lock(mutex_);
  lack_.clear();
  captures_.clear();
  may_lack_values_ = false;
}

std::int64_t Region::extent() const {
  if (count() == 0) return 0;
  std::int64_t total = 1;
  for (int axis = 0; axis < rank(); ++axis) total += (shape[axis] - 1) * strides[axis];
  return total;
}

bool Region::is_contiguous() const {
  if (count() == 0) return true;
  std::int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

bool Region::fills_storage() const {
  return count() * size_of(dtype()) == storage->count * size_of(storage->dtype);
}

bool Region::repeats_elements() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return count() > 0;
  }
  return false;
}

bool Region::coincides_with(const Region& other) const {
  if (storage != other.storage || offset != other.offset || shape != other.shape) return false;
  if (storage && dtype() != other.dtype()) return false;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

namespace {

/// Whether each keeps to a stretch of its own, in the period of the strides from `least` up.
bool take_turns(const Region& a, const Region& b, std::int64_t least) {
  std::int64_t period = 0;
  const auto stretch = [&](const Region& region) {
    std::int64_t length = 1;
    for (int axis = 0; axis < region.rank(); ++axis) {
      if (region.shape[axis] <= 1) continue;
      if (region.strides[axis] >= least) {
        period = std::gcd(period, region.strides[axis]);
      } else {
        length += (region.shape[axis] - 1) * region.strides[axis];
      }
    }
    return length;
  };
  const std::int64_t first = stretch(a);
  const std::int64_t second = stretch(b);
  if (period == 0) return false;
  const std::int64_t start = ((b.offset - a.offset) % period + period) % period;
  return first <= start && start + second <= period;
}

}  // namespace

bool Region::may_overlap(const Region& other) const {
  if (storage != other.storage || !storage) return false;
  const int width = size_of(dtype());
  const int other_width = size_of(other.dtype());
  if (std::max(offset * width, other.offset * other_width) >=
      std::min((offset + extent()) * width, (other.offset + other.extent()) * other_width))
    return false;
  if (width != other_width) return true;
  // They may still interleave, as the halves of rows and the parts of complex numbers do.
  for (const Region* region : {this, &other}) {
    for (int axis = 0; axis < region->rank(); ++axis) {
      if (region->shape[axis] > 1 && take_turns(*this, other, region->strides[axis])) return false;
    }
  }
  return true;
}

void Region::drop_axis(int axis) {
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
}

Region Region::part(int which) const {
  Region parts{storage, 2 * offset + which, shape, strides, real_dtype(dtype())};
  for (std::int64_t& stride : parts.strides) stride *= 2;
  return parts;
}

const std::shared_ptr<TensorState>& Access::state(const Tensor& tensor) {
  HEDDLE_REQUIRE(tensor.defined(), "tensor: it is undefined; assign a tensor to it first");
  return tensor.state_;
}

Tensor Access::tensor(Region region) {
  if (region.rank() > kMaxRank) {
    fail<UnsupportedError>("tensor: {} axes are too many; the most is {}", region.rank(), kMaxRank);
  }
  Tensor tensor;
  tensor.state_ = std::make_shared<TensorState>(std::move(region));
  return tensor;
}

Tensor make_result(Queue& queue, DType dtype, const Shape& shape, std::optional<Strides> strides) {
  auto storage = std::make_shared<Storage>(queue, dtype, element_count(shape));
  return Access::tensor(
      {std::move(storage), 0, shape, strides ? std::move(*strides) : contiguous_strides(shape)});
}

Tensor wrap(const View& view) {
  const AnyBuffer& buffer = view.buffer();
  auto storage = std::make_shared<Storage>(Queue::of(buffer.device()), buffer);
  return Access::tensor({std::move(storage), 0, view.shape(), view.strides()});
}

Tensor wrap_new(const Stream& stream, const View& view) {
  Tensor tensor = wrap(view);
  if (auto capture = runtime::capture_fate(stream))
    region_of(tensor).storage->await_replay(std::move(capture));
  return tensor;
}

}  // namespace heddle::tensors
