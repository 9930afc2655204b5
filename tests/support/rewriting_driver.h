// A device that changes each kernel before another driver compiles it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/driver.h"

namespace heddle::test {

class RewritingDriver : public runtime::Driver {
  using Stream = runtime::DriverStream;
  using Event = runtime::DriverEvent;

 public:
  RewritingDriver(std::unique_ptr<Driver> inner, std::function<void(ir::Kernel&)> rewrite)
      : inner_(std::move(inner)), rewrite_(std::move(rewrite)) {}

  std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel& kernel,
                                                 runtime::KernelCache& cache) override {
    ir::Kernel changed = kernel;
    rewrite_(changed);
    return inner_->compile(changed, cache);
  }

  const Target& target() const override { return inner_->target(); }
  std::string description() const override { return inner_->description(); }
  bool finds_bad_accesses() const override { return inner_->finds_bad_accesses(); }
  std::unique_ptr<runtime::DriverMemory> allocate(std::int64_t bytes) override {
    return inner_->allocate(bytes);
  }
  std::unique_ptr<Stream> create_stream(int priority) override {
    return inner_->create_stream(priority);
  }
  void submit(Stream& stream, const runtime::Command& command) override {
    inner_->submit(stream, command);
  }
  void write(Stream& stream, runtime::Range to, const void* from) override {
    inner_->write(stream, to, from);
  }
  void read(Stream& stream, void* to, runtime::Range from) override {
    inner_->read(stream, to, from);
  }
  void synchronize(Stream& stream) override { inner_->synchronize(stream); }
  std::unique_ptr<Event> record(Stream& stream) override { return inner_->record(stream); }
  void wait(Stream& stream, Event& event) override { inner_->wait(stream, event); }
  bool done(Event& event) override { return inner_->done(event); }
  void synchronize(Event& event) override { inner_->synchronize(event); }
  double seconds_between(Event& start, Event& end) override {
    return inner_->seconds_between(start, end);
  }

 private:
  std::unique_ptr<Driver> inner_;
  std::function<void(ir::Kernel&)> rewrite_;
};

}  // namespace heddle::test
