// What `heddle.llm` takes from C++.
#include <heddle/llm.h>
#include <nanobind/stl/shared_ptr.h>

#include "bindings.h"

namespace heddle::python {
namespace {

using llm::Generation;
using llm::Model;

Generation generate(Model& model, const std::vector<std::int32_t>& prompt_ids,
                    std::int64_t max_tokens, std::optional<float> temperature,
                    std::optional<std::uint64_t> seed, bool ignore_eos,
                    const std::optional<nb::callable>& on_token) {
  const auto goes_on = [&](std::int32_t id) {
    return with_gil([&] {
      throw_signal();
      if (!on_token) return true;
      const nb::object verdict = (*on_token)(id);
      return verdict.is_none() || static_cast<bool>(nb::bool_(verdict));
    });
  };
  return without_gil([&] {
    return model.generate(prompt_ids, {max_tokens, temperature, seed, ignore_eos, goes_on});
  });
}

void bind_model(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def_ro("token_ids", &Generation::token_ids)
      .def_prop_ro("finish_reason",
                   [](const Generation& self) { return llm::to_string(self.finish_reason); })
      .def_ro("prefill_seconds", &Generation::prefill_seconds)
      .def_ro("decode_seconds", &Generation::decode_seconds);
  nb::class_<Model, nn::Module>(module, "Model", nb::type_slots(module_slots()))
      .def("forward", &Model::logits, "ids"_a, ReleaseGil())
      .def("generate", generate, "prompt_ids"_a, nb::kw_only(),
           "max_tokens"_a = llm::GenerateOptions().max_tokens, "temperature"_a = nb::none(),
           "seed"_a = nb::none(), "ignore_eos"_a = false, "on_token"_a = nb::none(),
           "Continues a prompt. on_token is given each id, and returns False to stop.")
      .def_prop_ro("device", &Model::device)
      .def_prop_ro("dtype", &Model::dtype)
      .def_prop_ro("vocabulary_size", [](const Model& self) { return self.info().vocabulary_size; })
      .def_prop_ro("context_length", [](const Model& self) { return self.info().context_length; });
  module.def(
      "load_model",
      [](nb::handle model, const std::optional<DeviceName>& device, std::optional<DType> dtype) {
        const std::string name = to_path(model);
        return without_gil([&] {
          return llm::load(name, {.device = to_options(dtype, device).device, .dtype = dtype});
        });
      },
      "model"_a, "device"_a.none(), "dtype"_a.none());
}

}  // namespace

void bind_llm(nb::module_& module) { bind_model(module); }

}  // namespace heddle::python
