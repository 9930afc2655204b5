// Each transform is linear, and its derivative is one in the other direction with the other norm.
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/promotion.h"

namespace heddle::fft {

using namespace tensors;

namespace {

enum class Kind : std::uint8_t { whole, to_half, from_half };

/// Cut, or filled with zeros.
Tensor fitted(const Tensor& x, const Shape& shape) {
  Shape widths;
  for (int axis = x.dim() - 1; axis >= 0; --axis)
    widths.insert(widths.end(), {0, shape[axis] - x.size(axis)});
  return x.shape() == shape ? x : pad(x, widths);
}

Tensor transformed(const char* name, Kind kind, bool inverts, const Tensor& x,
                   const Transform& transform);

Tensor transform_gradient(const char* name, Kind kind, bool inverts, const Tensor& grad,
                          Transform transform) {
  if (transform.norm != Norm::ortho)
    transform.norm = transform.norm == Norm::forward ? Norm::backward : Norm::forward;
  if (kind != Kind::from_half) return transformed(name, Kind::whole, !inverts, grad, transform);
  // Most places of the half stand for their mirror images too.
  const Tensor half = transformed(name, Kind::to_half, !inverts, grad, transform);
  const int axis = transform.axes.back();
  const Tensor places = arange(half.size(axis), {.device = grad.device()})
                            .view(joined({-1}, Shape(half.dim() - axis - 1, 1)));
  return where((places == 0) | (2 * places == transform.lengths.back()), half, 2 * half);
}

/// Its axes are counted from the front, and it has its lengths.
Tensor transformed(const char* name, Kind kind, bool inverts, const Tensor& x,
                   const Transform& transform) {
  Primitive call(name, {x});
  Shape shape = x.shape();
  for (std::size_t i = 0; i < transform.axes.size(); ++i)
    shape[transform.axes[i]] = transform.lengths[i];
  if (kind == Kind::to_half) shape[transform.axes.back()] = transform.lengths.back() / 2 + 1;
  const Tensor out = result_beside(
      x, kind == Kind::from_half ? real_dtype(x.dtype()) : complex_dtype(x.dtype()), shape);
  run_library(name, {out}, {x}, [=](const Stream& stream, Views writes, Views reads) {
    (inverts ? inverse : forward)(stream, writes[0], reads[0], transform);
  });
  return call.result(out, [=](const Backward& back) -> Gradients {
    const Tensor slopes = transform_gradient(name, kind, inverts, back.grad(), transform);
    return {fitted(is_complex(back.input(0).dtype) ? slopes : real(slopes), back.input(0).shape)};
  });
}

Tensor checked_transform(const char* name, Kind kind, bool inverts, const Tensor& input,
                         Transform transform) {
  Tensor x = is_continuous(input.dtype()) ? autocast("fft", input) : input.to(DType::f32);
  if (size_of(x.dtype()) < 4)
    fail<UnsupportedError>("{}: it takes f32 and f64, not {}; convert with `to`", name, x.dtype());
  HEDDLE_REQUIRE(kind != Kind::to_half || !is_complex(x.dtype()),
                 "{}: it takes real numbers, not {}", name, x.dtype());
  if (kind == Kind::from_half) x = x.to(complex_dtype(x.dtype()));
  auto& [axes, lengths, norm] = transform;
  if (lengths.empty()) lengths.assign(axes.size(), -1);
  HEDDLE_REQUIRE(!axes.empty() && lengths.size() == axes.size(),
                 "{}: there are {} axes and {} lengths", name, axes.size(), lengths.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i] = existing_axis(name, x, axes[i]);
    const bool is_halved = kind == Kind::from_half && i + 1 == axes.size();
    if (lengths[i] == -1) lengths[i] = is_halved ? 2 * (x.size(axes[i]) - 1) : x.size(axes[i]);
    HEDDLE_REQUIRE(lengths[i] >= 1 && lengths[i] <= kLongestTransform,
                   "{}: a length is {}, and must be from 1 to 2^28", name, lengths[i]);
  }
  return transformed(name, kind, inverts, x, transform);
}

Tensor frequencies(const char* name, std::int64_t length, std::int64_t count, double spacing,
                   const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  HEDDLE_REQUIRE(length >= 0 && is_continuous(dtype),
                 "{}: it needs a length of 0 or more and a floating dtype, not {} and {}", name,
                 length, dtype);
  const Tensor places = arange(count, {.device = options.device});
  const Tensor turns = std::string_view(name) == "fftfreq"
                           ? where(2 * places < length, places, places - length)
                           : places;
  return (turns.to(computed_dtype(dtype)) * (1 / (static_cast<double>(length) * spacing)))
      .to(dtype)
      .requires_grad_(options.requires_grad);
}

Tensor rolled_by_halves(const Tensor& x, Dims dims, int sign) {
  for (int axis = 0, all = dims.empty() ? x.dim() : 0; axis < all; ++axis) dims.push_back(axis);
  Shape shifts;
  for (const int dim : dims) shifts.push_back(sign * (x.size(dim) / 2));
  return dims.empty() ? x.clone() : roll(x, shifts, dims);
}

}  // namespace

Tensor fft(const Tensor& x, const Transform& transform) {
  return checked_transform("fft", Kind::whole, false, x, transform);
}
Tensor ifft(const Tensor& x, const Transform& transform) {
  return checked_transform("ifft", Kind::whole, true, x, transform);
}
Tensor rfft(const Tensor& x, const Transform& transform) {
  return checked_transform("rfft", Kind::to_half, false, x, transform);
}
Tensor ihfft(const Tensor& x, const Transform& transform) {
  return checked_transform("ihfft", Kind::to_half, true, x, transform);
}
Tensor irfft(const Tensor& x, const Transform& transform) {
  return checked_transform("irfft", Kind::from_half, true, x, transform);
}
Tensor hfft(const Tensor& x, const Transform& transform) {
  return checked_transform("hfft", Kind::from_half, false, x, transform);
}

Tensor fftfreq(std::int64_t length, double spacing, const TensorOptions& options) {
  return frequencies("fftfreq", length, length, spacing, options);
}
Tensor rfftfreq(std::int64_t length, double spacing, const TensorOptions& options) {
  return frequencies("rfftfreq", length, length / 2 + 1, spacing, options);
}

Tensor fftshift(const Tensor& x, const Dims& dims) { return rolled_by_halves(x, dims, 1); }
Tensor ifftshift(const Tensor& x, const Dims& dims) { return rolled_by_halves(x, dims, -1); }

}  // namespace heddle::fft
