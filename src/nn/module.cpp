#include <heddle/nn/module.h>

#include <algorithm>

#include "base/fail.h"
#include "io/quote.h"
#include "nn/ties.h"

namespace heddle::nn {
namespace {

NamedTensors without_ties(const NamedTensors& all) {
  NamedTensors distinct;
  for (const auto& named : all) {
    const auto is_tied = [&](const auto& earlier) {
      return are_tied(earlier.second, named.second);
    };
    if (std::ranges::none_of(distinct, is_tied)) distinct.push_back(named);
  }
  return distinct;
}

}  // namespace

void Module::check_name(const std::string& name) const {
  HEDDLE_REQUIRE(!name.empty() && name.find('.') == std::string::npos,
                 "Module: a name cannot be empty or hold a dot, as {} does", io::quote(name));
  HEDDLE_REQUIRE(std::ranges::count(tensors_, name, &Entry::name) == 0 &&
                     std::ranges::count(children_, name, &Children::value_type::first) == 0,
                 "Module: the name {} is taken", io::quote(name));
}

Tensor Module::add_tensor(const std::string& name, Tensor tensor, Role role) {
  check_name(name);
  HEDDLE_REQUIRE(tensor.defined(), "Module: the tensor {} is undefined", io::quote(name));
  tensors_.push_back({name, tensor, role});
  return tensor;
}

Tensor Module::register_parameter(const std::string& name, Tensor parameter) {
  return add_tensor(name, std::move(parameter), Role::parameter);
}

Tensor Module::register_buffer(const std::string& name, Tensor buffer, bool persistent) {
  return add_tensor(name, std::move(buffer), persistent ? Role::buffer : Role::transient_buffer);
}

bool Module::contains(const Module* module) const {
  return module == this || std::ranges::any_of(children_, [&](const auto& child) {
           return child.second->contains(module);
         });
}

void Module::add_child(const std::string& name, std::shared_ptr<Module> child) {
  check_name(name);
  HEDDLE_REQUIRE(child != nullptr, "Module: the module {} is null", io::quote(name));
  HEDDLE_REQUIRE(!child->contains(this), "Module: {} would be a part of itself", io::quote(name));
  children_.emplace_back(name, std::move(child));
}

NamedTensors Module::collect(Role first, Role second) const {
  NamedTensors found;
  for (const Entry& entry : tensors_) {
    if (entry.role == first || entry.role == second) found.emplace_back(entry.name, entry.tensor);
  }
  for (const auto& [prefix, child] : children_) {
    for (auto& [name, tensor] : child->collect(first, second))
      found.emplace_back(fmt::format("{}.{}", prefix, name), std::move(tensor));
  }
  return found;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (auto& named : named_parameters()) tensors.push_back(std::move(named.second));
  return tensors;
}

NamedTensors Module::named_parameters() const {
  return without_ties(collect(Role::parameter, Role::parameter));
}
NamedTensors Module::named_buffers() const {
  return without_ties(collect(Role::buffer, Role::transient_buffer));
}
NamedTensors Module::state_dict() const { return collect(Role::parameter, Role::buffer); }

}  // namespace heddle::nn
