// A driver that runs nothing until it is waited for, so that a missing wait shows every time.
#pragma once

#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/program.h"

namespace heddle::test {

class ScriptedDriver : public runtime::Driver {
 public:
  using Range = runtime::Range;

  ScriptedDriver() {
    target_.backend = "scripted";
    target_.shared_bytes = 1024;
    target_.set(Feature::dependent_launch);
  }

  std::atomic<std::int64_t> capacity = std::numeric_limits<std::int32_t>::max();
  std::atomic<std::int64_t> held_bytes = 0;
  bool suballocation = true;
  int allocations = 0;
  int loaded_kernels = 0;
  int replays = 0;
  int peer_copies = 0;
  std::vector<bool> overlaps;   ///< `overlap_previous` of each launch submitted.
  std::vector<int> priorities;  ///< Of each stream created.
  std::string faulty;           ///< The kernel of this name breaks the device when it runs.
  bool has_graphs = false;
  /// What it needs free to make a stream, a kernel or a graph.
  std::int64_t own_bytes = 0;
  std::function<void()> before_wait;  ///< Runs once, at the start of the next wait for work.

  const Target& target() const override { return target_; }
  std::string description() const override { return "scripted"; }
  bool allows_suballocation() const override { return suballocation; }
  bool stages_transfers() const override { return true; }
  MemoryInfo memory_info() const override { return {total_, capacity - held_bytes}; }

  std::unique_ptr<runtime::DriverMemory> allocate(std::int64_t bytes) override {
    if (held_bytes + bytes > capacity) return nullptr;
    ++allocations;
    return std::make_unique<Memory>(*this, bytes, nullptr);
  }
  std::unique_ptr<runtime::DriverMemory> adopt(void* address, std::int64_t) override {
    return std::make_unique<Memory>(*this, 0, address);
  }
  std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel& kernel,
                                                 runtime::KernelCache&) override {
    take_own_memory();
    return std::make_unique<Loaded>(kernel.name, loaded_kernels);
  }
  std::unique_ptr<runtime::DriverStream> create_stream(int priority) override {
    take_own_memory();
    priorities.push_back(priority);
    return std::make_unique<Queue>();
  }
  /// A handle is one of this driver's streams, and the two share their work.
  std::unique_ptr<runtime::DriverStream> adopt_stream(void* handle) override {
    auto queue = std::make_unique<Queue>();
    queue->work = static_cast<Work*>(handle)->shared_from_this();
    return queue;
  }

  /// A launch takes a second for each of its blocks, and other work no time.
  void submit(runtime::DriverStream& stream, const runtime::Command& command) override {
    if (const auto* launch = std::get_if<runtime::Launch>(&command)) {
      overlaps.push_back(launch->overlap_previous);
      work(stream).clock += static_cast<double>(launch->blocks[0]);
      const bool faults = static_cast<const Loaded*>(launch->kernel)->name == faulty;
      work(stream).pending.emplace_back([this, faults] { broken_ = broken_ || faults; });
      return;
    }
    work(stream).pending.emplace_back([command] {
      if (const auto* copy = std::get_if<runtime::Copy>(&command)) {
        std::memcpy(at(copy->destination), at(copy->source), copy->source.bytes);
      } else if (const auto* zero = std::get_if<runtime::Zero>(&command)) {
        std::memset(at(zero->destination), 0, zero->destination.bytes);
      }
    });
  }
  std::unique_ptr<runtime::DriverGraph> instantiate(
      std::span<const runtime::Command> commands) override {
    take_own_memory();
    return has_graphs ? std::make_unique<Commands>(commands) : nullptr;
  }
  void replay(runtime::DriverStream& stream, runtime::DriverGraph& graph) override {
    ++replays;
    for (const auto& command : static_cast<Commands&>(graph).list) submit(stream, command);
  }
  void write(runtime::DriverStream& stream, Range destination, const void* source) override {
    work(stream).pending.emplace_back(
        [=] { std::memcpy(at(destination), source, destination.bytes); });
  }
  void read(runtime::DriverStream& stream, void* destination, Range source) override {
    work(stream).pending.emplace_back([=] { std::memcpy(destination, at(source), source.bytes); });
  }
  bool copy_from_peer(runtime::DriverStream& stream, Range destination, Driver& peer,
                      Range source) override {
    if (dynamic_cast<ScriptedDriver*>(&peer) == nullptr) return false;
    ++peer_copies;
    submit(stream, runtime::Copy{destination, source});
    return true;
  }
  void synchronize(runtime::DriverStream& stream) override { synchronize(*record(stream)); }

  std::unique_ptr<runtime::DriverEvent> record(runtime::DriverStream& stream) override {
    auto mark = std::make_unique<Mark>();
    mark->work = static_cast<Queue&>(stream).work;
    mark->count = mark->work->ended + mark->work->pending.size();
    mark->time = mark->work->clock;
    return mark;
  }
  void wait(runtime::DriverStream& stream, runtime::DriverEvent& event) override {
    const auto& mark = static_cast<Mark&>(event);
    work(stream).pending.emplace_back(
        [other = mark.work, count = mark.count] { other->run(count); });
  }
  bool done(runtime::DriverEvent& event) override {
    const auto& mark = static_cast<Mark&>(event);
    return mark.work->ended >= mark.count;
  }
  void synchronize(runtime::DriverEvent& event) override {
    if (const auto call = std::exchange(before_wait, {})) call();
    const auto& mark = static_cast<Mark&>(event);
    mark.work->run(mark.count);
    if (broken_) throw runtime::Fault("scripted: an illegal access");
  }
  double seconds_between(runtime::DriverEvent& start, runtime::DriverEvent& end) override {
    return static_cast<Mark&>(end).time - static_cast<Mark&>(start).time;
  }

 private:
  struct Memory : runtime::DriverMemory {
    Memory(ScriptedDriver& driver, std::int64_t bytes, void* foreign)
        : driver(driver), bytes(bytes), start(foreign ? foreign : std::aligned_alloc(256, bytes)) {
      driver.held_bytes += bytes;
    }
    ~Memory() override {
      driver.held_bytes -= bytes;
      if (bytes > 0) std::free(start);
    }
    void* address() const override { return start; }
    ScriptedDriver& driver;
    std::int64_t bytes;
    void* start;
  };
  struct Loaded : runtime::DriverKernel {
    Loaded(std::string name, int& count) : name(std::move(name)), count(count) { ++count; }
    ~Loaded() override { --count; }
    std::string name;
    int& count;
  };
  struct Commands : runtime::DriverGraph {
    explicit Commands(std::span<const runtime::Command> all) : list(all.begin(), all.end()) {}
    std::vector<runtime::Command> list;
  };
  struct Work : std::enable_shared_from_this<Work> {
    void run(std::size_t count) {
      for (; ended < count; ++ended) {
        pending.front()();
        pending.pop_front();
      }
    }
    std::deque<std::function<void()>> pending;
    std::size_t ended = 0;
    double clock = 0;
  };
  struct Queue : runtime::DriverStream {
    void* native_handle() const override { return work.get(); }
    std::shared_ptr<Work> work = std::make_shared<Work>();
  };
  struct Mark : runtime::DriverEvent {
    std::shared_ptr<Work> work;
    std::size_t count = 0;
    double time = 0;
  };

  void take_own_memory() const {
    if (own_bytes > 0 && held_bytes + own_bytes > capacity)
      throw OutOfMemoryError("scripted: no room");
  }
  static Work& work(runtime::DriverStream& stream) { return *static_cast<Queue&>(stream).work; }
  static char* at(Range range) {
    return static_cast<char*>(range.memory->address()) + range.offset;
  }

  Target target_;
  const std::int64_t total_ = capacity;
  bool broken_ = false;
};

/// It does not tell its memory, as a GPU through WebGPU does not.
struct UntoldDriver : ScriptedDriver {
  // NOLINTNEXTLINE(bugprone-parent-virtual-call): the default is what is tested.
  MemoryInfo memory_info() const override { return Driver::memory_info(); }
};

}  // namespace heddle::test
