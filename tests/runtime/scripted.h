// What the runtime's tests share.
#pragma once

#include "runtime/scripted_driver.h"
#include "support/errors.h"

namespace heddle {

using test::fails_with;
using testing::ElementsAre;
using Ints = std::vector<std::int32_t>;
inline constexpr std::int64_t kMiB = 1 << 20;

class Scripted : public testing::Test {
 protected:
  explicit Scripted(std::string_view disabled = {})
      : device(
            runtime::open_device("scripted", std::unique_ptr<runtime::Driver>(driver), disabled)) {}

  AnyBuffer bytes(std::int64_t count) const { return stream.allocate(DType::u8, count); }
  Buffer<std::int32_t> ints() const { return device.allocate<std::int32_t>(3); }

  /// A kernel of three buffers: one read before `await_previous`, one read after it, one written.
  std::shared_ptr<const runtime::Program> program(bool awaits = true,
                                                  const std::string& name = "step") const {
    ir::Kernel kernel{.name = name};
    for (int i = 0; i < 3; ++i) {
      kernel.parameters.push_back({kernel.add_value(DType::i32, ir::Kind::global), i == 2});
    }
    const ir::ValueId zero = kernel.add_value(DType::i32);
    kernel.body.nodes.push_back({ir::Op::constant, {}, {0}, {zero}});
    kernel.body.nodes.push_back({ir::Op::load, {0, zero}, {0}, {kernel.add_value(DType::i32)}});
    if (awaits) kernel.body.nodes.push_back({ir::Op::await_previous});
    return runtime::compile(device, kernel);
  }

  void launch(const std::shared_ptr<const runtime::Program>& kernel, const AnyBuffer& early,
              const AnyBuffer& late, const AnyBuffer& written) const {
    const runtime::LaunchArgument arguments[] = {early, late, written};
    runtime::launch(stream, kernel, {1, 1, 1}, 0, arguments);
  }

  /// Launches a kernel that touches nothing.
  void run(const Stream& on, const std::string& name, std::int64_t blocks = 1) const {
    const runtime::LaunchArgument arguments[] = {AnyBuffer(), AnyBuffer(), AnyBuffer()};
    runtime::launch(on, program(true, name), {blocks, 1, 1}, 0, arguments);
  }

  test::ScriptedDriver* driver = new test::ScriptedDriver;
  Device device;
  Stream stream = device.stream();
  Stream other{device};
};

}  // namespace heddle
