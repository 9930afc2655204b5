#include "runtime/tuning/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "ir/evaluate.h"

namespace heddle::autotune {
namespace {

/// Two steps of a narrow type; for the wide ones, what another order of summing can change.
double usual_tolerance(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return 1e-10;
    case DType::f16:
      return 0x1p-9;
    case DType::bf16:
      return 0x1p-6;
    case DType::f8_e4m3:
      return 0x1p-2;
    case DType::f8_e5m2:
      return 0x1p-1;
    default:
      return 1e-4;
  }
}

/// One output of the reference.
class ExpectedOutput {
 public:
  ExpectedOutput(const Image& image, const Placement& output, const Policy& policy)
      : image_(image),
        dtype_(output.view.dtype()),
        bytes_(size_of(dtype_)),
        absolute_(policy.absolute_tolerance),
        relative_(policy.relative_tolerance.value_or(usual_tolerance(dtype_))),
        typical_(is_floating(dtype_) ? median_size(output) : 0) {}

  std::uint64_t bits(const Image& image, std::int64_t at) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, image.data() + at, bytes_);
    return bits;
  }

  bool is_finite(std::int64_t at) const {
    return !is_floating(dtype_) || std::isfinite(real(image_, at));
  }

  bool accepts(const Image& other, std::int64_t at) const {
    if (bits(other, at) == bits(image_, at)) return true;
    if (!is_floating(dtype_)) return false;
    const double expected = real(image_, at);
    const double actual = real(other, at);
    if (!std::isfinite(expected) || !std::isfinite(actual))
      return std::isnan(expected) && std::isnan(actual);
    return std::abs(actual - expected) <=
           absolute_ + relative_ * std::max(std::abs(expected), typical_);
  }

 private:
  double real(const Image& image, std::int64_t at) const {
    return ir::as_real(dtype_, bits(image, at));
  }

  /// A sum that cancels keeps the error of its terms, so a small element is judged by its peers.
  /// A mean would let one huge element excuse all the rest.
  double median_size(const Placement& output) const {
    constexpr std::int64_t kSamples = 4096;
    // An odd step does not keep to the same few columns of a matrix with an even width.
    const std::int64_t step = element_count(output.view.shape()) / kSamples | 1;
    std::vector<double> sizes;
    output.for_each([&, count = std::int64_t{0}](std::int64_t at) mutable {
      const double size = count++ % step == 0 ? std::abs(real(image_, at)) : 0;
      if (std::isfinite(size) && size > 0) sizes.push_back(size);
      return true;
    });
    if (sizes.empty()) return 0;
    const auto middle = sizes.begin() + (std::ssize(sizes) - 1) / 2;
    std::ranges::nth_element(sizes, middle);
    return *middle;
  }

  const Image& image_;
  DType dtype_;
  int bytes_;
  double absolute_;
  double relative_;
  double typical_;
};

}  // namespace

void Placement::for_each(const std::function<bool(std::int64_t)>& visit) const {
  const Shape& shape = view.shape();
  const Strides& strides = view.strides();
  const std::int64_t bytes = size_of(view.dtype());
  Shape position(shape.size());
  std::int64_t index = 0;
  for (std::int64_t left = element_count(shape); left > 0 && visit(start + index * bytes); --left) {
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) {
        index += strides[axis];
        break;
      }
      position[axis] = 0;
      index -= strides[axis] * (shape[axis] - 1);
    }
  }
}

std::optional<std::string> find_difference(Image actual, const Image& expected,
                                           const std::vector<Placement>& outputs,
                                           const Policy& policy) {
  const auto same = [&] { return std::memcmp(actual.data(), expected.data(), actual.size()) == 0; };
  if (same()) return std::nullopt;
  std::optional<std::string> difference;
  for (const Placement& output : outputs) {
    const ExpectedOutput reference(expected, output, policy);
    const DType dtype = output.view.dtype();
    const int bytes = size_of(dtype);
    output.for_each([&, element = std::int64_t{0}](std::int64_t at) mutable {
      if (!reference.accepts(actual, at)) {
        difference =
            fmt::format("element {} of operand {} is {}, and the reference's is {}", element,
                        output.operand, ir::number_text(dtype, reference.bits(actual, at)),
                        ir::number_text(dtype, reference.bits(expected, at)));
        return false;
      }
      // Only what lies outside the outputs can differ in the end.
      std::memcpy(actual.data() + at, expected.data() + at, bytes);
      ++element;
      return true;
    });
    if (difference) return difference;
  }
  if (same()) return std::nullopt;
  return fmt::format("it wrote outside the elements of operand {}", outputs.front().operand);
}

bool shows_work(const Image& before, const Image& after, const std::vector<Placement>& outputs,
                const Policy& policy) {
  return std::ranges::any_of(outputs, [&](const Placement& output) {
    const ExpectedOutput reference(after, output, policy);
    bool found = false;
    output.for_each([&](std::int64_t at) {
      found = reference.is_finite(at) && !reference.accepts(before, at);
      return !found;
    });
    return found;
  });
}

}  // namespace heddle::autotune
