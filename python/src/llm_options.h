// From keywords to the options of language models.
#pragma once

#include <heddle/llm/lora.h>

#include "base/fail.h"
#include "bindings.h"

namespace heddle::python {

inline llm::LoadOptions placement(const std::optional<DeviceName>& device,
                                  std::optional<DType> dtype,
                                  const std::optional<std::string>& quantize) {
  llm::LoadOptions options{.device = to_options(dtype, device).device, .dtype = dtype};
  if (quantize) options.quantize = blas::parse_format(*quantize);
  return options;
}

/// In C++ an empty list is every layer, which in Python would be a surprise.
inline std::vector<std::string> to_targets(const char* operation,
                                           const std::optional<std::vector<std::string>>& targets) {
  HEDDLE_REQUIRE(!targets || !targets->empty(),
                 "{}: the list of targets is empty; give None for every linear layer", operation);
  return targets.value_or(std::vector<std::string>());
}

}  // namespace heddle::python
