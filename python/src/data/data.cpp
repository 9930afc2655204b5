#include "../bindings.h"

namespace heddle::python {

void bind_data(nb::module_& /*module*/) {}

}  // namespace heddle::python
