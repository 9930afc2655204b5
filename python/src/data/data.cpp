// Datasets and loaders, which the classes of `heddle.data` wrap.
#include <heddle/data.h>
#include <nanobind/stl/pair.h>

#include "calls.h"
#include "data/access.h"
#include "data/prefetcher.h"
#include "data/source.h"
#include "files.h"
#include "values.h"

namespace heddle::python {
namespace {

using data::Dataset;
using data::Sample;

Dataset dataset_of_function(std::int64_t size, nb::handle function) {
  return {size, [read = WeakFunction(function)](std::int64_t index) {
            return in_python([&] { return opaque_value(copy_containers(read(index))); });
          }};
}

Dataset mapped_dataset(const Dataset& dataset, nb::handle function, bool with_seed) {
  const auto call = [change = WeakFunction(function)](const Sample& sample, auto... seed) {
    return in_python([&] { return opaque_value(change(value_to_python(sample), seed...)); });
  };
  if (!with_seed) return dataset.map([call](const Sample& sample) { return call(sample); });
  return dataset.map(
      [call](const Sample& sample, std::uint64_t seed) { return call(sample, seed); });
}

Dataset filtered_dataset(const Dataset& dataset, nb::handle keep) {
  return dataset.filter([&](const Sample& sample) {
    return in_python([&] {
      const int truth = PyObject_IsTrue(call_function(keep, value_to_python(sample)).ptr());
      if (truth < 0) throw nb::python_error();
      return truth > 0;
    });
  });
}

/// Samples that Python made stay its own objects until here.
Sample collatable_sample(Sample sample) {
  if (!sample.is_null()) return sample;
  return in_python([&] { return collatable_value(value_to_python(sample)); });
}

void bind_dataset(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def("__len__", &Dataset::size)
      .def("read",
           [](const Dataset& self, std::int64_t index) {
             return value_to_python(without_gil([&] { return self[index]; }));
           })
      .def("map", mapped_dataset)
      .def("filter", filtered_dataset, ReleaseGil())
      .def("subset", &Dataset::subset)
      .def("split", &Dataset::split)
      .def("collatable", [](const Dataset& self) { return self.map(collatable_sample); });
  module.def("from_function", dataset_of_function);
  module.def("from_tensors", [](nb::handle tensors) {
    return data::Access::dataset(data::tensor_source(collatable_value(tensors)));
  });
}

void bind_collation(nb::module_& module) {
  nb::class_<data::Padding>(module, "Padding")
      .def(
          "__init__",
          [](data::Padding* self, nb::handle value, const nb::dict& fields,
             std::int64_t multiple_of, bool left) {
            const auto number = [](nb::handle filling) {
              const std::optional<Scalar> scalar = to_scalar(filling);
              if (!scalar) throw nb::type_error("padding: each value must be a number");
              return *scalar;
            };
            data::Padding padding{.multiple_of = multiple_of, .left = left};
            if (!value.is_none()) padding.value = number(value);
            for (const auto [name, filling] : fields)
              padding.fields.emplace(nb::str(name).c_str(), number(filling));
            new (self) data::Padding(std::move(padding));
          },
          "value"_a.none(), "fields"_a, "multiple_of"_a, "left"_a);
  module.def("default_collate", [](const nb::list& objects, const data::Padding& padding) {
    std::vector<Sample> samples;
    for (const nb::handle object : objects) samples.push_back(collatable_value(object));
    return value_to_python(without_gil([&] { return data::default_collate(samples, padding); }),
                           Tuples::as_lists);
  });
}

class PythonLoader {
 public:
  PythonLoader(const Dataset& dataset, const data::LoaderOptions& options)
      : loader(dataset, options), tuples_(options.collate_fn ? Tuples::kept : Tuples::as_lists) {
    // One thread state for a worker's life keeps its `threading.local` values.
    data::Access::prefetcher(loader).set_thread_scope(
        [](const std::function<void()>& life) { with_gil([&] { without_gil(life); }); });
  }
  PythonLoader(const PythonLoader&) = delete;
  PythonLoader& operator=(const PythonLoader&) = delete;
  ~PythonLoader() { stop_workers(); }

  /// A list of the batch, which is empty at the end of an epoch.
  nb::list next(std::uint64_t loop) {
    const std::optional<data::Batch> batch =
        without_gil([&] { return data::Access::next_of(loader, loop); });
    nb::list found;
    if (batch) found.append(value_to_python(*batch, tuples_));
    return found;
  }

  void stop_workers() {
    // The collector may call this under a lock that a worker wants, so the wait has an end.
    constexpr std::chrono::seconds kPatience{2};
    without_gil([&] { data::Access::prefetcher(loader).stop(kPatience); });
  }

  data::Loader loader;

 private:
  Tuples tuples_;
};

std::function<data::Batch(std::vector<Sample>)> collator_of(nb::handle function, bool moves) {
  return [collate = WeakFunction(function), moves](const std::vector<Sample>& samples) {
    return in_python([&] {
      nb::list objects;
      for (const Sample& sample : samples) objects.append(value_to_python(sample));
      const nb::object batch = collate(objects);
      return moves ? value_of_tensors(batch) : opaque_value(batch);
    });
  };
}

void bind_loader(nb::module_& module) {
  nb::class_<PythonLoader>(module, "Loader", nb::is_weak_referenceable())
      .def(
          "__init__",
          [](PythonLoader* self, const Dataset& dataset, std::int64_t batch_size, bool shuffle,
             std::uint64_t seed, bool drop_last, int num_workers, int prefetch_factor,
             const data::Padding& padding, nb::handle collate_fn,
             const std::optional<DeviceName>& device, std::optional<int> rank, int world_size) {
            data::LoaderOptions options{batch_size,  shuffle,         seed,   drop_last,
                                        num_workers, prefetch_factor, padding};
            options.rank = rank;
            options.world_size = world_size;
            if (!collate_fn.is_none())
              options.collate_fn = collator_of(collate_fn, device.has_value());
            without_gil([&] {
              if (device) options.device = Device(*device);
              new (self) PythonLoader(dataset, options);
            });
          },
          "dataset"_a, "batch_size"_a, "shuffle"_a, "seed"_a, "drop_last"_a, "num_workers"_a,
          "prefetch_factor"_a, "padding"_a, "collate_fn"_a.none(), "device"_a.none(),
          "rank"_a.none(), "world_size"_a)
      .def("__len__", [](const PythonLoader& self) { return self.loader.size(); })
      .def("epoch", [](const PythonLoader& self) { return self.loader.epoch(); })
      .def(
          "set_epoch", [](PythonLoader& self, std::int64_t epoch) { self.loader.set_epoch(epoch); },
          ReleaseGil())
      .def("next", &PythonLoader::next)
      .def("begin_loop", [](PythonLoader& self) { return data::Access::begin_loop(self.loader); })
      .def("leave_loop", [](PythonLoader& self,
                            std::uint64_t loop) { data::Access::leave_loop(self.loader, loop); })
      .def("stop_workers", &PythonLoader::stop_workers)
      .def(
          "state_dict", [](const PythonLoader& self) { return self.loader.state_dict(); },
          ReleaseGil())
      .def(
          "load_state_dict",
          [](PythonLoader& self, const NamedTensors& state) { self.loader.load_state_dict(state); },
          ReleaseGil());
}

}  // namespace

void bind_data(nb::module_& module) {
  nb::module_ inner = module.def_submodule("data");
  translate_detached_errors();
  bind_dataset(inner);
  bind_collation(inner);
  bind_loader(inner);
  bind_data_files(inner);
}

}  // namespace heddle::python
