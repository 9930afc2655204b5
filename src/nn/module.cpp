#include <heddle/nn/module.h>

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "io/quote.h"
#include "nn/registry.h"
#include "nn/ties.h"

namespace heddle::nn {
namespace {

constexpr auto kChildName = &Module::Children::value_type::first;

NamedTensors without_repeats(NamedTensors all) {
  std::unordered_set<const tensors::TensorState*> seen;
  NamedTensors distinct;
  for (auto& named : all) {
    if (seen.insert(tensors::Access::state(named.second).get()).second)
      distinct.push_back(std::move(named));
  }
  return distinct;
}

void require_leaf(std::string_view name, const Tensor& tensor) {
  HEDDLE_REQUIRE(tensor.is_leaf(),
                 "Module: {} made the tensor for the parameter {}, so it is no leaf; detach it",
                 tensor.grad_fn(), io::quote(name));
}

void mark_parameter(std::string_view name, const Tensor& tensor) {
  if (!tensor.defined()) return;
  require_leaf(name, tensor);
  tensors::Access::state(tensor)->is_parameter = true;
}

/// So that converting the module leaves the caller's tensor as it is.
Tensor own_handle(const Tensor& buffer) {
  return buffer.defined() && !buffer.requires_grad() ? buffer.detach() : buffer;
}

bool can_train(const Tensor& tensor) {
  return is_floating(tensor.dtype()) || is_complex(tensor.dtype());
}

}  // namespace

void Module::check_name(const std::string& name) const {
  HEDDLE_REQUIRE(!name.empty() && name.find('.') == std::string::npos,
                 "Module: a name cannot be empty or hold a dot, as {} does", io::quote(name));
  HEDDLE_REQUIRE(std::ranges::count(tensors_, name, &Entry::name) == 0 &&
                     std::ranges::count(children_, name, kChildName) == 0,
                 "Module: the name {} is taken", io::quote(name));
}

Tensor Module::register_parameter(const std::string& name, Tensor parameter, bool requires_grad) {
  check_name(name);
  mark_parameter(name, parameter);
  if (parameter.defined()) parameter.requires_grad_(requires_grad);
  tensors_.push_back({name, parameter, Role::parameter});
  return parameter;
}

Tensor Module::register_buffer(const std::string& name, Tensor buffer, bool persistent) {
  check_name(name);
  buffer = own_handle(buffer);
  tensors_.push_back({name, buffer, persistent ? Role::buffer : Role::transient_buffer});
  return buffer;
}

const Tensor& Module::get_tensor(std::string_view name) const {
  const Tensor* found = Registry::find_tensor(*this, name);
  HEDDLE_REQUIRE(found != nullptr, "Module: there is no parameter or buffer {}", io::quote(name));
  return *found;
}

void Module::set_tensor(std::string_view name, Tensor tensor) {
  get_tensor(name);
  Entry& entry = *std::ranges::find(tensors_, name, &Entry::name);
  if (entry.role == Role::parameter) mark_parameter(name, tensor);
  entry.tensor = entry.role == Role::parameter ? std::move(tensor) : own_handle(tensor);
}

bool Module::contains(const Module* module) const {
  return module == this || std::ranges::any_of(children_, [&](const auto& child) {
           return child.second->contains(module);
         });
}

void Module::check_child(const std::string& name, const Module* child) const {
  HEDDLE_REQUIRE(child != nullptr, "Module: the module {} is null", io::quote(name));
  HEDDLE_REQUIRE(!child->contains(this), "Module: {} would be a part of itself", io::quote(name));
}

void Module::add_child(const std::string& name, std::shared_ptr<Module> child) {
  check_name(name);
  check_child(name, child.get());
  children_.emplace_back(name, std::move(child));
}

const Module& Module::find_child(std::string_view name) const {
  const auto found = std::ranges::find(children_, name, kChildName);
  HEDDLE_REQUIRE(found != children_.end(), "Module: there is no module {}", io::quote(name));
  return *found->second;
}

NamedTensors Module::collect(Role first, Role second) const {
  NamedTensors found;
  for (const auto& [name, tensor, role] : tensors_) {
    if (tensor.defined() && (role == first || role == second)) found.emplace_back(name, tensor);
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
  return without_repeats(collect(Role::parameter, Role::parameter));
}

NamedTensors Module::named_buffers() const {
  return without_ties(collect(Role::buffer, Role::transient_buffer));
}

NamedTensors Module::state_dict() const {
  NamedTensors state = collect(Role::parameter, Role::buffer);
  for (auto& named : state) named.second = named.second.detach();
  return state;
}

void Module::train(bool training) {
  training_ = training;
  for (const auto& child : children_) child.second->train(training);
}

void Module::requires_grad_(bool required) {
  for (const Tensor& parameter : parameters())
    parameter.requires_grad_(required && can_train(parameter));
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

NamedTensors Registry::own_tensors(const Module& module) {
  NamedTensors own;
  for (const Module::Entry& entry : module.tensors_) own.emplace_back(entry.name, entry.tensor);
  return own;
}

const Tensor* Registry::find_tensor(const Module& module, std::string_view name) {
  const auto found = std::ranges::find(module.tensors_, name, &Module::Entry::name);
  return found == module.tensors_.end() ? nullptr : &found->tensor;
}

bool Registry::is_parameter(const Module& module, std::string_view name) {
  const auto found = std::ranges::find(module.tensors_, name, &Module::Entry::name);
  return found != module.tensors_.end() && found->role == Module::Role::parameter;
}

void Registry::borrow_parameter(Module& module, const std::string& name, const Tensor& tensor) {
  require_leaf(name, tensor);
  module.tensors_.push_back({name, tensor, Module::Role::parameter});
}

void Registry::set_child(Module& module, const std::string& name, std::shared_ptr<Module> child) {
  const auto found = std::ranges::find(module.children_, name, kChildName);
  if (found == module.children_.end()) return module.add_child(name, std::move(child));
  module.check_child(name, child.get());
  found->second = std::move(child);
}

void Registry::remove(Module& module, std::string_view name) {
  std::erase_if(module.tensors_, [&](const auto& entry) { return entry.name == name; });
  std::erase_if(module.children_, [&](const auto& child) { return child.first == name; });
}

}  // namespace heddle::nn
