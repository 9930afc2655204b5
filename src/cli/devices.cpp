#include <heddle/runtime.h>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace heddle::cli {

void list_devices() {
  for (const BackendReport& backend : find_devices()) {
    for (const Device& device : backend.devices)
      print(fmt::format("{:<7} {}\n", device.name(), device.description()));
    if (backend.problem.empty()) continue;
    std::string_view reason = backend.problem;
    if (reason.starts_with(backend.name + ": ")) reason.remove_prefix(backend.name.size() + 2);
    // A reason may end by sending its reader to this command.
    reason = reason.substr(0, reason.find("; run `heddle devices`"));
    print(fmt::format("{:<8}not available: {}\n", backend.name, reason));
  }
}

}  // namespace heddle::cli
