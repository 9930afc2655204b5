#pragma once

#include <map>
#include <set>

#include "llm/causal_model.h"
#include "nn/lora.h"

namespace heddle::llm {

/// How a step's rows use adapters. Each way has captured steps of its own.
enum class AdapterUse : std::uint8_t {
  none,
  /// Every row has the bank's only adapter.
  sole,
  /// Each row keeps its own adapter's share of the product with all of them.
  mixed,
};

/// An engine's adapters, or else its model's own LoRA, as products take them: in the model's dtype,
/// the `down` matrices one under another, and the scaled `up` matrices side by side.
///
/// Only a pass through the model tells which layers make one product. So the bank first surveys a
/// pass, whose results mean nothing, and is then filled.
class AdapterBank {
 public:
  /// Folders by their names. An adapter's number is its place here.
  using Folders = std::map<std::string, std::string>;

  /// Throws what `load_adapter` would.
  AdapterBank(const Model& model, const Folders& folders);

  /// An upper bound, from the files' headers.
  static std::int64_t most_elements(const Folders& folders, const Geometry& geometry);

  /// Whether it has seen each adapted layer's product.
  bool is_surveyed() const { return unseen_.empty(); }
  void fill();
  /// Copies the model's own LoRA again, to the same addresses.
  void reread() const;

  /// All that `use_for` gives. The first is for requests that name no adapter.
  std::vector<AdapterUse> uses() const;
  /// For rows with those adapters' numbers, and -1 for none.
  AdapterUse use_for(std::span<const std::int32_t> rows) const;
  /// Layers take the bank's adapters while it lives. A mixed use needs those numbers, as i32.
  nn::LoraScope scope(AdapterUse use, const Tensor& rows);

 private:
  using Parts = std::vector<const nn::Linear*>;
  /// One adapter's LoRA for one layer.
  struct Piece {
    std::int32_t adapter = 0;
    std::int64_t rank = 0;
    std::function<nn::Lora()> read;
  };
  struct Product {
    Parts parts;
    Tensor down;
    Tensor up;
    /// i32: the adapter of each row of `down`.
    Tensor owners;
  };

  void add_own(const Model& model);
  void add_folder(const Model& model, const std::string& folder, std::int32_t adapter);
  /// Each row's adapter, before any padding.
  std::vector<std::int32_t> owners_of(const Parts& parts) const;
  Product allocate(const Parts& parts) const;
  void write(const Product& product) const;
  /// Undefined matrices where no part has an adapter.
  Product find(std::span<const nn::Linear* const> parts);

  TensorOptions options_;
  std::size_t named_;
  bool is_own_ = false;
  /// Those of folders are dropped once they are copied, which closes the files.
  std::multimap<const nn::Linear*, Piece> pieces_;
  std::set<const nn::Linear*> unseen_;
  std::vector<Parts> seen_;
  /// By their first parts.
  std::map<const nn::Linear*, Product> products_;
};

}  // namespace heddle::llm
