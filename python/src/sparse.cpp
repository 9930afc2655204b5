// Sparse tensors.
#include <heddle/io.h>

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>

#include "factories.h"

namespace heddle::python {
namespace {

using Sparse = const SparseTensor&;
using Block = std::array<std::int64_t, 2>;

/// Throws unless the matrix has one of the formats.
Sparse in_format(const char* name, Sparse a, std::initializer_list<sparse::Format> formats) {
  HEDDLE_REQUIRE(std::ranges::count(formats, a.layout().format) > 0,
                 "{}: a {} matrix has none; convert it first", name, to_string(a.layout().format));
  return a;
}

/// `to_sparse` and its kin, for dense and for sparse tensors.
template <class Class, class Convert>
void bind_conversions(Class& type, Convert convert) {
  using enum sparse::Format;
  using Given = const typename Class::Type&;
  const auto base = "base"_a = 0;
  type.def(
      "to_sparse",
      [=](Given x, sparse::Format format, std::optional<Block> block, int first) {
        return convert(x, {format, first, block.value_or(Block{1, 1})});
      },
      nb::kw_only(), "layout"_a = coo, "blocksize"_a = nb::none(), base, ReleaseGil());
  for (const auto& [name, format] : {std::pair{"to_sparse_csr", csr},
                                     {"to_sparse_csc", csc},
                                     {"to_sparse_coo", coo},
                                     {"to_sparse_ell", ell}})
    type.def(
        name, [=, format = format](Given x, int first) { return convert(x, {format, first}); },
        nb::kw_only(), base, ReleaseGil());
  type.def(
      "to_sparse_bsr",
      [=](Given x, Block block, int first) { return convert(x, {bsr, first, block}); },
      "blocksize"_a, nb::kw_only(), base, ReleaseGil());
}

std::int64_t count_entries(Sparse a) {
  if (a.layout().format != sparse::Format::ell) return a.values().numel();
  return sum(a.indices() >= 0).item<std::int64_t>();
}

void bind_sparse_parts(nb::class_<SparseTensor>& type) {
  using enum sparse::Format;
  type.def(
          "__init__",
          [](SparseTensor* self, const Shape& shape, sparse::Format format, Optional offsets,
             Self indices, Self values, int base) {
            const Block block = format == bsr && values.dim() == 3
                                    ? Block{values.size(1), values.size(2)}
                                    : Block{1, 1};
            new (self)
                SparseTensor(shape, {format, base, block}, or_undefined(offsets), indices, values);
          },
          "size"_a, "layout"_a, "offsets"_a.none(), "indices"_a, "values"_a, "base"_a = 0,
          ReleaseGil())
      .def_prop_ro("shape", [](Sparse a) { return std::pair(a.shape()[0], a.shape()[1]); })
      .def_prop_ro("dtype", &SparseTensor::dtype)
      .def_prop_ro("device", &SparseTensor::device)
      .def_prop_ro("layout", [](Sparse a) { return a.layout().format; })
      .def_prop_ro("base", [](Sparse a) { return a.layout().base; })
      .def_prop_ro("nnz", count_entries, ReleaseGil())
      .def_prop_ro("requires_grad", [](Sparse a) { return a.values().requires_grad(); })
      .def("values", [](Sparse a) { return a.values(); })
      .def(
          "indices", [](Sparse a) { return in_format("indices", a, {coo}).indices(); },
          ReleaseGil())
      .def(
          "crow_indices",
          [](Sparse a) { return in_format("crow_indices", a, {csr, bsr}).offsets(); }, ReleaseGil())
      .def(
          "col_indices",
          [](Sparse a) { return in_format("col_indices", a, {csr, bsr, ell}).indices(); },
          ReleaseGil())
      .def(
          "ccol_indices", [](Sparse a) { return in_format("ccol_indices", a, {csc}).offsets(); },
          ReleaseGil())
      .def(
          "row_indices", [](Sparse a) { return in_format("row_indices", a, {csc}).indices(); },
          ReleaseGil())
      .def("__repr__", [](Sparse a) {
        return nb::str(
                   "SparseTensor(size={}, nnz={}, layout=heddle.sparse_{}, dtype={}, device='{}')")
            .format(std::pair(a.shape()[0], a.shape()[1]),
                    without_gil([&] { return count_entries(a); }), to_string(a.layout().format),
                    a.dtype(), a.device().name());
      });
}

void bind_sparse_operators(nb::class_<SparseTensor>& type) {
  const auto operation = [&](const char* name, auto function) {
    type.def(name, function, nb::is_operator(), ReleaseGil());
  };
  operation("__matmul__", [](Sparse a, Self x) { return sparse::mm(a, x); });
  operation("__matmul__", [](Sparse a, Sparse b) { return sparse::mm(a, b); });
  operation("__rmatmul__", [](Sparse a, Self x) { return sparse::mm(x, a); });
  operation("__add__", [](Sparse a, Sparse b) { return sparse::add(a, b); });
  for (const char* name : {"__add__", "__radd__"})
    operation(name, [](Sparse a, Self x) { return a.to_dense() + x; });
  operation("__sub__",
            [](Sparse a, Sparse b) { return sparse::add(a, b.with_values(-b.values())); });
  operation("__sub__", [](Sparse a, Self x) { return a.to_dense() - x; });
  operation("__rsub__", [](Sparse a, Self x) { return x - a.to_dense(); });
  operation("__truediv__",
            [](Sparse a, Scalar divisor) { return a.with_values(a.values() / divisor); });
  operation("__neg__", [](Sparse a) { return a.with_values(-a.values()); });
  for (const char* name : {"__mul__", "__rmul__"})
    operation(name, [](Sparse a, Scalar factor) { return a.with_values(a.values() * factor); });
  type.def("with_values", &SparseTensor::with_values, "values"_a, ReleaseGil())
      .def("to_dense", &SparseTensor::to_dense, ReleaseGil())
      .def("t", &SparseTensor::t, ReleaseGil())
      .def_prop_ro("T", &SparseTensor::t, ReleaseGil())
      .def(
          "coalesce", [](Sparse a) { return a.to(a.layout()); }, ReleaseGil())
      .def(
          "detach", [](Sparse a) { return a.with_values(a.values().detach()); }, ReleaseGil())
      .def("to", nb::overload_cast<DType>(&SparseTensor::to, nb::const_), "dtype"_a.noconvert(),
           ReleaseGil())
      .def(
          "to",
          [](Sparse a, const DeviceName& device, MaybeDType dtype) {
            return a.to(Device(device)).to(dtype.value_or(a.dtype()));
          },
          "device"_a, "dtype"_a = nb::none(), ReleaseGil());
  bind_conversions(type, [](Sparse a, const sparse::Layout& layout) { return a.to(layout); });
}

}  // namespace

void bind_sparse(Operators& bind, nb::module_& module) {
  using enum sparse::Format;
  nb::enum_<sparse::Format>(module, "layout")
      .value("sparse_csr", csr)
      .value("sparse_csc", csc)
      .value("sparse_coo", coo)
      .value("sparse_bsr", bsr)
      .value("sparse_ell", ell);
  nb::class_<SparseTensor> type(module, "SparseTensor");
  bind_sparse_parts(type);
  bind_sparse_operators(type);
  bind_conversions(bind.tensor, [](Self x, const sparse::Layout& layout) {
    return sparse::from_dense(x, layout);
  });
  const auto gather = [](Self dense, Sparse mask) { return sparse::gather(dense, mask.pattern()); };
  bind.method("sparse_mask", gather, "mask"_a);

  nb::module_ own = module.def_submodule("sparse");
  const auto beta = "beta"_a = 1;
  const auto alpha = "alpha"_a = 1;
  const auto transposed = "transposed"_a = false;
  own.def("mm", nb::overload_cast<Sparse, Self, bool>(sparse::mm), "mat1"_a, "mat2"_a,
          nb::kw_only(), transposed, ReleaseGil())
      .def("mm", nb::overload_cast<Self, Sparse>(sparse::mm), "mat1"_a, "mat2"_a, ReleaseGil())
      .def("mm", nb::overload_cast<Sparse, Sparse>(sparse::mm), "mat1"_a, "mat2"_a, ReleaseGil())
      .def("addmm", sparse::addmm, "mat"_a, "mat1"_a, "mat2"_a, nb::kw_only(), beta, alpha,
           transposed, ReleaseGil())
      .def("sampled_addmm", sparse::sampled_addmm, "input"_a, "mat1"_a, "mat2"_a, nb::kw_only(),
           beta, alpha, ReleaseGil())
      .def("add", nb::overload_cast<Sparse, Sparse, Scalar>(sparse::add), "input"_a, "other"_a,
           nb::kw_only(), alpha, ReleaseGil())
      .def("gather", gather, "dense"_a, "mask"_a, ReleaseGil())
      .def("scatter", nb::overload_cast<Self, Sparse>(sparse::scatter), "dense"_a, "source"_a,
           ReleaseGil())
      .def(
          "read_matrix_market",
          [](nb::handle path, MaybeDType dtype, MaybeDevice device) {
            const std::string file = to_path(path);
            return without_gil(
                [&] { return io::read_matrix_market(file, to_options(dtype, device)); });
          },
          "path"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none())
      .def(
          "write_matrix_market",
          [](nb::handle path, Sparse matrix) {
            const std::string file = to_path(path);
            without_gil([&] { io::write_matrix_market(file, matrix); });
          },
          "path"_a, "matrix"_a);
}

}  // namespace heddle::python
