#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// How a language writes what `to_string` has besides numbers.
struct Spelling {
  std::string dtype;  ///< The tensor's; empty to leave it out.
  const char* yes = "true";
  const char* no = "false";
};

std::string describe(const Tensor& tensor, const Spelling& spelling);

}  // namespace heddle::tensors
