// A device in front of another, through which a test sees or edits each kernel before it is
// compiled.
#pragma once

#include <functional>

#include "runtime/device_state.h"
#include "runtime/program.h"

namespace heddle::test {

class TamperingDriver : public runtime::Driver {
 public:
  using Edit = std::function<void(ir::Kernel&)>;

  TamperingDriver(const Device& device, Edit edit)
      : device_(device), inner_(*runtime::Access::state(device).driver), edit_(std::move(edit)) {}

  std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel& kernel,
                                                 runtime::KernelCache& cache) override {
    ir::Kernel edited = kernel;
    edit_(edited);
    return inner_.compile(edited, cache);
  }

  const Target& target() const override { return device_.target(); }
  std::string description() const override { return inner_.description(); }
  bool finds_bad_accesses() const override { return inner_.finds_bad_accesses(); }
  std::unique_ptr<runtime::DriverMemory> allocate(std::int64_t bytes) override {
    return inner_.allocate(bytes);
  }
  void forget(runtime::Range range) override { inner_.forget(range); }

  std::unique_ptr<runtime::DriverStream> create_stream(int priority) override {
    return inner_.create_stream(priority);
  }
  void submit(runtime::DriverStream& stream, const runtime::Command& command) override {
    inner_.submit(stream, command);
  }
  void write(runtime::DriverStream& stream, runtime::Range destination,
             const void* source) override {
    inner_.write(stream, destination, source);
  }
  void read(runtime::DriverStream& stream, void* destination, runtime::Range source) override {
    inner_.read(stream, destination, source);
  }
  void synchronize(runtime::DriverStream& stream) override { inner_.synchronize(stream); }

  std::unique_ptr<runtime::DriverEvent> record(runtime::DriverStream& stream) override {
    return inner_.record(stream);
  }
  void wait(runtime::DriverStream& stream, runtime::DriverEvent& event) override {
    inner_.wait(stream, event);
  }
  bool done(runtime::DriverEvent& event) override { return inner_.done(event); }
  void synchronize(runtime::DriverEvent& event) override { inner_.synchronize(event); }
  double seconds_between(runtime::DriverEvent& start, runtime::DriverEvent& end) override {
    return inner_.seconds_between(start, end);
  }

 private:
  Device device_;
  runtime::Driver& inner_;
  Edit edit_;
};

/// A new device each time, so every kernel that is launched on it is compiled anew.
inline Device tampering_device(const Device& device, TamperingDriver::Edit edit) {
  return runtime::open_device(device.name(),
                              std::make_unique<TamperingDriver>(device, std::move(edit)), "");
}

}  // namespace heddle::test
