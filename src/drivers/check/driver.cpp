#include "drivers/check/driver.h"

#include <chrono>
#include <cstring>
#include <mutex>

#include "base/host_memory.h"
#include "base/math.h"
#include "drivers/check/machine.h"
#include "runtime/kernel_cache.h"

namespace heddle::drivers {
namespace check {
namespace {

using namespace runtime;

// Few, so that a kernel which sizes its grid by them loops even on a small problem.
constexpr int kProcessors = 8;

Target hopper_target() {
  Target target{.architecture = "hopper",
                .processors = kProcessors,
                .subgroup_size = 32,
                .shared_bytes = 227 << 10,
                .l1_bytes = 227 << 10,
                .l2_bytes = 50 << 20};
  for (int i = 0; i < kFeatureCount; ++i) target.set(static_cast<Feature>(i));
  for (const Feature other :
       {Feature::serial_blocks, Feature::wave64_matrix, Feature::wave32_matrix})
    target.set(other, false);
  return target;
}

Target wide_target() {
  Target target{.architecture = "wide",
                .processors = kProcessors,
                .subgroup_size = 64,
                .shared_bytes = 64 << 10,
                .l1_bytes = 16 << 10,
                .l2_bytes = 8 << 20};
  target.set(Feature::wave64_matrix);
  return target;
}

struct Event : DriverEvent {
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

/// Commands run when they are submitted, one at a time.
class CheckDriver : public Driver {
 public:
  explicit CheckDriver(Target target) : target_(std::move(target)) {
    HEDDLE_REQUIRE(is_power_of_two(target_.subgroup_size) && target_.subgroup_size <= kMostLanes,
                   "check: a subgroup of {} is not a power of two up to {}", target_.subgroup_size,
                   kMostLanes);
    target_.backend = "check";
    target_.checks_bounds = true;
  }

  const Target& target() const override { return target_; }
  std::string description() const override {
    return fmt::format("an interpreter that finds faults in kernels, {}, subgroups of {}",
                       target_.architecture, target_.subgroup_size);
  }
  bool finds_bad_accesses() const override { return true; }

  MemoryInfo memory_info() const override {
    const HostMemory memory = host_memory();
    return {memory.total_bytes, memory.free_bytes};
  }

  std::unique_ptr<DriverMemory> allocate(std::int64_t bytes) override {
    const std::scoped_lock lock(mutex_);
    try {
      auto memory = std::make_unique<DeviceMemory>(std::make_shared<Storage>(bytes), next_address_);
      std::erase_if(allocations_, [](const auto& entry) { return entry.second.expired(); });
      allocations_[next_address_] = memory->storage;
      next_address_ += round_up(bytes + 1, 1 << 20);
      return memory;
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  std::unique_ptr<DriverMemory> adopt(void* address, std::int64_t bytes) override {
    const std::scoped_lock lock(mutex_);
    const auto wanted = reinterpret_cast<std::uintptr_t>(address);
    const auto below = allocations_.lower_bound(wanted);
    auto storage = below != allocations_.end() ? below->second.lock() : nullptr;
    HEDDLE_REQUIRE(
        storage && wanted - below->first + bytes <= static_cast<std::uint64_t>(storage->size()),
        "adopt: {} bytes at {} are not this check device's memory; upload a copy", bytes, address);
    return std::make_unique<DeviceMemory>(std::move(storage), wanted, wanted - below->first);
  }

  void forget(Range range) override {
    const std::scoped_lock lock(mutex_);
    storage_of(range).mark(start_of(range), range.bytes, false);
  }

  std::unique_ptr<DriverKernel> compile(const ir::Kernel& kernel, KernelCache& cache) override {
    cache.count_compilation();
    return decode(kernel, target_);
  }

  std::unique_ptr<DriverStream> create_stream(int) override {
    return std::make_unique<DriverStream>();
  }

  void submit(DriverStream&, const Command& command) override {
    const std::scoped_lock lock(mutex_);
    if (const auto* launch = std::get_if<Launch>(&command)) {
      run(*launch);
    } else if (const auto* copy = std::get_if<Copy>(&command)) {
      const auto& [to, from] = *copy;
      if (from.bytes > 0)
        storage_of(to).copy(start_of(to), storage_of(from), start_of(from), from.bytes);
    } else if (const Range& range = std::get<Zero>(command).destination; range.bytes > 0) {
      std::memset(overwrite(range), 0, range.bytes);
    }
  }

  void write(DriverStream&, Range destination, const void* source) override {
    const std::scoped_lock lock(mutex_);
    if (destination.bytes > 0) std::memcpy(overwrite(destination), source, destination.bytes);
  }
  void read(DriverStream&, void* destination, Range source) override {
    const std::scoped_lock lock(mutex_);
    if (source.bytes > 0)
      std::memcpy(destination, storage_of(source).data() + start_of(source), source.bytes);
  }
  void synchronize(DriverStream&) override {}

  std::unique_ptr<DriverEvent> record(DriverStream&) override { return std::make_unique<Event>(); }
  void wait(DriverStream&, DriverEvent&) override {}
  bool done(DriverEvent&) override { return true; }
  void synchronize(DriverEvent&) override {}
  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    using Seconds = std::chrono::duration<double>;
    return Seconds(static_cast<Event&>(end).time - static_cast<Event&>(start).time).count();
  }

 private:
  static std::byte* overwrite(const Range& range) {
    storage_of(range).mark(start_of(range), range.bytes, true);
    return storage_of(range).data() + start_of(range);
  }

  Target target_;
  std::mutex mutex_;
  // Addresses are made up, so that a fault's message is the same in every run.
  std::uint64_t next_address_ = std::uint64_t{1} << 32;
  std::map<std::uint64_t, std::weak_ptr<Storage>, std::greater<>> allocations_;
};

}  // namespace
}  // namespace check

std::unique_ptr<runtime::Driver> check_driver(Target target) {
  return std::make_unique<check::CheckDriver>(std::move(target));
}

runtime::Backend check_backend() {
  return {"check", [] { return 2; },
          [](int ordinal) {
            return check_driver(ordinal == 0 ? check::hopper_target() : check::wide_target());
          }};
}

}  // namespace heddle::drivers
