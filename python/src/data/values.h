// Between Python's objects and `data::Value`. Each of these needs the GIL.
#pragma once

#include <heddle/data.h>

#include "../bindings.h"

namespace heddle::python {

/// A value that only stands for the object, and gives that very object back.
data::Value opaque_value(nb::handle object);

/// What `default_collate` should see of the object. Mappings, tuples and lists of tensors become
/// records, and arrays tensors.
data::Value collatable_value(nb::handle object);

/// Shows the tensors in nested mappings, tuples and lists, and leaves all else opaque.
data::Value value_of_tensors(nb::handle object);

/// With new dicts, lists and tuples, so that changing the copy leaves the original alone.
nb::object copy_containers(nb::handle object);

/// PyTorch's collation makes lists of plain tuples.
enum class Tuples : std::uint8_t { kept, as_lists };
nb::object value_to_python(const data::Value& value, Tuples tuples = Tuples::kept);

}  // namespace heddle::python
