// What checkpoints and language bindings need of a module, beyond the public API.
#pragma once

#include <heddle/nn/layers.h>

namespace heddle::nn {

struct Registry {
  /// The module's own parameters and buffers, undefined ones too.
  static NamedTensors own_tensors(const Module& module);
  /// Null where it has no such name.
  static const Tensor* find_tensor(const Module& module, std::string_view name);
  static bool is_parameter(const Module& module, std::string_view name);
  /// For a module that is soon dropped. The tensor is not marked as a parameter.
  static void borrow_parameter(Module& module, const std::string& name, const Tensor& tensor);
  /// In the place of the child of that name, or else at the end.
  static void set_child(Module& module, const std::string& name, std::shared_ptr<Module> child);
  /// A tensor or a child, if there is one.
  static void remove(Module& module, std::string_view name);
  template <class M>
  static const M& child(const Module& module, std::string_view name) {
    return module.child<M>(name);
  }
  /// Not that of its children.
  static void set_training(Module& module, bool training) { module.training_ = training; }
  /// The owner's present children of those names, which are `Linear`s, as one product.
  static PackedLinear pack(const Module& owner, std::initializer_list<std::string_view> names);
  static const auto& parts(const PackedLinear& layer) { return layer.parts_; }
};

}  // namespace heddle::nn
