#pragma once

#include <heddle/kernel.h>

#include "drivers/cpu/toolchains.h"
#include "runtime/cache/cache_fixture.h"

namespace heddle::test {

class WithCpuCache : public WithCache {
 protected:
  using Helper = kernel::Val<int> (*)(const kernel::Val<int>&);

  static kernel::Val<int> twice(const kernel::Val<int>& x) { return x * 2; }
  static kernel::Val<int> thrice(const kernel::Val<int>& x) { return x * 3; }

  /// Gives 7 to `helper`, in a new kernel on a new device, which knows only what is on disk.
  static int apply(Helper helper, const std::string& name = "apply", KernelStats* stats = nullptr) {
    const Device device = open_cpu("cpu");
    const auto values = device.upload(std::vector<int>{7});
    const kernel::Kernel call{
        name, {.block = 1}, [=](kernel::InOut<int> x) { x[0] = helper(x[0]); }};
    call.launch(device.stream(), {.threads = 1}, values);
    if (stats != nullptr) *stats = device.kernel_stats();
    return values.download()[0];
  }

  /// A shell script that can stand for the C compiler.
  std::string script(const std::string& commands) const {
    const std::string path = folder.write("compiler", "#!/bin/sh\n" + commands + "\n");
    fs::permissions(path, fs::perms::owner_all);
    return path;
  }

 private:
  ScopedVariable threads_{"HEDDLE_NUM_THREADS", "1"};
};

}  // namespace heddle::test
