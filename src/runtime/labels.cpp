#include "runtime/labels.h"

namespace heddle::runtime {

int Labels::add(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = kernels_.try_emplace(name, static_cast<int>(names_.size()));
  if (is_new) names_.push_back(name);
  return entry->second;
}

std::string Labels::name(int label) const {
  const std::lock_guard lock(mutex_);
  return names_.at(label);
}

int Labels::of(const Command& command) {
  if (const auto* launch = std::get_if<Launch>(&command)) return launch->label;
  return std::holds_alternative<Copy>(command) ? kCopy : kZero;
}

}  // namespace heddle::runtime
