// Modules that hold other modules.
#pragma once

#include <cstddef>

#include <heddle/nn/module.h>

namespace heddle::nn {

/// Modules named "0", "1" and so on. For other names, register them on a plain `Module`.
template <class M = Module>
class ModuleList : public Module {
 public:
  void append(std::shared_ptr<M> module) {
    items_.push_back(register_module(std::to_string(items_.size()), std::move(module)));
  }
  template <std::derived_from<M> Given>
  void append(Given&& module) {
    append(std::shared_ptr<M>(std::make_shared<Given>(std::forward<Given>(module))));
  }

  std::size_t size() const { return items_.size(); }
  const std::shared_ptr<M>& operator[](std::size_t index) const {
    if (index >= size()) {
      throw IndexError("ModuleList: there is no module " + std::to_string(index) + " among " +
                       std::to_string(size()));
    }
    return items_[index];
  }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<std::shared_ptr<M>> items_;
};

/// A function as a layer without parameters.
class Lambda : public Layer {
 public:
  using Function = std::function<Tensor(const Tensor&)>;

  explicit Lambda(Function function) : function_(std::move(function)) {}
  /// Its parameters would not be registered.
  explicit Lambda(const Module&) = delete;
  Tensor forward(const Tensor& x) const override { return function_(x); }

 private:
  Function function_;
};

/// Layers named "0", "1" and so on, which run in turn: `Sequential(Linear(4, 8), ReLU(), head)`.
class Sequential : public Layer {
 public:
  /// Each is what `register_module` takes. A lone `Sequential` is moved or copied: `append` nests
  /// it.
  template <class... Layers>
    requires(sizeof...(Layers) != 1 ||
             !(std::same_as<std::remove_cvref_t<Layers>, Sequential> && ...))
  explicit Sequential(Layers&&... layers) {
    (append(std::forward<Layers>(layers)), ...);
  }

  template <class Given>
  void append(Given&& layer) {
    layers_.push_back(register_module(std::to_string(layers_.size()), std::forward<Given>(layer)));
  }

  Tensor forward(const Tensor& x) const override {
    Tensor result = x;
    for (const auto& layer : layers_) result = layer->forward(result);
    return result;
  }

 private:
  std::vector<std::shared_ptr<Layer>> layers_;
};

}  // namespace heddle::nn
