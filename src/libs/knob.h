#pragma once
#include <cstdlib>
namespace heddle::libs {
inline int knob(const char* name, int usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : usual;
}
}  // namespace heddle::libs
