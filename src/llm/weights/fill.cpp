#include "llm/weights/fill.h"

#include <algorithm>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/weights/model_files.h"
#include "nn/quantized.h"
#include "nn/stored.h"
#include "nn/ties.h"
#include "tensor/queue.h"

namespace heddle::llm {
namespace {

/// Weights in one format, one after another in one storage.
QuantizedWeight load_together(const std::vector<const StoredWeight*>& parts, const Device& device) {
  if (parts.size() == 1) return parts[0]->quantized.value().load(device);
  std::int64_t rows = 0;
  for (const StoredWeight* part : parts) rows += part->shape[0];
  std::array<Tensor, 3> all;
  std::int64_t first = 0;
  for (const StoredWeight* part : parts) {
    const QuantizedWeight own = part->quantized.value().load(device);
    const std::array tensors{own.codes(), own.scales(), own.zeros()};
    for (std::size_t i = 0; i < all.size() && tensors.at(i).defined(); ++i) {
      const Tensor& tensor = tensors.at(i);
      if (first == 0) all.at(i) = empty({rows, tensor.size(1)}, {tensor.dtype(), device});
      HEDDLE_REQUIRE(tensor.dtype() == all.at(i).dtype() && tensor.size(1) == all.at(i).size(1),
                     "the scales of {} and {} differ in dtype or in their groups",
                     io::quote(parts[0]->name), io::quote(part->name));
      all.at(i).narrow(0, first, part->shape[0]).copy_(tensor);
    }
    tensors::queue_of(all[0]).flush();
    first += part->shape[0];
  }
  return {parts[0]->quantized.value().format, all[0], all[1], all[2]};
}

std::optional<blas::Format> format_of(const StoredWeight& weight) {
  return weight.quantized ? std::optional(weight.quantized->format) : std::nullopt;
}

/// A tensor of the model, with the layers that share it.
struct Destination {
  std::string name;
  Tensor tensor;
  std::vector<nn::MatrixLayer*> layers;
  std::optional<StoredWeight> weight;

  bool stays_quantized() const { return !layers.empty() && weight.value().quantized; }
  /// The tensor, or its transpose where the weight is stored so.
  Tensor facing(const Tensor& own, const StoredWeight& stored) const {
    return stored.is_out_by_in && !layers.empty() && layers[0]->is_transposed() ? own.t() : own;
  }
};

/// `nn::MoE` holds a layer's experts in two tensors, where most checkpoints have three for each.
struct Experts {
  nn::Module* module;
  /// Those of `gate_up_proj`, and of `down_proj`.
  std::array<std::vector<Destination>, 2> places;
};

class Filling {
 public:
  Filling(nn::Module& model, StoredWeights weights) : weights_(std::move(weights)) {
    Modules modules = modules_below(model);
    modules.emplace("", &model);
    std::map<nn::Elements, std::size_t> known;
    for (const auto& [name, tensor] : model.state_dict()) {
      const std::string prefix = name.substr(0, name.rfind('.') + 1);
      if (holds_experts(prefix) && !weights_.contains(prefix + "down_proj")) {
        add_experts(*modules.at(prefix), name, tensor);
        continue;
      }
      const auto [index, is_new] = known.try_emplace(nn::elements_of(tensor), places_.size());
      if (is_new) places_.push_back({name, tensor});
      Destination& place = places_[index->second];
      auto* layer = dynamic_cast<nn::MatrixLayer*>(modules.at(prefix));
      if (layer != nullptr && name == prefix + "weight") place.layers.push_back(layer);
      // One name is enough for a tied tensor.
      take(name, place);
    }
  }

  void check(std::string_view body) const {
    std::ranges::for_each(places_, require_found);
    for (const Experts& experts : experts_) {
      for (const std::vector<Destination>& stack : experts.places) {
        std::ranges::for_each(stack, require_found);
        for (const Destination& place : stack) require_alike(place, stack[0], experts.places[0][0]);
      }
    }
    for (const auto& [name, weight] : weights_) {
      HEDDLE_REQUIRE(!name.starts_with(body),
                     "the weight {} has no place in the model that the settings describe",
                     io::quote(weight.name));
    }
  }

  void run() const {
    // The parts of a `PackedLinear` share a storage, which never gets memory if one is quantised.
    std::map<const tensors::Storage*, std::vector<const Destination*>> sharing;
    const auto storage = [](const Destination& place) {
      return std::get<0>(nn::elements_of(place.tensor));
    };
    for (const Destination& place : places_) sharing[storage(place)].push_back(&place);
    for (const Destination& place : places_) {
      if (const auto group = sharing.extract(storage(place))) fill_storage(group.mapped());
    }
    std::ranges::for_each(experts_, fill_experts);
  }

 private:
  void take(const std::string& name, Destination& place) {
    auto found = weights_.extract(name);
    if (!found) return;
    const StoredWeight& weight = found.mapped();
    if (is_integer(place.tensor.dtype())) {
      HEDDLE_REQUIRE(is_integer(weight.dtype), "the table {} holds {}, and must hold integers",
                     io::quote(weight.name), weight.dtype);
    } else if (!is_weight_dtype(weight.dtype)) {
      fail<UnsupportedError>(
          "the weight {} is {}; quantized weights must be AWQ's, bitsandbytes' NF4 or in a GGUF "
          "file",
          io::quote(weight.name), weight.dtype);
    }
    const Shape implied = place.facing(place.tensor, weight).shape();
    HEDDLE_REQUIRE(
        weight.shape == implied, "the weight {} has the shape {}, but the settings imply {}",
        io::quote(weight.name), heddle::to_string(weight.shape), heddle::to_string(implied));
    if (!place.weight) place.weight = std::move(found.mapped());
  }

  void add_experts(nn::Module& module, const std::string& name, const Tensor& tensor) {
    if (experts_.empty() || experts_.back().module != &module) experts_.push_back({&module});
    const bool is_pair = name.ends_with("gate_up_proj");
    std::vector<Destination>& stack = experts_.back().places.at(is_pair ? 0 : 1);
    for (std::int64_t i = 0; i < tensor.size(0); ++i) {
      for (int half = 0; const Tensor& part : tensor[i].chunk(is_pair ? 2 : 1)) {
        const char* kind = !is_pair ? "down" : half++ == 0 ? "gate" : "up";
        const std::string own = expert_weight_name(name.substr(0, name.rfind('.')), i, kind);
        stack.push_back({own, part});
        take(own, stack.back());
      }
    }
  }

  static void require_found(const Destination& place) {
    HEDDLE_REQUIRE(place.weight, "the weight {} is missing", io::quote(place.name));
  }

  static void require_alike(const Destination& place, const Destination& of_stack,
                            const Destination& of_layer) {
    const StoredWeight& own = place.weight.value();
    const bool fits_stack = format_of(own) == format_of(of_stack.weight.value());
    if (fits_stack && own.quantized.has_value() == of_layer.weight.value().quantized.has_value())
      return;
    fail<UnsupportedError>("the experts' weights {} and {} are not quantized alike",
                           io::quote(own.name),
                           io::quote((fits_stack ? of_layer : of_stack).weight.value().name));
  }

  static void fill_storage(const std::vector<const Destination*>& group) {
    const bool is_replaced = std::ranges::any_of(group, &Destination::stays_quantized);
    for (auto next = group.begin(); next != group.end();) {
      const Destination& first = **next;
      const Device device = first.tensor.device();
      if (!first.stays_quantized()) {
        const bool moves = is_replaced && !first.layers.empty();
        const Tensor own =
            moves ? empty(first.tensor.shape(), {first.tensor.dtype(), device}) : first.tensor;
        nn::copy_stored(first.facing(own, first.weight.value()), first.weight.value().read());
        for (nn::MatrixLayer* layer : first.layers) layer->set_tensor("weight", own);
        ++next;
        continue;
      }
      std::vector<const StoredWeight*> run;
      for (auto each = next; each != group.end() && (*each)->stays_quantized() &&
                             format_of((*each)->weight.value()) == format_of(first.weight.value());
           ++each)
        run.push_back(&(*each)->weight.value());
      const QuantizedWeight all = load_together(run, device);
      for (std::int64_t row = 0; const StoredWeight* part : run) {
        for (nn::MatrixLayer* layer : (*next++)->layers)
          layer->set_quantized_weight(all.rows(row, part->shape[0]));
        row += part->shape[0];
      }
    }
  }

  static void fill_experts(const Experts& experts) {
    std::vector<QuantizedWeight> stacks;
    for (const std::vector<Destination>& stack : experts.places) {
      std::vector<const StoredWeight*> parts;
      for (const Destination& place : stack) {
        const StoredWeight& weight = place.weight.value();
        if (weight.quantized) {
          parts.push_back(&weight);
        } else {
          nn::copy_stored(place.tensor, weight.read());
        }
      }
      if (!parts.empty()) stacks.push_back(load_together(parts, stack[0].tensor.device()));
    }
    if (!stacks.empty()) nn::set_quantized_experts(*experts.module, stacks[0], stacks[1]);
  }

  StoredWeights weights_;
  std::vector<Destination> places_;
  std::vector<Experts> experts_;
};

}  // namespace

Modules modules_below(const nn::Module& module, const std::string& prefix) {
  Modules all;
  for (const auto& [name, child] : module.named_children()) {
    all.emplace(prefix + name + ".", child.get());
    all.merge(modules_below(*child, prefix + name + "."));
  }
  return all;
}

void check_weights_fit(nn::Module& model, StoredWeights weights, std::string_view body) {
  Filling(model, std::move(weights)).check(body);
}

void fill_model(nn::Module& model, StoredWeights weights, std::string_view body) {
  const Filling filling(model, std::move(weights));
  filling.check(body);
  filling.run();
}

}  // namespace heddle::llm
