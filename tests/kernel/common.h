#pragma once

#include <functional>
#include <vector>

#include <heddle/kernel.h>

#include "support/devices.h"
#include "support/errors.h"

namespace heddle::test {

/// `element(0)` to `element(count - 1)`, each converted to `T`.
template <class T>
std::vector<T> tabulate(int count, const std::function<double(int)>& element) {
  std::vector<T> values;
  values.reserve(count);
  for (int i = 0; i < count; ++i) values.push_back(static_cast<T>(element(i)));
  return values;
}

template <class T>
std::vector<T> counting(int count) {
  return tabulate<T>(count, [](int i) { return i; });
}

template <class T>
Buffer<T> zeros(const Device& device, int count) {
  return device.upload(std::vector<T>(count));
}

}  // namespace heddle::test
