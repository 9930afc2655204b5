#include "../bindings.h"

namespace heddle::python {

void bind_io(nb::module_& /*module*/) {}

}  // namespace heddle::python
