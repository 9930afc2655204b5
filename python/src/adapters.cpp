// PEFT folders.
#include <heddle/llm/adapter.h>

#include "bindings.h"

namespace heddle::python {

void bind_adapters(nb::module_& module) {
  module.def(
      "save_adapter",
      [](const llm::Model& model, nb::handle folder) {
        const std::string path = to_path(folder);
        without_gil([&] { llm::save_adapter(model, path); });
      },
      "model"_a, "folder"_a, "Writes the model's LoRA as a PEFT folder.");
  module.def(
      "load_adapter",
      [](llm::Model& model, nb::handle folder, bool trainable) {
        const std::string path = to_path(folder);
        return without_gil([&] { return llm::load_adapter(model, path, {trainable}); });
      },
      "model"_a, "folder"_a, nb::kw_only(), "trainable"_a = false,
      "Puts a PEFT adapter in the place of the model's LoRA, and gives the adapted layers' names.");
  module.def("remove_adapter", llm::remove_adapter, "model"_a, "Takes the LoRA from every layer.");
}

}  // namespace heddle::python
