#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <heddle/io/checkpoint.h>
#include <heddle/tensor.h>

namespace heddle::nn {

/// How a module makes its parameters.
struct ModuleOptions {
  /// f32 where it is left out.
  std::optional<DType> dtype = {};
  /// "cpu" where it is left out.
  std::optional<Device> device = {};
  /// Pass false where the parameters are about to be loaded: they are then only allocated.
  bool initialize = true;
};

struct LoadReport {
  /// Names of the module that were not given, under that name or a tied one.
  std::vector<std::string> missing_keys;
  /// Names that were given, and that the module lacks.
  std::vector<std::string> unexpected_keys;
};

/// A tree of named parameters, buffers and modules. A subclass registers those in its constructor,
/// and has a `forward` of whatever signature it needs. A tensor registered twice is tied.
class Module {
 public:
  using Children = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  // Each gives its argument back. A name is new to this module, is not empty and has no dot.

  Tensor register_parameter(const std::string& name, Tensor parameter);
  /// A buffer is state that is not trained. `state_dict` has it only if it is `persistent`.
  Tensor register_buffer(const std::string& name, Tensor buffer, bool persistent = true);
  template <class M>
  std::shared_ptr<M> register_module(const std::string& name, std::shared_ptr<M> module) {
    add_child(name, module);
    return module;
  }

  // In the order of registration, a module's own before its children's. Tied tensors come once.

  std::vector<Tensor> parameters() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;
  const Children& named_children() const { return children_; }

  /// The parameters and persistent buffers themselves, with a tied one under each of its names.
  NamedTensors state_dict() const;

  /// Copies values into this module's tensors, converting their dtype and device, so ties and views
  /// survive. One name is enough for a tied tensor; of several, the last counts.
  ///
  /// Throws `ValueError`, and changes nothing, where a shape differs, or if `strict` and a name is
  /// missing or unexpected.
  LoadReport load_state_dict(const NamedTensors& state, bool strict = true);
  /// The same, straight from the files.
  LoadReport load_state_dict(const io::Checkpoint& checkpoint, bool strict = true);

 private:
  enum class Role : std::uint8_t { parameter, buffer, transient_buffer };
  struct Entry {
    std::string name;
    Tensor tensor;
    Role role;
  };

  void check_name(const std::string& name) const;
  Tensor add_tensor(const std::string& name, Tensor tensor, Role role);
  void add_child(const std::string& name, std::shared_ptr<Module> child);
  bool contains(const Module* module) const;
  /// Those of the whole tree, but for the ones whose role is not among the two.
  NamedTensors collect(Role first, Role second) const;

  std::vector<Entry> tensors_;
  Children children_;
};

/// Modules named "0", "1" and so on.
template <class M = Module>
class ModuleList : public Module {
 public:
  void append(std::shared_ptr<M> module) {
    items_.push_back(register_module(std::to_string(items_.size()), std::move(module)));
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

}  // namespace heddle::nn
