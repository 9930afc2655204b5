#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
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
  bool requires_grad = true;
  /// A parameter takes its memory at its first use, so one that is replaced before never has any.
  bool lazy = false;
};

struct LoadOptions {
  /// Whether a missing or an unexpected name is an error.
  bool strict = true;
  /// Which of the given names count. The others are passed over, and not reported.
  std::function<bool(const std::string&)> filter = {};
  /// The module's name for each of those.
  std::function<std::string(const std::string&)> rename = {};
  /// Whether a tensor may have another dtype. Floats never go into integers.
  bool cast = true;
  /// Reports a tensor whose shape or dtype does not suit, and leaves the module's as it is. Without
  /// this, it is an error.
  bool skip_mismatched = false;
};

/// All names are those after renaming.
struct LoadReport {
  std::vector<std::string> applied_keys;
  /// Names of the module that were not given, under that name or a tied one.
  std::vector<std::string> missing_keys;
  /// Names that were given, and that the module lacks.
  std::vector<std::string> unexpected_keys;
  std::vector<std::string> mismatched_keys;
};

/// What `Module::to` changes. Only floats take the dtype, and only tensors with the right number of
/// axes take the format.
struct Conversion {
  std::optional<Device> device = {};
  std::optional<DType> dtype = {};
  std::optional<MemoryFormat> format = {};
};

/// A tree of named parameters, buffers and modules. A subclass registers those as it is made, and
/// has a `forward` of whatever signature it needs. A tensor registered twice is tied.
///
///     struct Mlp : nn::Layer {
///       Tensor forward(const Tensor& x) const override { return (*down)(gelu((*up)(x))); }
///       std::shared_ptr<nn::Linear> up = register_module("up", nn::Linear(64, 256));
///       std::shared_ptr<nn::Linear> down = register_module("down", nn::Linear(256, 64));
///     };
///
/// A copy shares the tensors and the children. Threads may call a module that none is changing.
class Module {
 public:
  using Children = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

  Module() = default;
  Module(const Module&) = default;
  Module(Module&&) = default;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  // Each gives back what it has registered. A name is new to this module, is not empty and has no
  // dot. An undefined tensor only keeps the name, as for a bias that is left out.

  /// The tensor is a leaf, and takes that `requires_grad`.
  Tensor register_parameter(const std::string& name, Tensor parameter, bool requires_grad = true);
  /// A buffer is state that is not trained. `state_dict` has it only if it is `persistent`. The
  /// module takes a handle of its own to the elements, which is the one that `to` converts.
  Tensor register_buffer(const std::string& name, Tensor buffer, bool persistent = true);
  template <class M>
  std::shared_ptr<M> register_module(const std::string& name, std::shared_ptr<M> module) {
    add_child(name, module);
    return module;
  }
  /// It takes a temporary or a moved module: a copy would not follow later changes to the original.
  template <std::derived_from<Module> M>
  std::shared_ptr<M> register_module(const std::string& name, M&& module) {
    return register_module(name, std::make_shared<M>(std::forward<M>(module)));
  }

  /// One of this module's own parameters and buffers.
  const Tensor& get_tensor(std::string_view name) const;
  /// Puts another in its place, which ties it to that one's other users. Heddle's modules find
  /// their tensors by name at each call; a subclass that has kept the old handle goes on with that.
  void set_tensor(std::string_view name, Tensor tensor);

  // In the order of registration, a module's own before its children's. Tied tensors come once.

  std::vector<Tensor> parameters() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;
  const Children& named_children() const { return children_; }

  /// Dropout and batch norm act by this. It starts true.
  bool is_training() const { return training_; }

  // These reach the whole tree.

  void train(bool training = true);
  void eval() { train(false); }
  /// Freezes the parameters, or thaws those that hold floats.
  void requires_grad_(bool required = true);
  /// Drops the parameters' gradients.
  void zero_grad();

  /// Converts each tensor by `Tensor::set_data`, so every handle follows. Ties, shared storage,
  /// `requires_grad` and gradients are kept.
  void to(const Conversion& conversion);
  void to(const Device& device) { to({.device = device}); }
  void to(DType dtype) { to({.dtype = dtype}); }
  void to(MemoryFormat format) { to({.format = format}); }

  /// The elements of the parameters and persistent buffers, off the tape and not copied. A tied one
  /// comes under each of its names.
  NamedTensors state_dict() const;

  /// Copies values into this module's tensors, from any device, so ties, views and captured graphs
  /// survive. One name is enough for a tied tensor; of several, the last counts. Where it throws
  /// `ValueError` for a name, a shape or a dtype, or `IoError` for a file, nothing has changed.
  LoadReport load_state_dict(const NamedTensors& state, const LoadOptions& options = {});
  /// The same, straight from the files.
  LoadReport load_state_dict(const io::Checkpoint& checkpoint, const LoadOptions& options = {});

 protected:
  /// Is called on the whole tree before `to` changes anything, and throws to refuse.
  virtual void check_conversion(const Conversion& /*conversion*/) const {}

  /// The child that was registered under that name as an `M`.
  template <class M>
  const M& child(std::string_view name) const {
    return dynamic_cast<const M&>(find_child(name));
  }

 private:
  friend struct Registry;
  enum class Role : std::uint8_t { parameter, buffer, transient_buffer };
  struct Entry {
    std::string name;
    Tensor tensor;
    Role role;
  };

  void check_name(const std::string& name) const;
  void add_child(const std::string& name, std::shared_ptr<Module> child);
  void check_child(const std::string& name, const Module* child) const;
  const Module& find_child(std::string_view name) const;
  bool contains(const Module* module) const;
  void check_tree(const Conversion& conversion) const;
  /// Those of the whole tree, but for the ones whose role is not among the two.
  NamedTensors collect(Role first, Role second) const;

  std::vector<Entry> tensors_;
  Children children_;
  bool training_ = true;
};

/// A module from one tensor to another.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& x) const = 0;
  Tensor operator()(const Tensor& x) const { return forward(x); }
};

}  // namespace heddle::nn
