// Fourier transforms.
#include <numeric>

#include "factories.h"

namespace heddle::python {
namespace {

using NormName = const std::optional<std::string>&;

fft::Norm parse_norm(NormName name) {
  return parse_choice<fft::Norm>("norm", name.value_or("backward"),
                                 {"backward", "ortho", "forward"});
}

/// `name`, `name2` and `namen`.
void bind_transform(nb::module_& module, const std::string& name,
                    Tensor (*transform)(Self, const fft::Transform&)) {
  const auto norm = "norm"_a = nb::none();
  module.def(
      name.c_str(),
      [=](Self x, std::optional<std::int64_t> length, int dim, NormName how) {
        return transform(x, {{dim}, length ? Shape{*length} : Shape(), parse_norm(how)});
      },
      "input"_a, "n"_a = nb::none(), "dim"_a = -1, norm, ReleaseGil());
  const auto several = [=](Self x, const std::optional<Shape>& lengths, const Axes& axes,
                           NormName how) {
    Dims dims = axes.dims;
    if (axes.is_none) {
      dims.resize(lengths ? lengths->size() : x.dim());
      std::iota(dims.begin(), dims.end(), -static_cast<int>(dims.size()));
    }
    return transform(x, {dims, lengths.value_or(Shape()), parse_norm(how)});
  };
  module.def((name + "2").c_str(), several, "input"_a, "s"_a = nb::none(),
             "dim"_a.none() = nb::make_tuple(-2, -1), norm, ReleaseGil());
  module.def((name + "n").c_str(), several, "input"_a, "s"_a = nb::none(), "dim"_a = nb::none(),
             norm, ReleaseGil());
}

}  // namespace

void bind_fft(nb::module_& module) {
  nb::module_ own = module.def_submodule("fft");
  for (const auto& [name, transform] : {std::pair{"fft", &fft::fft},
                                        {"ifft", &fft::ifft},
                                        {"rfft", &fft::rfft},
                                        {"irfft", &fft::irfft},
                                        {"hfft", &fft::hfft},
                                        {"ihfft", &fft::ihfft}})
    bind_transform(own, name, transform);
  bind_factory<std::int64_t, double>(own, "fftfreq", fft::fftfreq, "n"_a, "d"_a = 1.0);
  bind_factory<std::int64_t, double>(own, "rfftfreq", fft::rfftfreq, "n"_a, "d"_a = 1.0);
  for (const auto& [name, shift] :
       {std::pair{"fftshift", &fft::fftshift}, {"ifftshift", &fft::ifftshift}})
    own.def(
        name, [shift = shift](Self x, const Axes& axes) { return shift(x, axes.dims); }, "input"_a,
        "dim"_a = nb::none(), ReleaseGil());
  own.def("cached_plans", fft::cached_plans, ReleaseGil());
  own.def("clear_plans", fft::clear_plans, ReleaseGil());
}

}  // namespace heddle::python
