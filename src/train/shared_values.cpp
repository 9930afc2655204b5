#include "train/shared_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "dist/bulk.h"
#include "dist/job.h"

namespace heddle::train {
namespace {

/// An expanded tensor cannot be written, but what it repeats can.
std::vector<Tensor> distinct_elements(const NamedTensors& named) {
  std::vector<Tensor> all;
  for (const auto& [name, tensor] : named) {
    Tensor own = tensor.detach();
    for (int axis = 0; axis < own.dim(); ++axis) {
      if (own.stride(axis) == 0 && own.size(axis) > 1) own = own.narrow(axis, 0, 1);
    }
    all.push_back(own);
  }
  return all;
}

NamedTensors persistent_buffers(const nn::Module& module) {
  NamedTensors buffers = module.named_buffers();
  if (buffers.empty()) return buffers;
  std::set<std::string> stored;
  for (const auto& named : module.state_dict()) stored.insert(named.first);
  std::erase_if(buffers, [&](const auto& named) { return !stored.contains(named.first); });
  return buffers;
}

}  // namespace

bool SharedValues::may_have_changed(const std::string& name, const Tensor& buffer) const {
  const auto seen = seen_.find(name);
  const auto& storage = tensors::region_of(buffer).storage;
  return seen == seen_.end() || seen->second.storage.lock() != storage ||
         seen->second.version != storage->version ||
         seen->second.elements != nn::elements_of(buffer) || storage->exposed || storage->unwatched;
}

void SharedValues::note(const NamedTensors& buffers) {
  for (const auto& [name, own] : buffers)
    seen_[name] = {tensors::region_of(own).storage, own.version(), nn::elements_of(own)};
}

void SharedValues::share_all(const nn::Module& module, const dist::Group& group) {
  const NamedTensors buffers = module.named_buffers();
  for (const NamedTensors& named : {module.named_parameters(), buffers})
    dist::broadcast_all(group, distinct_elements(named), 0, " for a new DataParallel");
  note(buffers);
}

void SharedValues::share_written_buffers(const nn::Module& module, const dist::Group& group) {
  const NamedTensors buffers = persistent_buffers(module);
  if (buffers.empty()) return;
  std::string own;
  for (const auto& [name, buffer] : buffers) own += may_have_changed(name, buffer) ? '1' : '0';
  const std::vector<std::string> all = dist::Access::team(group).exchange(
      "backward", fmt::format("the check of a DataParallel's {} buffers", own.size()), own);
  NamedTensors written;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (std::ranges::any_of(all, [&](const std::string& flags) { return flags.at(i) == '1'; }))
      written.push_back(buffers[i]);
  }
  dist::broadcast_all(group, distinct_elements(written), 0, " for a DataParallel's buffers");
  note(buffers);
}

}  // namespace heddle::train
