// Groups and collectives. `heddle.distributed` gives them PyTorch's names.
#include <heddle/dist.h>

#include "dist/job.h"
#include "modules.h"

namespace heddle::python {
namespace {

using dist::Group;
using dist::Rendezvous;

void bind_rendezvous(nb::module_& module) {
  nb::class_<Rendezvous>(module, "Rendezvous")
      .def(nb::init<>())
      .def_static("from_environment", &Rendezvous::from_environment)
      .def_rw("address", &Rendezvous::address)
      .def_rw("port", &Rendezvous::port)
      .def_rw("rank", &Rendezvous::rank)
      .def_rw("world_size", &Rendezvous::world_size)
      .def_rw("job_id", &Rendezvous::job_id)
      .def_rw("local_rank", &Rendezvous::local_rank);
}

void bind_group(nb::module_& module) {
  nb::class_<dist::Work>(module, "Work")
      .def("done", &dist::Work::done, ReleaseGil())
      .def(
          "succeeds_unattended",
          [](dist::Work& self) {
            bool has_succeeded = false;
            dist::unattended([&] {
              self.wait();
              has_succeeded = true;
            });
            return has_succeeded;
          },
          ReleaseGil())
      .def("wait", &dist::Work::wait, ReleaseGil());
  nb::class_<Group>(module, "Group")
      .def(
          "__init__",
          [](Group* self, const Rendezvous& rendezvous, const std::optional<DeviceName>& device,
             std::optional<dist::Backend> backend, std::optional<double> timeout,
             std::optional<bool> check) {
            dist::GroupOptions options{{}, backend, timeout, check};
            if (device) options.device = device->name;
            without_gil([&] { new (self) Group(rendezvous, options); });
          },
          "rendezvous"_a, "device"_a.none(), "backend"_a.none(), "timeout"_a.none(),
          "check"_a.none())
      .def("rank", &Group::rank)
      .def("size", &Group::size)
      .def("world_ranks", &Group::world_ranks)
      .def("local_rank", &Group::local_rank)
      .def("device", &Group::device)
      .def("backend", &Group::backend)
      .def("subgroup", &Group::subgroup, ReleaseGil())
      .def("abandon", &dist::Access::abandon, ReleaseGil())
      .def("close", &Group::close, ReleaseGil())
      .def("broadcast", &Group::broadcast, ReleaseGil())
      .def("all_reduce", &Group::all_reduce, ReleaseGil())
      .def("reduce", &Group::reduce, ReleaseGil())
      .def("all_gather", &Group::all_gather, ReleaseGil())
      .def("reduce_scatter", &Group::reduce_scatter, ReleaseGil())
      .def("gather", &Group::gather, ReleaseGil())
      .def("scatter", &Group::scatter, ReleaseGil())
      .def("all_to_all", &Group::all_to_all, ReleaseGil())
      .def("send", &Group::send, ReleaseGil())
      .def("recv", &Group::recv, ReleaseGil())
      .def("send_recv", &Group::send_recv, ReleaseGil())
      .def("barrier", &Group::barrier, ReleaseGil());
}

}  // namespace

void bind_distributed(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("distributed");
  nb::enum_<dist::Backend>(module, "Backend")
      .value("gloo", dist::Backend::gloo)
      .value("nccl", dist::Backend::nccl);
  nb::enum_<Reduce>(module, "ReduceOp")
      .value("SUM", Reduce::sum)
      .value("PRODUCT", Reduce::prod)
      .value("MIN", Reduce::min)
      .value("MAX", Reduce::max)
      .value("AVG", Reduce::mean);
  bind_rendezvous(module);
  bind_group(module);
  module.def("broadcast", dist::broadcast, ReleaseGil())
      .def("all_reduce", dist::all_reduce, ReleaseGil())
      .def("reduce", dist::reduce, ReleaseGil())
      .def("all_gather", dist::all_gather, ReleaseGil())
      .def("reduce_scatter", dist::reduce_scatter, ReleaseGil())
      .def("gather", dist::gather, ReleaseGil())
      .def("scatter", dist::scatter, ReleaseGil())
      .def("all_to_all", dist::all_to_all, ReleaseGil())
      .def("all_to_all_uneven", dist::all_to_all_uneven, ReleaseGil())
      .def("send_recv", dist::send_recv, "x"_a, "group"_a, "destination"_a.none(),
           "source"_a.none(), ReleaseGil());
}

}  // namespace heddle::python
