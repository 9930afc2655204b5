#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/driver.h"

namespace heddle::runtime {

/// Numbers the names of a device's kernels, so that noting a launch costs one store.
class Labels {
 public:
  /// The labels of the work that is no kernel.
  enum : int { kCopy, kZero, kWrite, kRead, kFirstKernel };

  int add(const std::string& name);
  std::string name(int label) const;

  static int of(const Command& command);

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> names_{"[copy]", "[zero]", "[write]", "[read]"};
  std::map<std::string, int> kernels_;
};

}  // namespace heddle::runtime
