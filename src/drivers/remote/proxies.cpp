#include "drivers/remote/proxies.h"

#include <algorithm>
#include <functional>

namespace heddle::drivers::remote {
namespace {

using runtime::Range;

// No driver refuses a launch for sizes up to these.
constexpr std::int64_t kSafeBlocks = 65'535;
constexpr std::int64_t kSafeBufferBytes = 32 << 20;

void write_argument(Writer& out, const runtime::Argument& argument) {
  if (const auto* scalar = std::get_if<runtime::ScalarBits>(&argument)) {
    out(ArgumentTag::scalar, scalar->bits);
  } else if (const auto* buffer = std::get_if<Range>(&argument)) {
    write_range(out(ArgumentTag::range), *buffer);
  } else {
    const auto& [range, dtype, rank, sizes, strides, box, swizzle_bytes, rounds_to_tf32] =
        std::get<runtime::TensorMap>(argument);
    write_range(out(ArgumentTag::tensor_map), range);
    out(dtype, rank, swizzle_bytes, rounds_to_tf32 ? 1 : 0);
    for (int axis = 0; axis < rank; ++axis) out(sizes.at(axis), strides[axis], box[axis]);
  }
}

}  // namespace

KernelProxy::Sizes KernelProxy::sizes_of(const runtime::Launch& launch) {
  std::int64_t bytes = kSafeBufferBytes;
  for (const runtime::Argument& argument : launch.arguments) {
    if (const auto* buffer = std::get_if<Range>(&argument)) bytes = std::max(bytes, buffer->bytes);
  }
  const auto blocks = [&](int axis) { return std::max(launch.blocks.at(axis), kSafeBlocks); };
  return {blocks(0), blocks(1), blocks(2), launch.dynamic_shared_bytes, bytes};
}

bool KernelProxy::may_be_refused(const runtime::Launch& launch) const {
  const Sizes sizes = sizes_of(launch);
  const std::lock_guard lock(mutex_);
  return !std::ranges::equal(sizes, taken_, std::less_equal());
}

void KernelProxy::note_taken(const runtime::Launch& launch) const {
  const Sizes sizes = sizes_of(launch);
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < sizes.size(); ++i) taken_.at(i) = std::max(taken_.at(i), sizes.at(i));
}

void write_range(Writer& out, const Range& range) {
  const auto* memory = static_cast<const MemoryProxy*>(range.memory);
  if (memory == nullptr) {
    out(0, 0, 0);
  } else {
    out(memory->allocation->handle, memory->start + range.offset, range.bytes);
  }
}

void write_command(Writer& out, const runtime::Command& command) {
  if (const auto* launch = std::get_if<runtime::Launch>(&command)) {
    const auto& [kernel, blocks, dynamic_shared_bytes, overlap, arguments, label] = *launch;
    out(CommandTag::launch, handle_of(*kernel), blocks[0], blocks[1], blocks[2],
        dynamic_shared_bytes, overlap, arguments.size());
    for (const runtime::Argument& argument : arguments) write_argument(out, argument);
  } else if (const auto* copy = std::get_if<runtime::Copy>(&command)) {
    write_range(out(CommandTag::copy), copy->destination);
    write_range(out, copy->source);
  } else {
    write_range(out(CommandTag::zero), std::get<runtime::Zero>(command).destination);
  }
}

}  // namespace heddle::drivers::remote
