// For holding our declarations of a vendor's functions against its headers.
#pragma once

#include <string>
#include <type_traits>

namespace heddle::test {

/// A type as a calling convention sees it, such as "pointer to integer4".
template <class T>
std::string shape() {
  if constexpr (std::is_pointer_v<T>) {
    return "pointer to " + shape<std::remove_cv_t<std::remove_pointer_t<T>>>();
  } else if constexpr (std::is_void_v<T> || std::is_class_v<T>) {
    return "object";
  } else {
    return (std::is_floating_point_v<T> ? "float" : "integer") + std::to_string(sizeof(T));
  }
}

template <class Result, class... Parameters>
std::string signature(Result (* /*function*/)(Parameters...)) {
  return (shape<Result>() + ... + (", " + shape<Parameters>()));
}

}  // namespace heddle::test
