#pragma once

#include <map>

#include "llm/adapters/places.h"
#include "llm/adapters/settings.h"

namespace heddle::llm {

/// An adapter's files. Errors name the file.
class StoredAdapter {
 public:
  /// What the files say of one layer.
  struct Layer {
    std::int64_t rank = 0;
    /// The layer's own: [out, in].
    Shape shape;
    /// Without its matrices.
    nn::Lora lora;
  };
  struct Placed {
    NamedModule place;
    /// Its key in `layers`.
    std::string stored_name;
  };

  /// Checks the settings against the tensors' names and shapes, and reads no values.
  explicit StoredAdapter(const std::string& adapter);

  const std::map<std::string, Layer>& layers() const { return layers_; }

  /// The model's layer for each, in the model's order. It needs none of the model's values.
  std::vector<Placed> place(const Model& model) const;
  /// Throws unless each matrix is finite in that dtype, with `up` scaled.
  void check_values(DType dtype) const;
  /// Throws unless the weights that PEFT has copied from the base are this model's.
  void check_base(const Model& model) const;
  /// In f32, on the device.
  nn::Lora load(const Placed& layer, const Device& device) const;

 private:
  void add_tensor(const std::string& name);
  void check_layer(const std::string& name, Layer& layer) const;
  /// The model's modules, by the names that these files would give them.
  std::vector<Placed> spell_modules(const Model& model) const;

  std::string folder_;
  AdapterSettings settings_;
  std::string weights_path_;
  io::Checkpoint weights_;
  std::map<std::string, Layer> layers_;
  /// The stored name of each copy, by its layer.
  std::map<std::string, std::string> base_copies_;
};

}  // namespace heddle::llm
