// The initialisers.
#include "modules.h"

namespace heddle::python {

void bind_init(nb::module_& module) {
  nb::module_ init = module.def_submodule("init");
  const auto generator = "generator"_a = nb::none();
  const auto gain = "gain"_a = 1.0;
  init.def("constant_", nn::init::constant_, "tensor"_a, "val"_a, ReleaseGil());
  init.def("uniform_", nn::init::uniform_, "tensor"_a, "a"_a = 0.0, "b"_a = 1.0, generator,
           ReleaseGil());
  init.def("normal_", nn::init::normal_, "tensor"_a, "mean"_a = 0.0, "std"_a = 1.0, generator,
           ReleaseGil());
  init.def("trunc_normal_", nn::init::trunc_normal_, "tensor"_a, "mean"_a = 0.0, "std"_a = 1.0,
           "a"_a = -2.0, "b"_a = 2.0, generator, ReleaseGil());
  init.def("xavier_uniform_", nn::init::xavier_uniform_, "tensor"_a, gain, generator, ReleaseGil());
  init.def("xavier_normal_", nn::init::xavier_normal_, "tensor"_a, gain, generator, ReleaseGil());
  init.def("orthogonal_", nn::init::orthogonal_, "tensor"_a, gain, generator, ReleaseGil());
  for (const auto& [name, fill] : {std::pair{"kaiming_uniform_", &nn::init::kaiming_uniform_},
                                   {"kaiming_normal_", &nn::init::kaiming_normal_}}) {
    init.def(
        name,
        [fill = fill](Self tensor, double given, std::string_view mode, const MaybeGenerator& own) {
          return fill(tensor, given,
                      parse_choice<nn::init::Fan>("mode", mode, {"fan_in", "fan_out"}), own);
        },
        "tensor"_a, "gain"_a, "mode"_a, generator, ReleaseGil());
  }
}

}  // namespace heddle::python
