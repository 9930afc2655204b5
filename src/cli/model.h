// From the flags of a language model to what `llm` takes.
#pragma once

#include <heddle/llm/model.h>

#include "cli/commands.h"

namespace heddle::cli {

struct FoundModel {
  std::string folder;
  llm::LoadOptions placement;
};

/// Downloads what is missing, and shows that.
FoundModel find_model(const std::string& name, const std::optional<std::string>& device,
                      const std::optional<std::string>& dtype,
                      const std::optional<std::string>& quantize = {});

llm::GenerateOptions generate_options(const SamplingArguments& arguments);

}  // namespace heddle::cli
