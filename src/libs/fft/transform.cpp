// Checks a transform, and takes its axes one at a time. An inverse is the conjugate of the forward
// transform of the conjugate.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "libs/checks.h"
#include "libs/fft/plan.h"
#include "libs/tuner.h"
#include "libs/views.h"

namespace heddle::fft {
namespace {

constexpr int kFftRevision = 1;
constexpr auto kFftTilings =
    std::to_array<Tiling>({{16, 2}, {16, 1}, {16, 4}, {8, 2}, {8, 1}, {8, 4}, {4, 2}});

View with_parts(const View& view) {
  return is_complex(view.dtype()) ? libs::seen_as(view, real_dtype(view.dtype()))
                                  : libs::with_axis(view, view.rank());
}

/// Of `lines`, only the flags and the scale count.
void transform_axis(const Stream& stream, View out, View x, int axis, std::int64_t length,
                    Lines lines) {
  static const libs::Tuner<Tiling> tuner("fft", kFftTilings, kFftRevision);
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::erase(order, axis);
  std::ranges::stable_sort(order, std::greater(), [&](int other) { return x.stride(other); });
  order.push_back(axis);
  out = libs::permuted(out, order);
  x = libs::permuted(x, order);
  libs::merge_axes({&out, &x}, 1);

  const DType real = real_dtype(x.dtype());
  const Tiling usual{
      std::min(Tiling().largest_radix, Capacity(stream.device().target(), real).thread_points)};
  const autotune::Call call{{{with_parts(out), autotune::Use::write}, {with_parts(x)}}, {length}};
  tuner.run(
      stream, call, usual,
      [&](const Tiling& tiling) { return tiling.largest_radix <= usual.largest_radix; },
      [&](const Tiling& tiling, const std::vector<autotune::Operand>& operands) {
        lines.out = operands[0].view;
        lines.x = operands[1].view;
        run_plan(stream, *find_plan(stream, real, length, tiling.largest_radix), lines, tiling);
      });
}

/// With its axes counted from the front, and its lengths.
Transform checked(std::string_view name, const Stream& stream, const View& out, const View& x,
                  Transform transform) {
  const libs::Checks check(name, stream);
  check.array("x", x, x.shape(), {DType::f32, DType::f64, DType::complex64, DType::complex128});
  const DType real = real_dtype(x.dtype());
  const DType complex = real == DType::f32 ? DType::complex64 : DType::complex128;
  const bool to_real = is_complex(x.dtype()) && out.dtype() == real;
  check.array("the output", out, Shape(x.rank(), libs::kAny), {to_real ? real : complex});
  auto& [axes, lengths, norm] = transform;
  HEDDLE_REQUIRE(!axes.empty() && (lengths.empty() || lengths.size() == axes.size()),
                 "{}: there are {} axes and {} lengths", name, axes.size(), lengths.size());
  HEDDLE_REQUIRE(norm <= Norm::forward, "{}: there is no norm number {}", name,
                 static_cast<int>(norm));
  Shape shape = x.shape();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i] = check.axis(x, axes[i]);
    HEDDLE_REQUIRE(std::count(axes.begin(), axes.begin() + static_cast<int>(i), axes[i]) == 0,
                   "{}: axis {} is named twice", name, axes[i]);
    if (lengths.size() == i) lengths.push_back((to_real ? out : x).size(axes[i]));
    HEDDLE_REQUIRE(lengths[i] >= 1 && lengths[i] <= kLongestTransform,
                   "{}: a length is {}, and must be from 1 to 2^28", name, lengths[i]);
    shape[axes[i]] = lengths[i];
  }
  if (!is_complex(x.dtype()) && out.size(axes.back()) != lengths.back())
    shape[axes.back()] = lengths.back() / 2 + 1;
  check.array("the output", out, shape, {out.dtype()});
  check.writable("the output", out, {}, x);
  return transform;
}

void run(std::string_view name, const Stream& stream, const View& out, View x,
         const Transform& given, bool inverts) {
  auto [axes, lengths, norm] = checked(name, stream, out, x, given);
  if (libs::is_empty(out)) return;
  const bool to_real = !is_complex(out.dtype());
  double points = 1;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t used = to_real && i + 1 == axes.size() ? lengths[i] / 2 + 1 : lengths[i];
    x = x.narrow(axes[i], 0, std::min(x.size(axes[i]), used));
    points *= static_cast<double>(lengths[i]);
  }
  // The axis that is halved comes first from real numbers, and last to them.
  if (!to_real) {
    std::ranges::reverse(axes);
    std::ranges::reverse(lengths);
  }
  const double scale = norm == Norm::ortho                   ? 1 / std::sqrt(points)
                       : inverts == (norm == Norm::backward) ? 1 / points
                                                             : 1;
  const DType complex = to_real ? x.dtype() : out.dtype();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const bool is_last = i + 1 == axes.size();
    const Shape shape = libs::resized(x.shape(), axes[i], out.size(axes[i]));
    const View next =
        is_last || (!to_real && shape == out.shape()) ? out : libs::scratch(stream, complex, shape);
    if (!libs::is_empty(next)) {
      transform_axis(stream, next, x, axes[i], lengths[i],
                     {.hermitian = to_real && is_last,
                      .conjugates_input = inverts,
                      .conjugates_output = inverts,
                      .scale = is_last ? scale : 1});
    }
    x = next;
  }
}

}  // namespace

void forward(const Stream& stream, const View& out, const View& x, const Transform& transform) {
  run("fft", stream, out, x, transform, false);
}

void inverse(const Stream& stream, const View& out, const View& x, const Transform& transform) {
  run("ifft", stream, out, x, transform, true);
}

}  // namespace heddle::fft
