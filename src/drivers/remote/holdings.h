// What a worker keeps for one client, by handle and within limits.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/fail.h"
#include "drivers/remote/protocol.h"
#include "runtime/driver.h"
#include "runtime/memory/pinned.h"

namespace heddle::drivers::remote {

/// Counts an amount for as long as it lives.
class Charge {
 public:
  Charge(std::atomic<std::int64_t>& total, std::int64_t amount) : total_(total), amount_(amount) {
    total_ += amount_;
  }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { total_ -= amount_; }

 private:
  std::atomic<std::int64_t>& total_;
  const std::int64_t amount_;
};

struct HeldMemory {
  static constexpr const char* kKind = "memory";
  std::optional<Charge> charge;
  std::int64_t bytes = 0;
  std::unique_ptr<runtime::DriverMemory> native;
};

struct HeldKernel {
  static constexpr const char* kKind = "kernel";
  struct Parameter {
    ir::Kind kind;
    DType dtype;
    bool aligned;
    bool small;
  };

  std::optional<Charge> charge;
  std::optional<Charge> place;        ///< Among the kernels of all clients.
  std::shared_ptr<const void> files;  ///< A driver may keep locations that point into them.
  std::vector<Parameter> parameters;
  int cluster = 1;
  std::int64_t most_dynamic_bytes = 0;
  bool can_overlap = false;
  std::unique_ptr<runtime::DriverKernel> native;
};

/// The kernels and the memory that commands point to.
using Uses = std::vector<std::shared_ptr<const void>>;

struct HeldGraph {
  static constexpr const char* kKind = "graph";
  std::optional<Charge> charge;
  Uses uses;
  std::vector<runtime::Command> commands;
  std::unique_ptr<runtime::DriverGraph> native;  ///< Null where the driver has no graphs.
};

struct HeldEvent {
  static constexpr const char* kKind = "event";
  Handle stream = 0;
  std::unique_ptr<runtime::DriverEvent> native;  ///< Null where the device is broken.
};

/// A read that the device has been given.
struct HeldRead {
  std::optional<Charge> charge;
  std::size_t bytes = 0;
  std::shared_ptr<runtime::Lease> memory;
  std::unique_ptr<runtime::DriverEvent> arrived;  ///< Null where the device is broken.
};

struct HeldStream {
  static constexpr const char* kKind = "stream";
  HeldStream(Handle handle, runtime::Driver& driver, runtime::PinnedMemory& pinned, int priority)
      : handle(handle), native(driver.create_stream(priority)), staging(driver, pinned) {}

  const Handle handle;
  std::unique_ptr<runtime::DriverStream> native;
  runtime::Staging staging;
  bool busy = false;  ///< Whether work was queued since it was last waited for.
  /// Its events that the client has not been told are done, the earliest first.
  std::deque<std::pair<Handle, std::shared_ptr<HeldEvent>>> unreached;
  std::size_t done_events = 0;  ///< How many of those are known to be.
  std::deque<HeldRead> reads;   ///< Those whose data has not been sent, the earliest first.
};

/// Each function that reads throws `ValueError` for a handle that is not what it should be.
class Holdings {
 public:
  using Object = std::variant<std::shared_ptr<HeldMemory>, std::shared_ptr<HeldKernel>,
                              std::shared_ptr<HeldGraph>, std::shared_ptr<HeldEvent>,
                              std::shared_ptr<HeldStream>>;
  static constexpr std::size_t kMostObjects = 1 << 20;

  /// A handle that is not in use.
  Handle read_new(Reader& reader) const {
    const Handle handle = reader.number("a new handle", 1, std::numeric_limits<Handle>::max());
    HEDDLE_REQUIRE(!objects_.contains(handle), "the handle {} is in use", handle);
    HEDDLE_REQUIRE(objects_.size() < kMostObjects, "a client may hold at most {} objects",
                   kMostObjects);
    return handle;
  }
  void add(Handle handle, Object object) { objects_.emplace(handle, std::move(object)); }

  template <class T>
  const std::shared_ptr<T>& find(Handle handle) const {
    const auto found = objects_.find(handle);
    const auto* object =
        found == objects_.end() ? nullptr : std::get_if<std::shared_ptr<T>>(&found->second);
    HEDDLE_REQUIRE(object != nullptr, "the handle {} is no {} of this client", handle, T::kKind);
    return *object;
  }
  template <class T>
  T& read(Reader& reader) const {
    return *find<T>(reader.number<Handle>());
  }

  Object remove(Handle handle) {
    auto node = objects_.extract(handle);
    HEDDLE_REQUIRE(!node.empty(), "the handle {} is no object of this client", handle);
    return std::move(node.mapped());
  }
  void clear() { objects_.clear(); }

 private:
  std::unordered_map<Handle, Object> objects_;
};

}  // namespace heddle::drivers::remote
