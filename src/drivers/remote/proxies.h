// What stands for a worker's objects in a client, and how a request names them.
#pragma once

#include <array>
#include <mutex>

#include "drivers/remote/connection.h"
#include "runtime/driver.h"

namespace heddle::drivers::remote {

/// An object of the worker's, which is released with this.
template <class Base>
struct Proxy : Base {
  Proxy(Connection& connection, Handle handle) : connection(connection), handle(handle) {}
  ~Proxy() override { connection.release(handle); }

  Connection& connection;
  const Handle handle;
};

template <class Base>
Handle handle_of(const Base& object) {
  return static_cast<const Proxy<Base>&>(object).handle;
}

struct AllocationProxy : Proxy<runtime::Resource> {
  using Proxy::Proxy;
  std::uint64_t address = 0;  ///< On the worker's device, or 0 where that has no pointers.
  std::int64_t bytes = 0;
};

/// An allocation, or the part of one that was adopted.
struct MemoryProxy : runtime::DriverMemory {
  MemoryProxy(std::shared_ptr<AllocationProxy> allocation, std::int64_t start)
      : allocation(std::move(allocation)), start(start) {}
  void* address() const override { return reinterpret_cast<void*>(allocation->address + start); }

  const std::shared_ptr<AllocationProxy> allocation;
  const std::int64_t start;
};

/// A stream, or an event of one.
template <class Base>
struct OrderedProxy : Proxy<Base> {
  OrderedProxy(Connection& connection, Handle handle, std::shared_ptr<runtime::StreamErrors> errors)
      : Proxy<Base>(connection, handle), errors(std::move(errors)) {}

  const std::shared_ptr<runtime::StreamErrors> errors;
  const std::int64_t moment = errors->moment();  ///< At which it was made.
};

template <class Base>
runtime::StreamErrors& errors_of(const Base& object) {
  return *static_cast<const OrderedProxy<Base>&>(object).errors;
}

/// Remembers which launches the far driver has taken. One that it might refuse waits for its
/// answer, so that the error comes from the launch as it would locally.
class KernelProxy : public Proxy<runtime::DriverKernel> {
 public:
  using Proxy::Proxy;

  /// Whether it is the first, or larger in some way than any that was taken.
  bool may_be_refused(const runtime::Launch& launch) const;
  void note_taken(const runtime::Launch& launch) const;

 private:
  /// The blocks on each axis, the dynamic shared memory, and the largest buffer.
  using Sizes = std::array<std::int64_t, 5>;
  static Sizes sizes_of(const runtime::Launch& launch);

  mutable std::mutex mutex_;
  mutable Sizes taken_{};
};

struct GraphProxy : Proxy<runtime::DriverGraph> {
  using Proxy::Proxy;
  std::atomic<bool> taken = false;  ///< Whether the far driver has queued it once.
};

void write_range(Writer& out, const runtime::Range& range);
void write_command(Writer& out, const runtime::Command& command);

}  // namespace heddle::drivers::remote
