// Copies of a buffer to the host and to other devices.
#include <algorithm>

#include "base/fail.h"
#include "runtime/program.h"
#include "runtime/stream_state.h"

namespace heddle {

using runtime::Access;

namespace {

/// The streams that may have work queued on the buffer's memory.
runtime::Streams users_of(const char* operation, const AnyBuffer& buffer) {
  runtime::Allocation& allocation = *Access::allocation(buffer);
  allocation.device.require_no_capture(operation);
  // Work still held by a hook has not touched the memory yet, so any stream's may concern it.
  for (const auto& stream : allocation.device.streams()) stream->flush();
  return allocation.users();
}

void await_users(const AnyBuffer& buffer) {
  const runtime::Streams users = users_of("transfer", buffer);
  for (const auto& user : users) user->synchronize();
  for (const auto& user : users) user->report();
}

bool copy_directly(const Stream& stream, const AnyBuffer& destination, const AnyBuffer& source) {
  runtime::StreamState& state = Access::state(stream);
  state.begin("transfer");
  if (!state.copy_from_peer(state.use("transfer", destination),
                            *Access::allocation(source)->device.driver, runtime::range_of(source)))
    return false;
  stream.synchronize();  // The source's device may reuse its memory once this returns.
  return true;
}

/// In pieces, so that a large buffer costs the host little.
void copy_through_host(const Stream& stream, const AnyBuffer& destination,
                       const AnyBuffer& source) {
  constexpr std::int64_t kPieceBytes = 16 << 20;
  const AnyBuffer from = source.reinterpret(DType::u8);
  const AnyBuffer to = destination.reinterpret(DType::u8);
  std::vector<std::byte> piece(std::min(from.size(), kPieceBytes));
  for (std::int64_t done = 0; done < from.size(); done += kPieceBytes) {
    const std::int64_t count = std::min(from.size() - done, kPieceBytes);
    detail::download(from.slice(done, count), piece.data());
    stream.write(to.slice(done, count), piece.data());
  }
}

bool in_host_memory(const AnyBuffer& buffer) {
  return Access::allocation(buffer)->device.driver->uses_host_memory();
}

}  // namespace

void detail::download(const AnyBuffer& buffer, void* destination) {
  if (buffer.size() == 0) return;
  runtime::DeviceState& device = Access::allocation(buffer)->device;
  // A stream that has the memory in use reads it, so that no unrelated work is waited for.
  const runtime::Streams users = users_of("download", buffer);
  const runtime::Range range = runtime::range_of(buffer);
  for (std::size_t i = 0; i + 1 < users.size(); ++i) users[i]->synchronize();
  if (users.empty() || !users.back()->read(destination, range)) {
    Access::state(*device.default_stream).read(destination, range);
  }
  device.collect();
  for (const auto& user : users) user->report();
}

void runtime::transfer(const AnyBuffer& destination, const AnyBuffer& source) {
  if (source.size() == 0) return;
  const Stream stream = destination.device().stream();
  runtime::StreamState& state = Access::state(stream);
  HEDDLE_REQUIRE(state.own_capture() == nullptr && !runtime::captures_another_stream(state),
                 "copy: a graph cannot record a move from {} to {}, so its replays would use stale "
                 "values; move it before the capture, and copy into that before each replay",
                 source.device().name(), destination.device().name());
  state.require_usable("copy");
  await_users(source);
  if (in_host_memory(source)) {
    stream.write(destination, address_of(source));
  } else if (in_host_memory(destination)) {
    await_users(destination);
    detail::download(source, address_of(destination));
  } else if (!copy_directly(stream, destination, source)) {
    copy_through_host(stream, destination, source);
  }
}

AnyBuffer AnyBuffer::to(const Device& device) const {
  if (!defined() || this->device() == device) return *this;
  AnyBuffer copy = device.stream().allocate(dtype_, size_);
  runtime::transfer(copy, *this);
  copy.allocation_->ready_after = Access::state(device.stream()).queued();
  return copy;
}

}  // namespace heddle
