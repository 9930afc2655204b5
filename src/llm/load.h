#pragma once

#include <heddle/llm.h>

namespace heddle::llm {

/// `load` of the `path` to which `name` has been resolved, since the hub may move on meanwhile.
std::shared_ptr<Model> load_resolved(const std::string& name, const std::string& path,
                                     const LoadOptions& options);

}  // namespace heddle::llm
