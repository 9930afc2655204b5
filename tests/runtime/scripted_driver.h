// A driver that runs nothing until it is waited for, so that a missing wait shows every time.
#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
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

  std::int64_t capacity = std::numeric_limits<std::int32_t>::max();
  bool suballocation = true;
  std::int64_t held_bytes = 0;
  int allocations = 0;
  int loaded_kernels = 0;
  std::vector<bool> overlaps;  ///< `overlap_previous` of each launch submitted.

  const Target& target() const override { return target_; }
  std::string description() const override { return "scripted"; }
  bool allows_suballocation() const override { return suballocation; }

  std::unique_ptr<runtime::DriverMemory> allocate(std::int64_t bytes) override {
    if (held_bytes + bytes > capacity) return nullptr;
    ++allocations;
    return std::make_unique<Memory>(*this, bytes, nullptr);
  }
  std::unique_ptr<runtime::DriverMemory> adopt(void* address, std::int64_t) override {
    return std::make_unique<Memory>(*this, 0, address);
  }
  std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel&,
                                                 runtime::KernelCache&) override {
    return std::make_unique<Loaded>(loaded_kernels);
  }
  std::unique_ptr<runtime::DriverStream> create_stream(int) override {
    return std::make_unique<Queue>();
  }

  void submit(runtime::DriverStream& stream, const runtime::Command& command) override {
    if (const auto* launch = std::get_if<runtime::Launch>(&command)) {
      overlaps.push_back(launch->overlap_previous);
    }
    work(stream).pending.emplace_back([command] {
      if (const auto* copy = std::get_if<runtime::Copy>(&command)) {
        std::memcpy(at(copy->destination), at(copy->source), copy->source.bytes);
      } else if (const auto* zero = std::get_if<runtime::Zero>(&command)) {
        std::memset(at(zero->destination), 0, zero->destination.bytes);
      }
    });
  }
  void write(runtime::DriverStream& stream, Range destination, const void* source) override {
    const std::string bytes(static_cast<const char*>(source), destination.bytes);
    work(stream).pending.emplace_back([=] { bytes.copy(at(destination), bytes.size()); });
  }
  void read(runtime::DriverStream& stream, void* destination, Range source) override {
    synchronize(stream);
    std::memcpy(destination, at(source), source.bytes);
  }
  void synchronize(runtime::DriverStream& stream) override { synchronize(*record(stream)); }

  std::unique_ptr<runtime::DriverEvent> record(runtime::DriverStream& stream) override {
    auto mark = std::make_unique<Mark>();
    mark->work = static_cast<Queue&>(stream).work;
    mark->count = mark->work->ended + mark->work->pending.size();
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
    const auto& mark = static_cast<Mark&>(event);
    mark.work->run(mark.count);
  }
  double seconds_between(runtime::DriverEvent&, runtime::DriverEvent&) override { return 0; }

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
    explicit Loaded(int& count) : count(count) { ++count; }
    ~Loaded() override { --count; }
    int& count;
  };
  struct Work {
    void run(std::size_t count) {
      for (; ended < count; ++ended) {
        pending.front()();
        pending.pop_front();
      }
    }
    std::deque<std::function<void()>> pending;
    std::size_t ended = 0;
  };
  struct Queue : runtime::DriverStream {
    std::shared_ptr<Work> work = std::make_shared<Work>();
  };
  struct Mark : runtime::DriverEvent {
    std::shared_ptr<Work> work;
    std::size_t count = 0;
  };

  static Work& work(runtime::DriverStream& stream) { return *static_cast<Queue&>(stream).work; }
  static char* at(Range range) {
    return static_cast<char*>(range.memory->address()) + range.offset;
  }

  Target target_;
};

}  // namespace heddle::test
