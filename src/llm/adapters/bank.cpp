#include "llm/adapters/bank.h"

#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "io/quote.h"
#include "llm/adapters/stored.h"

namespace heddle::llm {
namespace {

/// The owner of rows that pad the rank. It is no adapter's number, nor that for none.
constexpr std::int32_t kNoOwner = -2;

}  // namespace

AdapterBank::AdapterBank(const Model& model, const Folders& folders)
    : options_{model.dtype(), model.device()}, named_(folders.size()) {
  add_own(model);
  HEDDLE_REQUIRE(!is_own_ || folders.empty(),
                 "engine: a model with a LoRA of its own cannot have adapters; see remove_adapter");
  for (std::int32_t adapter = 0; const auto& [name, folder] : folders)
    add_folder(model, folder, adapter++);
}

void AdapterBank::add_own(const Model& model) {
  for (const NamedModule& place : named_modules(model)) {
    const nn::Linear* layer = place.linear();
    const auto lora = layer != nullptr ? layer->lora() : std::nullopt;
    if (!lora) continue;
    is_own_ = true;
    // The image encoder runs outside steps, with its own.
    if (place.encodes_images()) continue;
    pieces_.emplace(layer, Piece{0, lora->down.size(0), [layer] { return layer->lora().value(); }});
    unseen_.insert(layer);
  }
}

void AdapterBank::add_folder(const Model& model, const std::string& folder, std::int32_t adapter) {
  const auto stored = std::make_shared<const StoredAdapter>(folder);
  for (const StoredAdapter::Placed& layer : stored->place(model)) {
    if (layer.place.encodes_images()) {
      fail<UnsupportedError>(
          "engine: {} adapts the image encoder; load it into the model with load_adapter",
          io::quote(folder));
    }
    const auto read = [stored, layer, device = model.device()] {
      return stored->load(layer, device);
    };
    pieces_.emplace(layer.place.linear(),
                    Piece{adapter, stored->layers().at(layer.stored_name).rank, read});
    unseen_.insert(layer.place.linear());
  }
  // An infinity in `up` would make NaN of the zeros that other adapters' rows have there.
  stored->check_values(model.dtype());
  stored->check_base(model);
}

std::int64_t AdapterBank::most_elements(const Folders& folders, const Geometry& geometry) {
  std::map<std::string, StoredAdapter::Layer> together;
  for (const auto& [name, folder] : folders) {
    const StoredAdapter stored(folder);
    for (const auto& [layer_name, layer] : stored.layers())
      together.insert({layer_name, {.shape = layer.shape}}).first->second.rank += layer.rank;
  }
  std::int64_t elements = 0;
  for (const auto& [name, layer] : together) {
    // `up` has the rows of all a product's parts, and those read the residual stream.
    const std::int64_t rows =
        std::max(layer.shape[0], layer.shape[1] == geometry.width ? geometry.widest : 0);
    // Two more for `owners`.
    elements += round_up(layer.rank, nn::kRankUnit) * (rows + layer.shape[1] + 2);
  }
  return elements;
}

std::vector<std::int32_t> AdapterBank::owners_of(const Parts& parts) const {
  std::vector<std::int32_t> owners;
  for (const nn::Linear* part : parts) {
    for (auto [piece, end] = pieces_.equal_range(part); piece != end; ++piece)
      owners.insert(owners.end(), piece->second.rank, piece->second.adapter);
  }
  return owners;
}

AdapterBank::Product AdapterBank::allocate(const Parts& parts) const {
  std::vector<std::int32_t> owners = owners_of(parts);
  owners.resize(round_up(std::ssize(owners), nn::kRankUnit), kNoOwner);
  std::int64_t rows = 0;
  for (const nn::Linear* part : parts) rows += part->shape()[0];
  return {parts, zeros({std::ssize(owners), parts[0]->shape()[1]}, options_),
          zeros({rows, std::ssize(owners)}, options_), tensor(owners, {.device = options_.device})};
}

void AdapterBank::write(const Product& product) const {
  const NoGrad untaped;
  std::int64_t row = 0;
  std::int64_t column = 0;
  for (const nn::Linear* part : product.parts) {
    const Tensor rows = product.up.narrow(0, row, part->shape()[0]);
    for (auto [piece, end] = pieces_.equal_range(part); piece != end; ++piece) {
      const nn::Lora lora = piece->second.read();
      const std::int64_t rank = piece->second.rank;
      product.down.narrow(0, column, rank).copy_(lora.down);
      rows.narrow(1, column, rank).copy_(lora.up.to(DType::f32) * lora.scale());
      column += rank;
    }
    row += rows.size(0);
  }
}

void AdapterBank::fill() {
  if (!is_surveyed()) fail<InternalError>("engine: an adapted layer is in no product");
  for (const Parts& parts : std::exchange(seen_, {})) write(products_[parts[0]] = allocate(parts));
  if (!is_own_) pieces_.clear();
}

void AdapterBank::reread() const {
  if (!is_own_) return;
  for (const auto& [first, product] : products_) write(product);
}

AdapterBank::Product AdapterBank::find(std::span<const nn::Linear* const> parts) {
  if (const auto found = products_.find(parts[0]); found != products_.end()) return found->second;
  if (std::ranges::none_of(parts, [&](const auto* part) { return pieces_.contains(part); }))
    return {};
  const Parts surveyed(parts.begin(), parts.end());
  std::size_t unseen = 0;
  for (const nn::Linear* part : parts) unseen += unseen_.erase(part);
  if (unseen > 0) seen_.push_back(surveyed);
  // With the shapes to come, the survey compiles the kernels that steps need.
  return allocate(surveyed);
}

std::vector<AdapterUse> AdapterBank::uses() const {
  if (is_own_) return {AdapterUse::sole};
  if (named_ == 0) return {AdapterUse::none};
  if (named_ == 1) return {AdapterUse::none, AdapterUse::mixed, AdapterUse::sole};
  return {AdapterUse::none, AdapterUse::mixed};
}

AdapterUse AdapterBank::use_for(std::span<const std::int32_t> rows) const {
  if (is_own_) return AdapterUse::sole;
  const std::int64_t plain = std::ranges::count(rows, -1);
  if (plain == std::ssize(rows)) return AdapterUse::none;
  return plain == 0 && named_ == 1 ? AdapterUse::sole : AdapterUse::mixed;
}

nn::LoraScope AdapterBank::scope(AdapterUse use, const Tensor& rows) {
  if (use == AdapterUse::none) return nn::LoraScope({});
  return nn::LoraScope([this, use, rows](std::span<const nn::Linear* const> parts, const Tensor& x,
                                         const LinearFusion& fusion) -> LowRank {
    const Product product = find(parts);
    if (use == AdapterUse::sole || !product.up.defined()) return {product.up, product.down};
    const Tensor all = fused_linear(x, product.down, {fusion.norm_weight, fusion.norm_epsilon});
    // Unlike a product with zero, this drops another adapter's overflow.
    return {.up = product.up, .reduced = where(product.owners == rows.unsqueeze(1), all, 0)};
  });
}

}  // namespace heddle::llm
