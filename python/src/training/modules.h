// What the bindings of modules, optimizers and checkpoints share.
#pragma once

#include <heddle/nn.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include "../operators.h"

namespace heddle::python {

using StateDict = nb::typed<nb::dict, nb::str, Tensor>;

StateDict to_state_dict(const NamedTensors& tensors);
/// Throws `TypeError` unless it is a mapping from names to tensors.
NamedTensors from_state_dict(nb::handle state);

/// The module, once it holds a Python object for each tensor and module of its tree.
nn::Module& with_lasting_members(nb::handle self);

/// A class of module. `_like` makes the shallow copy that `copy.deepcopy` starts from.
template <class M, class Base = nn::Module>
nb::class_<M, Base> module_class(nb::module_& scope, const char* name) {
  return nb::class_<M, Base>(scope, name, nb::type_slots(module_slots()))
      .def(nb::init<const M&>(), nb::kw_only(), "_like"_a);
}

void bind_module_attributes(nb::module_& module, nb::class_<nn::Module>& type);
void bind_nn_layers(nb::module_& module);
void bind_fake_quantize(nb::module_& module);
void bind_hybrid_layers(nb::module_& module);
void bind_init(nb::module_& module);
void bind_optim(nb::module_& module);
void bind_train(nb::module_& module);

}  // namespace heddle::python
