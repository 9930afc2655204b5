// For bound structs of plain fields.
#pragma once

#include "bindings.h"

namespace heddle::python {

using FieldNames = std::vector<const char*>;

inline nb::dict fields_of(nb::handle object, const FieldNames& names) {
  nb::dict fields;
  for (const char* name : names) fields[name] = object.attr(name);
  return fields;
}

/// Gives the class a repr such as `Name(first=1, second='a')`.
template <class T>
void def_repr(nb::class_<T>& type, const FieldNames& names) {
  type.def("__repr__", [names](nb::handle_t<T> self) {
    nb::list parts;
    for (const char* name : names) parts.append(nb::str("{}={!r}").format(name, self.attr(name)));
    return nb::str("{}({})").format(self.type().attr("__name__"),
                                    nb::str(", ").attr("join")(parts));
  });
}

}  // namespace heddle::python
