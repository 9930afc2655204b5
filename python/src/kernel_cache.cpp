#include <heddle/runtime/kernel_cache.h>

#include "fields.h"

namespace heddle::python {

void bind_kernel_cache(nb::module_& module) {
  nb::class_<KernelCacheInfo> info(module, "KernelCacheInfo");
  info.def_ro("folder", &KernelCacheInfo::folder)
      .def_ro("problem", &KernelCacheInfo::problem)
      .def_ro("entries", &KernelCacheInfo::entries)
      .def_ro("bytes", &KernelCacheInfo::bytes)
      .def_ro("limit_bytes", &KernelCacheInfo::limit_bytes);
  def_repr(info, {"folder", "problem", "entries", "bytes", "limit_bytes"});

  module.def("kernel_cache_info", &kernel_cache_info, ReleaseGil());
  module.def("clear_kernel_cache", &clear_kernel_cache, ReleaseGil());
  module.def(
      "export_kernel_bundle",
      [](nb::handle path) {
        return without_gil([file = to_path(path)] { return export_kernel_bundle(file); });
      },
      "path"_a);
  module.def(
      "load_kernel_bundle",
      [](nb::handle path) {
        return without_gil([file = to_path(path)] { return load_kernel_bundle(file); });
      },
      "path"_a);
}

}  // namespace heddle::python
