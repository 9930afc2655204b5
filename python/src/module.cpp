// The extension module `heddle._core`, and the conversions that its parts share.
#include <heddle/dist/group.h>

#include "operators.h"

namespace heddle::python {
namespace {

nb::handle numerical_error_class;
nb::handle dist_error_class;

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  // A message may quote a file's bytes, which need not be UTF-8.
  const auto raise = [](PyObject* type, const Error& error) {
    PyErr_Format(type, "%s", error.what());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    raise(PyExc_IndexError, error);
  } catch (const ValueError& error) {
    raise(PyExc_ValueError, error);
  } catch (const UnsupportedError& error) {
    raise(PyExc_NotImplementedError, error);
  } catch (const IoError& error) {
    raise(PyExc_OSError, error);
  } catch (const NumericalError& error) {
    raise(numerical_error_class.ptr(), error);
  } catch (const dist::DistError& error) {
    raise(dist_error_class.ptr(), error);
  } catch (const OutOfMemoryError& error) {
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  } catch (const Error& error) {
    raise(PyExc_RuntimeError, error);
  }
}

void bind_errors(nb::module_& module) {
  nb::register_exception_translator(translate_error);
  // NumPy's is a FloatingPointError, and PyTorch's a RuntimeError.
  const nb::tuple bases =
      nb::make_tuple(nb::handle(PyExc_FloatingPointError), nb::handle(PyExc_RuntimeError));
  numerical_error_class = PyErr_NewException("heddle._core.NumericalError", bases.ptr(), nullptr);
  if (!numerical_error_class) throw nb::python_error();
  module.attr("NumericalError") = numerical_error_class;
  dist_error_class = PyErr_NewException("heddle._core.DistError", PyExc_RuntimeError, nullptr);
  if (!dist_error_class) throw nb::python_error();
  module.attr("DistError") = dist_error_class;
}

void bind_dtypes(nb::module_& module) {
  nb::enum_<DType> dtype(module, "dtype");
  dtype.value("bool", DType::boolean)
      .value("int8", DType::i8)
      .value("int16", DType::i16)
      .value("int32", DType::i32)
      .value("int64", DType::i64)
      .value("uint8", DType::u8)
      .value("uint16", DType::u16)
      .value("uint32", DType::u32)
      .value("uint64", DType::u64)
      .value("float8_e4m3fn", DType::f8_e4m3)
      .value("float8_e5m2", DType::f8_e5m2)
      .value("float16", DType::f16)
      .value("bfloat16", DType::bf16)
      .value("float32", DType::f32)
      .value("float64", DType::f64)
      .value("complex64", DType::complex64)
      .value("complex128", DType::complex128)
      .def_prop_ro("is_complex", [](DType self) { return is_complex(self); })
      .def_prop_ro("itemsize", [](DType self) { return size_of(self); })
      .def_prop_ro("is_floating_point", [](DType self) { return is_floating(self); });
  for (const char* method : {"__repr__", "__str__"}) {
    dtype.attr(method) = nb::cpp_function(
        [](nb::handle self) { return nb::str("heddle.{}").format(self.attr("name")); },
        nb::is_method());
  }
}

}  // namespace

std::optional<Scalar> to_scalar(nb::handle object) noexcept {
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyComplex_Check(object.ptr()))
    return std::complex(PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr()));
  if (PyLong_Check(object.ptr())) {
    int overflow = 0;
    const std::int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return value;
    std::uint64_t large = 0;
    return nb::try_cast(object, large) ? std::optional<Scalar>(large) : std::nullopt;
  }
  try {
    if (!nb::isinstance(object, nb::module_::import_("numpy").attr("generic"))) return {};
    const nb::object item = object.attr("item")();
    return item.type().is(object.type()) ? std::nullopt : to_scalar(item);
  } catch (const nb::python_error&) {
    return {};
  }
}

std::optional<Scalar> lone_value(const Tensor& tensor) noexcept {
  try {
    if (tensor.dim() > 0 || tensor.requires_grad()) return {};
    return without_gil([&] { return tensor.item(); });
  } catch (const std::exception& error) {
    // A caster cannot throw, so the cause is shown before the TypeError that follows.
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    PyErr_WriteUnraisable(nullptr);
    return {};
  }
}

std::optional<Tensor> array_as_tensor(nb::handle object) noexcept {
  try {
    if (!nb::isinstance(object, nb::module_::import_("numpy").attr("ndarray"))) return {};
    return nb::cast<Tensor>(nb::module_::import_("heddle").attr("tensor")(object));
  } catch (const std::exception&) {
    return {};
  }
}

nb::object from_scalar(const Scalar& scalar) {
  if (scalar.dtype() == DType::boolean) return nb::bool_(scalar.to<bool>());
  if (is_floating(scalar.dtype())) return nb::float_(scalar.to<double>());
  if (is_complex(scalar.dtype())) {
    const auto number = scalar.to<std::complex<double>>();
    return nb::steal(PyComplex_FromDoubles(number.real(), number.imag()));
  }
  return nb::int_(scalar.to<std::int64_t>());
}

Shape to_shape(const nb::args& sizes) {
  Shape shape;
  if (nb::try_cast(sizes, shape) || (sizes.size() == 1 && nb::try_cast(sizes[0], shape)))
    return shape;
  throw nb::type_error("give the sizes as integers, or as one sequence of integers");
}

std::string to_path(nb::handle path) {
  const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path));
  std::string text(encoded.c_str(), encoded.size());
  if (text.find('\0') != std::string::npos) throw nb::value_error("the path holds a null byte");
  return text;
}

}  // namespace heddle::python

NB_MODULE(_core, module) {
  using namespace heddle::python;
  // Memory that another framework still holds at exit is no leak.
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_dtypes(module);
  nb::enum_<heddle::MemoryFormat>(module, "memory_format")
      .value("contiguous_format", heddle::MemoryFormat::contiguous)
      .value("channels_last", heddle::MemoryFormat::channels_last)
      .value("channels_last_3d", heddle::MemoryFormat::channels_last_3d);
  bind_memory(module);
  bind_runtime(module);
  bind_profiler(module);
  bind_kernel_cache(module);
  bind_autotune(module);
  nb::class_<heddle::Tensor> tensor(module, "Tensor", nb::is_weak_referenceable());
  Operators bind{module.def_submodule("functions"), module.def_submodule("layers"), tensor};
  bind_attributes(bind);
  bind_views(bind);
  bind_subscripts(bind);
  bind_indexing(bind);
  bind_rearranging(bind);
  bind_copies(bind);
  bind_factories(bind);
  bind_pointwise(bind);
  bind_reductions(bind);
  bind_products(bind, module);
  bind_quantized(bind, module);
  bind_attention(bind);
  bind_compressed(bind, module);
  bind_layers(bind);
  bind_norms(bind, module);
  bind_losses(bind);
  bind_convolution(module);
  bind_experts(bind, module);
  bind_random(bind, module);
  bind_scans(bind, module);
  bind_sorting(bind);
  bind_fft(module);
  bind_sparse(bind, module);
  bind_exchange(bind, module);
  bind_autograd(bind, module);
  bind_modes(module);
  bind_graph(module);
  bind_readback(module);
  bind_io(module);
  bind_distributed(module);
  bind_nn(module);
  bind_data(module);
  bind_text(module);
  bind_llm(module);
  bind_lora(module);
  bind_hybrid_models(module);
  bind_chat(module);
  bind_adapters(module);
  bind_finetune(module);
}
