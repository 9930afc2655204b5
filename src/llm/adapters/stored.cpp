#include "llm/adapters/stored.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "io/json.h"
#include "io/quote.h"
#include "llm/weights/model_files.h"
#include "nn/quantized.h"

namespace heddle::llm {
namespace {

namespace fs = std::filesystem;

/// Copies of the base's weights are compared this many rows at a time.
constexpr std::int64_t kComparedRows = 4096;

std::string find_adapter(const std::string& adapter) {
  std::error_code ignored;
  if (!fs::is_directory(adapter, ignored))
    fail<IoError>("adapter: there is no folder {}", io::quote(adapter));
  if (!fs::exists(fs::path(adapter) / kAdapterConfigFile, ignored))
    fail<IoError>("adapter: the folder {} has no {}", io::quote(adapter), kAdapterConfigFile);
  return adapter;
}

std::string find_matrices(const fs::path& folder) {
  std::error_code ignored;
  for (const char* file : {kAdapterWeightsFile, "adapter_model.bin"}) {
    if (fs::exists(folder / file, ignored)) return folder / file;
  }
  fail<IoError>("adapter: the folder {} has no {}", io::quote(folder.string()),
                kAdapterWeightsFile);
}

std::string stored_name(const std::string& layer, std::string_view suffix) {
  return fmt::format("{}{}{}", kPeftPrefix, layer, suffix);
}

/// Without their signs, floats are ordered as their bits are, with NaN last.
template <class Float, class Bits>
double largest_of(std::span<const std::byte> bytes) {
  Bits most = 0;
  for (std::size_t i = 0; i < bytes.size(); i += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + i, sizeof(Bits));
    most = std::max<Bits>(most, bits & (std::numeric_limits<Bits>::max() >> 1));
  }
  return std::bit_cast<Float>(most);
}

double largest_magnitude(const io::StoredTensor& stored) {
  if (stored.dtype == DType::f16) return largest_of<Half, std::uint16_t>(stored.bytes);
  if (stored.dtype == DType::bf16) return largest_of<BFloat16, std::uint16_t>(stored.bytes);
  return largest_of<float, std::uint32_t>(stored.bytes);
}

bool is_finite_in(DType dtype, double value) {
  if (dtype == DType::f16) return std::isfinite(static_cast<float>(Half(value)));
  if (dtype == DType::bf16) return std::isfinite(static_cast<float>(BFloat16(value)));
  return value <= std::numeric_limits<float>::max();
}

/// Either may have been rounded to 16 bits.
bool is_copy_of(const io::StoredTensor& stored, const Tensor& weight) {
  const NoGrad untaped;
  const std::int64_t row_bytes = stored.shape[1] * size_of(stored.dtype);
  for (std::int64_t first = 0; first < weight.size(0); first += kComparedRows) {
    const Tensor own = weight.slice(0, first, first + kComparedRows);
    const Tensor copy = from_host(stored.bytes.data() + first * row_bytes, stored.dtype,
                                  own.shape(), {DType::f32, own.device()});
    if (!allclose(copy, own.to(DType::f32), 1.0 / 128, 1e-7)) return false;
  }
  return true;
}

}  // namespace

StoredAdapter::StoredAdapter(const std::string& adapter)
    : folder_(find_adapter(adapter)),
      settings_(fs::path(folder_) / kAdapterConfigFile),
      weights_path_(find_matrices(folder_)),
      weights_(io::Checkpoint::open(weights_path_)) {
  io::reading(weights_path_, [&] {
    for (const std::string& name : weights_.names()) add_tensor(name);
    HEDDLE_REQUIRE(!layers_.empty(), "it has no LoRA matrices");
    for (auto& [name, layer] : layers_) check_layer(name, layer);
  });
}

void StoredAdapter::add_tensor(const std::string& name) {
  if (name.find(".lora_embedding_") != name.npos)
    fail<UnsupportedError>("{} is LoRA on an embedding, which is not supported", io::quote(name));
  const auto layer_before = [&](std::string_view suffix) -> std::optional<std::string> {
    if (!name.starts_with(kPeftPrefix)) return std::nullopt;
    const std::string rest = name.substr(kPeftPrefix.size());
    if (!rest.ends_with(suffix)) return std::nullopt;
    return rest.substr(0, rest.size() - suffix.size());
  };
  const io::TensorInfo& info = weights_.info(name);
  auto layer = layer_before(kDownSuffix);
  if (!layer) layer = layer_before(kUpSuffix);
  auto copied = layer_before(".base_layer.weight");
  if (!copied) copied = layer_before(".weight");
  HEDDLE_REQUIRE(copied && info.shape.size() == 2,
                 "the tensor {} of {} has no place in a LoRA adapter", io::quote(name),
                 heddle::to_string(info.shape));
  HEDDLE_REQUIRE(info.readable && is_model_dtype(info.dtype),
                 "the tensor {} is {}, and must be f32, f16 or bf16", io::quote(name),
                 io::quote(info.stored_type));
  if (layer) {
    layers_.try_emplace(*layer);
  } else {
    base_copies_[*copied] = name;
  }
}

void StoredAdapter::check_layer(const std::string& name, Layer& layer) const {
  const auto shape_of = [&](std::string_view suffix) {
    const std::string tensor = stored_name(name, suffix);
    HEDDLE_REQUIRE(weights_.contains(tensor), "the tensor {} is missing", io::quote(tensor));
    return weights_.info(tensor).shape;
  };
  const Shape down = shape_of(kDownSuffix);
  const Shape up = shape_of(kUpSuffix);
  layer = {settings_.rank(name), {up[0], down[1]}, settings_.lora(name)};
  HEDDLE_REQUIRE(down[0] == layer.rank && up[1] == layer.rank,
                 "the matrices of {} are {} and {}, but {} gives it a rank of {}", io::quote(name),
                 heddle::to_string(down), heddle::to_string(up), kAdapterConfigFile, layer.rank);
  HEDDLE_REQUIRE(settings_.targets(name), "it adapts {}, which is not among the targets of {}",
                 io::quote(name), kAdapterConfigFile);
}

std::vector<StoredAdapter::Placed> StoredAdapter::spell_modules(const Model& model) const {
  // An adapter of the text's layers suits the model with its image encoder and without.
  const auto has_start = [&](std::string_view start) {
    return std::ranges::any_of(layers_, [&](auto& one) { return one.first.starts_with(start); });
  };
  std::vector<Placed> modules;
  const bool nests = has_start(kNestedBody);
  const bool is_plain = has_start("model.layers.");
  for (const NamedModule& module : named_modules(model)) {
    std::string name = module.name;
    if (name.starts_with(kNestedBody)) {
      if (is_plain) name.replace(0, kNestedBody.size(), kPlainBody);
    } else if (nests && name.starts_with(kPlainBody) && !module.encodes_images()) {
      name.replace(0, kPlainBody.size(), kNestedBody);
    }
    modules.push_back({module, name});
  }
  return modules;
}

std::vector<StoredAdapter::Placed> StoredAdapter::place(const Model& model) const {
  return io::reading(weights_path_, [&] {
    constexpr const char* kAdvice = "is this the model that the adapter was made for?";
    const std::vector<Placed> modules = spell_modules(model);
    std::map<std::string_view, const NamedModule*> by_name;
    for (const auto& [module, name] : modules) by_name[name] = &module;
    const auto require_fit = [&](const std::string& name, const Shape& shape, bool is_copy) {
      const auto found = by_name.find(name);
      const nn::MatrixLayer* own = nullptr;
      if (found != by_name.end()) {
        const NamedModule& module = *found->second;
        own = is_copy ? dynamic_cast<nn::MatrixLayer*>(module.module) : module.linear();
      }
      HEDDLE_REQUIRE(own != nullptr, "it has a tensor for {}, which is no linear layer here; {}",
                     io::quote(name), kAdvice);
      HEDDLE_REQUIRE(own->shape() == shape, "it is for a {} of {}, and the model's is {}; {}",
                     io::quote(name), heddle::to_string(shape), heddle::to_string(own->shape()),
                     kAdvice);
    };
    for (const auto& [name, layer] : layers_) require_fit(name, layer.shape, false);
    for (const auto& [name, copy] : base_copies_)
      require_fit(name, weights_.info(copy).shape, true);

    std::vector<Placed> placed;
    for (const Placed& one : modules) {
      const std::string& name = one.stored_name;
      if (layers_.contains(name)) {
        placed.push_back(one);
      } else if (one.place.linear() != nullptr && !one.place.encodes_images()) {
        HEDDLE_REQUIRE(!settings_.targets(name),
                       "it has no matrices for {}, which is among its targets; {}", io::quote(name),
                       kAdvice);
      }
    }
    return placed;
  });
}

void StoredAdapter::check_values(DType dtype) const {
  for (const auto& [name, layer] : layers_) {
    const auto rank = static_cast<double>(layer.rank);
    const double scale = layer.lora.alpha / (layer.lora.rslora ? std::sqrt(rank) : rank);
    for (const auto& [suffix, factor] : {std::pair{kDownSuffix, 1.0}, {kUpSuffix, scale}}) {
      const std::string tensor = stored_name(name, suffix);
      const double largest = largest_magnitude(weights_.at(tensor));
      HEDDLE_REQUIRE(std::isfinite(largest), "{}: the tensor {} holds a NaN or an infinity",
                     weights_path_, io::quote(tensor));
      HEDDLE_REQUIRE(is_finite_in(dtype, largest * factor),
                     "{}: the tensor {} comes to {:g}, which is too large for {}", weights_path_,
                     io::quote(tensor), largest * factor, dtype);
    }
  }
}

void StoredAdapter::check_base(const Model& model) const {
  for (const auto& [place, name] : spell_modules(model)) {
    const auto copy = base_copies_.find(name);
    if (copy == base_copies_.end()) continue;
    // Quantised weights are no longer those that were copied.
    const auto& layer = dynamic_cast<const nn::MatrixLayer&>(*place.module);
    if (!layer.weight().defined()) continue;
    if (is_copy_of(weights_.at(copy->second), nn::dense_matrix(layer))) continue;
    fail<UnsupportedError>(
        "{}: the tensor {} differs from the model's, and an adapter cannot replace a weight",
        weights_path_, io::quote(copy->second));
  }
}

nn::Lora StoredAdapter::load(const Placed& layer, const Device& device) const {
  const auto matrix = [&](std::string_view suffix) {
    return weights_.load(stored_name(layer.stored_name, suffix), {DType::f32, device});
  };
  nn::Lora lora = layers_.at(layer.stored_name).lora;
  lora.down = layer.place.from_stored(matrix(kDownSuffix));
  lora.up = matrix(kUpSuffix);
  return lora;
}

}  // namespace heddle::llm
