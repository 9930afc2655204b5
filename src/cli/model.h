// From the flags that name a model to what `llm::load` takes.
#pragma once

#include <heddle/llm/model.h>

namespace heddle::cli {

struct FoundModel {
  std::string folder;
  llm::LoadOptions placement;
};

/// Downloads what is missing, and shows that.
FoundModel find_model(const std::string& name, const std::optional<std::string>& device,
                      const std::optional<std::string>& dtype);

}  // namespace heddle::cli
