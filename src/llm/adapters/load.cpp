#include <heddle/llm/adapter.h>

#include "llm/adapters/stored.h"

namespace heddle::llm {

std::vector<std::string> load_adapter(Model& model, const std::string& folder,
                                      const AdapterOptions& options) {
  const StoredAdapter stored(folder);
  const std::vector<StoredAdapter::Placed> layers = stored.place(model);
  stored.check_values(model.dtype());
  stored.check_base(model);
  std::vector<nn::Lora> loaded;
  for (const StoredAdapter::Placed& layer : layers) {
    nn::Lora& lora = loaded.emplace_back(stored.load(layer, model.device()));
    lora.down.requires_grad_(options.trainable);
    lora.up.requires_grad_(options.trainable);
    if (!options.trainable) lora.dropout = 0;
  }

  remove_adapter(model);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    layers[i].place.linear()->set_lora(loaded[i]);
    names.push_back(layers[i].place.name);
  }
  return names;
}

void remove_adapter(Model& model) {
  std::vector<nn::Linear*> layers;
  for (const NamedModule& module : named_modules(model)) layers.push_back(module.linear());
  // Not in that loop, whose later modules include those that hold a layer's matrices.
  for (nn::Linear* layer : layers) {
    if (layer != nullptr) layer->remove_lora();
  }
}

}  // namespace heddle::llm
