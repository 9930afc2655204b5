// What `heddle.train` takes from C++. A state is a list of named tensors, and JSON text.
#include <heddle/train.h>

#include "modules.h"

namespace heddle::python {
namespace {

using train::Checkpointer;
using train::Progress;
using StatePair = std::pair<NamedTensors, std::string>;

StatePair to_pair(const train::State& state) { return {state.tensors, state.json}; }

nb::str from_path(const std::string& path) {
  return nb::str(nb::module_::import_("os").attr("fsdecode")(nb::bytes(path.data(), path.size())));
}

/// The caller keeps the part alive, where the garbage collector can see that.
template <class Part>
void track_native(Checkpointer& self, const std::string& name, Part part) {
  self.track(name, part);
}

void track_functions(Checkpointer& self, const std::string& name,
                     const std::function<StatePair()>& save,
                     const std::function<void(const StatePair&)>& load) {
  self.track(
      name,
      [save] {
        auto [tensors, json] = save();
        return train::State{std::move(tensors), std::move(json)};
      },
      [load](const train::State& state) { load(to_pair(state)); });
}

void bind_data_parallel(nb::module_& module) {
  using train::DataParallel;
  using Loss = std::optional<Tensor>;
  nb::class_<DataParallel>(module, "DataParallel")
      .def("__init__",
           [](DataParallel* self, nn::Module& replica, const dist::Group& group,
              std::int64_t bucket_bytes, bool allow_unused, bool broadcast_buffers) {
             without_gil([&] {
               new (self)
                   DataParallel(replica, group, {bucket_bytes, allow_unused, broadcast_buffers});
             });
           })
      .def(
          "backward",
          [](DataParallel& self, const Loss& loss, const TensorOrScalar& weight) {
            return self.backward(loss.value_or(Tensor()), weight);
          },
          "loss"_a.none(), "weight"_a, ReleaseGil())
      .def("drop_accumulated", &DataParallel::drop_accumulated, ReleaseGil())
      .def(
          "accumulate",
          [](DataParallel& self, const Loss& loss, const TensorOrScalar& weight) {
            self.accumulate(loss.value_or(Tensor()), weight);
          },
          "loss"_a.none(), "weight"_a, ReleaseGil());
}

}  // namespace

void bind_train(nb::module_& module) {
  nb::class_<Checkpointer>(module, "Checkpointer")
      .def(
          "__init__",
          [](Checkpointer* self, nb::handle folder, int keep,
             const std::optional<dist::Group>& group) {
            new (self) Checkpointer(to_path(folder), {keep, group});
          },
          "folder"_a, "keep"_a, "group"_a.none())
      .def("track_native", track_native<nn::Module&>)
      .def("track_native", track_native<optim::Optimizer&>)
      .def("track_native", track_native<const Generator&>)
      .def("track_native", track_native<Tensor&>)
      .def("track", track_functions)
      .def("save",
           [](Checkpointer& self, const StatePair& own) {
             return from_path(without_gil([&] { return self.save({own.first, own.second}); }));
           })
      .def("restore",
           [](Checkpointer& self, nb::handle checkpoint) {
             const std::string path = to_path(checkpoint);
             return without_gil([&] { return to_pair(self.restore(path)); });
           })
      .def("restore_latest",
           [](Checkpointer& self) {
             const auto own = without_gil([&] { return self.restore(); });
             return own ? std::optional(to_pair(*own)) : std::nullopt;
           })
      .def("checkpoints", [](const Checkpointer& self) {
        std::vector<nb::str> paths;
        for (const std::string& path : self.checkpoints()) paths.push_back(from_path(path));
        return paths;
      });
  bind_data_parallel(module);
  nb::class_<Progress>(module, "Progress")
      .def(nb::init<std::string, std::int64_t, std::int64_t>(), "label"_a, "total"_a, "done"_a = 0)
      .def("advance", &Progress::advance, "count"_a = 1)
      .def("set_note", &Progress::set_note, "note"_a)
      .def("close", &Progress::close)
      .def(
          "__enter__", [](Progress& self) -> Progress& { return self; }, nb::rv_policy::reference)
      .def("__exit__", [](Progress& self, const nb::args& /*exception*/) { self.close(); });
}

}  // namespace heddle::python
