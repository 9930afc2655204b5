// Files of tensors.
#include <fmt/format.h>
#include <heddle/io.h>
#include <nanobind/stl/map.h>

#include "../factories.h"
#include "../fields.h"

namespace heddle::python {
namespace {

io::Checkpoint open_checkpoint(nb::handle path) {
  return without_gil([file = to_path(path)] { return io::Checkpoint::open(file); });
}

nb::any load_tensors(nb::handle path, MaybeDevice device) {
  const TensorOptions options = to_options({}, device);
  const io::Checkpoint checkpoint = open_checkpoint(path);
  nb::dict tensors;
  for (const std::string& name : checkpoint.names()) {
    tensors[nb::cast(name)] = without_gil([&] { return checkpoint.load(name, options); });
    throw_signal();
  }
  const bool is_lone = tensors.size() == 1 && checkpoint.contains("");
  return nb::borrow<nb::any>(is_lone ? nb::object(tensors[""]) : nb::object(tensors));
}

NamedTensors tensors_to_save(nb::handle tensors) {
  if (nb::isinstance<Tensor>(tensors)) return {{"", nb::cast<Tensor>(tensors)}};
  if (!nb::hasattr(tensors, "items"))
    throw nb::type_error("save: give a tensor or a dict of tensors, and then the path");
  NamedTensors named;
  for (const nb::handle item : tensors.attr("items")()) {
    const nb::object name = item[0];
    const nb::object tensor = item[1];
    std::string text;
    if (!nb::try_cast(name, text) || !nb::isinstance<Tensor>(tensor)) {
      const nb::str message = nb::str(
                                  "save: each key must be a str and each value a heddle.Tensor, "
                                  "but {!r} has the type {}")
                                  .format(name, nb::inst_name(tensor));
      throw nb::type_error(message.c_str());
    }
    named.emplace_back(text, nb::cast<Tensor>(tensor));
  }
  return named;
}

void save_tensors(nb::handle tensors, nb::handle path,
                  const std::optional<nb::typed<nb::mapping, nb::str, nb::str>>& metadata) {
  std::map<std::string, std::string> texts;
  if (metadata && !nb::try_cast(*metadata, texts))
    throw nb::type_error("save: each key and value of the metadata must be a str");
  const NamedTensors named = tensors_to_save(tensors);
  const std::string file = to_path(path);
  without_gil([&] { io::save(file, named, texts); });
}

nb::typed<nb::dict, nb::str, nb::str> checkpoint_metadata(const io::Checkpoint& checkpoint) {
  nb::dict metadata;
  // GGUF's values need not be UTF-8.
  for (const auto& [key, value] : checkpoint.metadata()) {
    metadata[nb::cast(key)] =
        nb::bytes(value.data(), value.size()).attr("decode")("utf-8", "surrogateescape");
  }
  return metadata;
}

void bind_checkpoint_files(nb::module_& module) {
  nb::class_<io::TensorInfo> info(module, "TensorInfo");
  info.def_prop_ro("dtype", [](const io::TensorInfo& self) { return self.dtype; })
      .def_prop_ro(
          "shape",
          [](const io::TensorInfo& self) {
            return nb::typed<nb::tuple, int, nb::ellipsis>(nb::tuple(nb::cast(self.shape)));
          })
      .def_ro("stored_type", &io::TensorInfo::stored_type)
      .def_ro("readable", &io::TensorInfo::readable);
  def_repr(info, {"dtype", "shape", "stored_type", "readable"});

  using Self = const io::Checkpoint&;
  nb::class_<io::Checkpoint>(module, "Checkpoint")
      .def_static("open", open_checkpoint, "path"_a)
      .def("names", &io::Checkpoint::names)
      .def("__repr__",
           [](Self self) { return fmt::format("<Checkpoint of {} tensors>", self.names().size()); })
      .def("__contains__", &io::Checkpoint::contains, "name"_a)
      .def("info", &io::Checkpoint::info, "name"_a, nb::rv_policy::copy)
      .def("metadata", checkpoint_metadata)
      .def(
          "load",
          [](Self self, const std::string& name, MaybeDType dtype, MaybeDevice device) {
            return self.load(name, to_options(dtype, device));
          },
          "name"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(), ReleaseGil())
      .def(
          "blocks",
          [](Self self, const std::string& name, MaybeDevice device) {
            const io::StoredTensor blocks = self.blocks(name);
            return from_host(blocks.bytes.data(), blocks.dtype, blocks.shape,
                             to_options({}, device));
          },
          "name"_a, nb::kw_only(), "device"_a = nb::none(), ReleaseGil());
}

}  // namespace

void bind_io(nb::module_& module) {
  bind_checkpoint_files(module);
  nb::module_ functions = module.def_submodule("functions");
  functions.def("load", load_tensors, "path"_a, "device"_a = nb::none());
  functions.def("save", save_tensors, "tensors"_a, "path"_a, "metadata"_a = nb::none());
}

}  // namespace heddle::python
