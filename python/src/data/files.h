#pragma once

#include "../bindings.h"

namespace heddle::python {

void bind_data_files(nb::module_& module);

}  // namespace heddle::python
