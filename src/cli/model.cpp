#include "cli/model.h"

#include "cli/console.h"

namespace heddle::cli {

FoundModel find_model(const std::string& name, const std::optional<std::string>& device,
                      const std::optional<std::string>& dtype) {
  // The device comes first, so that nothing is downloaded for one that is absent.
  llm::LoadOptions placement{.device = device ? Device(*device) : Device::best()};
  if (dtype) placement.dtype = parse_dtype(*dtype);
  ProgressBar bar;
  return {io::resolve_model(name, {.on_progress = [&](const auto& step) { bar.show(step); }}),
          placement};
}

}  // namespace heddle::cli
