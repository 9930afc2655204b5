#include "tensor/printing.h"

#include <algorithm>
#include <cmath>
#include <ostream>

#include <heddle/tensor/complex.h>
#include <heddle/tensor/rearrange.h>

#include "base/fail.h"
#include "tensor/checks.h"

namespace heddle {
namespace {

constexpr std::int64_t kMostElements = 1000;
// The positions shown at each end of a long axis.
constexpr std::int64_t kEdge = 3;
constexpr std::string_view kOpening = "tensor(";
constexpr std::size_t kLineWidth = 80;

/// One notation for all: whole numbers, four decimals, or an exponent where the range is wide.
std::vector<std::string> format_reals(const std::vector<double>& values) {
  double smallest = INFINITY;
  double largest = 0;
  bool whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    smallest = std::min(smallest, std::abs(value));
    largest = std::max(largest, std::abs(value));
    whole = whole && value == std::floor(value);
  }
  const bool exponent = largest > 1e8 || (!whole && (smallest < 1e-4 || largest > 1e3 * smallest));
  std::vector<std::string> texts;
  texts.reserve(values.size());
  for (const double value : values) {
    texts.push_back(std::isnan(value)   ? "nan"
                    : std::isinf(value) ? fmt::format("{}", value)
                    : exponent          ? fmt::format("{:.4e}", value)
                    : whole             ? fmt::format("{:.0f}.", value)
                                        : fmt::format("{:.4f}", value));
  }
  return texts;
}

template <class T>
std::vector<std::string> format_integers(const Tensor& tensor) {
  std::vector<std::string> texts;
  for (const T value : tensor.to_vector<T>()) texts.push_back(fmt::format("{}", value));
  return texts;
}

std::vector<std::string> format_complex(const Tensor& tensor) {
  std::vector<std::string> texts = format_reals(real(tensor).to_vector<double>());
  const std::vector<std::string> imaginary = format_reals(imag(tensor).to_vector<double>());
  for (std::size_t i = 0; i < texts.size(); ++i)
    texts[i] += fmt::format("{}{}j", imaginary[i].starts_with('-') ? "" : "+", imaginary[i]);
  return texts;
}

std::vector<std::string> format_elements(const Tensor& tensor, const tensors::Spelling& spelling) {
  if (is_complex(tensor.dtype())) return format_complex(tensor);
  if (is_floating(tensor.dtype())) return format_reals(tensor.to_vector<double>());
  if (tensor.dtype() == DType::boolean) {
    std::vector<std::string> texts;
    for (const bool value : tensor.to_vector<bool>())
      texts.emplace_back(value ? spelling.yes : spelling.no);
    return texts;
  }
  if (tensor.dtype() == DType::u64) return format_integers<std::uint64_t>(tensor);
  return format_integers<std::int64_t>(tensor);
}

class Printer {
 public:
  Printer(const Tensor& tensor, const tensors::Spelling& spelling) : full_(tensor.shape()) {
    // Only what is shown leaves the device.
    Tensor shown = tensor;
    for (int axis = 0; tensor.numel() > kMostElements && axis < tensor.dim(); ++axis) {
      if (full_[axis] > 2 * kEdge)
        shown = cat({shown.narrow(axis, 0, kEdge), shown.narrow(axis, -kEdge, kEdge)}, axis);
    }
    shown_ = shown.shape();
    elements_ = format_elements(shown, spelling);
    for (const std::string& element : elements_) width_ = std::max(width_, element.size());
  }

  /// Appends the next array whose first axis is `axis`.
  void print(std::string& text, std::size_t axis) {
    if (axis == shown_.size()) {
      text += fmt::format("{:>{}}", elements_[next_++], width_);
      return;
    }
    text += '[';
    for (std::int64_t i = 0; i < shown_[axis]; ++i) {
      if (i > 0) separate(text, axis);
      if (i == kEdge && shown_[axis] != full_[axis]) {
        text += "...";
        separate(text, axis);
      }
      print(text, axis + 1);
    }
    text += ']';
  }

 private:
  void separate(std::string& text, std::size_t axis) const {
    const std::size_t inner_axes = shown_.size() - 1 - axis;
    const std::size_t column = text.size() - (text.rfind('\n') + 1);
    text += ',';
    if (inner_axes == 0 && column + width_ + 3 <= kLineWidth) {
      text += ' ';
      return;
    }
    text.append(std::max<std::size_t>(inner_axes, 1), '\n');
    text.append(kOpening.size() + axis + 1, ' ');
  }

  Shape full_;
  Shape shown_;
  std::vector<std::string> elements_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const DType dtype = tensor.dtype();
  return tensors::describe(tensor, {std::string(dtype == DType::f32 ? "" : to_string(dtype))});
}

std::string tensors::describe(const Tensor& tensor, const Spelling& spelling) {
  std::string text(kOpening);
  if (tensor.numel() == 0) {
    text += "[]";
  } else {
    Printer(tensor.detach(), spelling).print(text, 0);
  }
  if (tensor.numel() == 0 || tensor.numel() > kMostElements)
    text += ", shape=" + to_string(tensor.shape());
  if (!spelling.dtype.empty()) text += ", dtype=" + spelling.dtype;
  if (!tensors::is_host(tensor.device())) text += ", device=" + tensor.device().name();
  if (!tensor.is_leaf()) return fmt::format("{}, grad_fn={})", text, tensor.grad_fn());
  if (tensor.requires_grad()) text += fmt::format(", requires_grad={}", spelling.yes);
  return text + ')';
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace heddle
