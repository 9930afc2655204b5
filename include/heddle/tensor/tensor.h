#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <heddle/runtime.h>
#include <heddle/tensor/generator.h>
#include <heddle/tensor/scalar.h>

namespace heddle {

namespace tensors {
struct Access;
struct TensorState;
}  // namespace tensors

class Tensor;
class TensorOrScalar;

/// GELU by `erf`, or its approximation by `tanh`.
enum class Gelu : std::uint8_t { exact, tanh };

/// The order of a tensor's axes in memory. The two with channels put axis 1 last, of four axes and
/// of five.
enum class MemoryFormat : std::uint8_t { contiguous, channels_last, channels_last_3d };

/// Sees a tensor's gradient, and gives one to use instead, or an undefined tensor to leave it.
using GradientHook = std::function<Tensor(const Tensor& grad)>;

/// A hook stays when its handle is dropped.
class HookHandle {
 public:
  void remove() const { remove_(); }

 private:
  friend class Tensor;
  explicit HookHandle(std::function<void()> remove) : remove_(std::move(remove)) {}
  std::function<void()> remove_;
};

/// Axes of a tensor. A negative one counts from the end.
using Dims = SmallVector<int>;

/// A strided view of storage on a device. Copies are handles to the same tensor, so even a `const`
/// one can be written through. A bad axis or index throws `IndexError`, and any other bad argument
/// `ValueError`.
class Tensor {
 public:
  /// No tensor, which stands for an absent optional argument.
  Tensor() = default;

  bool defined() const { return state_ != nullptr; }
  Device device() const;
  DType dtype() const;
  const Shape& shape() const;
  const Strides& strides() const;
  int dim() const;
  std::int64_t size(int dim) const;
  std::int64_t stride(int dim) const;
  std::int64_t numel() const;
  std::int64_t storage_offset() const;
  bool is_contiguous() const;
  bool is_contiguous(MemoryFormat format) const;
  /// How many in-place writes the storage has had, through any of its views.
  std::int64_t version() const;
  bool shares_storage_with(const Tensor& other) const;
  /// Whether the two are handles to one tensor, and not only views of the same elements.
  bool is_same(const Tensor& other) const { return state_ == other.state_; }

  // Gradients; see autograd.h.

  bool requires_grad() const;
  /// For a leaf of a floating or complex dtype.
  const Tensor& requires_grad_(bool required = true) const;
  /// Whether no call on the tape made it.
  bool is_leaf() const;
  /// The name of that call; empty for a leaf.
  std::string_view grad_fn() const;
  /// What backward passes have added up: for a leaf, or after `retain_grad`. Undefined before any.
  Tensor grad() const;
  /// An undefined tensor clears it.
  void set_grad(const Tensor& grad) const;
  void retain_grad() const;
  HookHandle register_hook(GradientHook hook) const;
  /// The same elements, off the tape.
  Tensor detach() const;
  /// Makes this leaf, for every handle to it, a view of the elements of `data`. It keeps
  /// `requires_grad`, its hooks and its gradient. Earlier views and calls keep the old elements,
  /// and graphs that read those refuse to replay. With another dtype or device the gradient is
  /// converted, with another shape it is dropped, and in either case a backward pass through
  /// earlier calls throws. No other thread may be using it.
  void set_data(const Tensor& data) const;
  /// `autograd::backward` from this tensor alone.
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {},
                bool create_graph = false) const;

  // Views, which share this tensor's storage.

  /// One size may be -1. Throws where the strides do not allow the shape.
  Tensor view(const Shape& shape) const;
  /// The same bytes as another dtype, off the tape. Where the widths differ, so does the last size.
  Tensor view(DType dtype) const;
  /// A view where the strides allow one, else a copy.
  Tensor reshape(const Shape& shape) const;
  Tensor flatten(int start_dim = 0, int end_dim = -1) const;
  Tensor unflatten(int dim, const Shape& sizes) const;
  Tensor permute(const Dims& dims) const;
  Tensor movedim(const Dims& sources, const Dims& destinations) const;
  Tensor transpose(int dim0, int dim1) const;
  Tensor t() const;
  /// A size of -1 keeps that axis as it is.
  Tensor expand(const Shape& shape) const;
  Tensor squeeze(std::optional<int> dim = {}) const;
  Tensor unsqueeze(int dim) const;
  Tensor narrow(int dim, std::int64_t start, std::int64_t length) const;
  Tensor select(int dim, std::int64_t index) const;
  Tensor operator[](std::int64_t index) const { return select(0, index); }
  /// Python's `start:end:step`, for a positive step.
  Tensor slice(int dim, std::optional<std::int64_t> start, std::optional<std::int64_t> end = {},
               std::int64_t step = 1) const;
  /// Drops the two axes, and adds a last one along their diagonal, or `offset` above it.
  Tensor diagonal(std::int64_t offset = 0, int dim1 = 0, int dim2 = 1) const;
  std::vector<Tensor> unbind(int dim = 0) const;
  std::vector<Tensor> split(std::int64_t size, int dim = 0) const;
  std::vector<Tensor> split_with_sizes(const Shape& sizes, int dim = 0) const;
  std::vector<Tensor> chunk(std::int64_t chunks, int dim = 0) const;

  // Copies. All but `clone` give this tensor itself where nothing would change.

  Tensor clone() const;
  Tensor contiguous() const;
  Tensor contiguous(MemoryFormat format) const;
  Tensor to(DType dtype) const;
  /// A move between devices waits for this tensor's device.
  Tensor to(const Device& device) const;
  Tensor to(const Device& device, DType dtype) const;

  // In-place writes. The operand broadcasts to this shape, and is read as it was before the write.

  /// Converts from any dtype and device.
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(Scalar value) const;
  const Tensor& zero_() const;
  const Tensor& uniform_(double low = 0, double high = 1,
                         const MaybeGenerator& generator = {}) const;
  /// Whole numbers from `low` up to, but without, `high`.
  const Tensor& random_(std::int64_t low, std::int64_t high,
                        const MaybeGenerator& generator = {}) const;
  const Tensor& normal_(double mean = 0, double deviation = 1,
                        const MaybeGenerator& generator = {}) const;
  const Tensor& exponential_(double rate = 1, const MaybeGenerator& generator = {}) const;
  const Tensor& bernoulli_(const TensorOrScalar& probability,
                           const MaybeGenerator& generator = {}) const;

  // The in-place forms of the operators in pointwise.h.
#define HEDDLE_UNARY(name) const Tensor& name##_() const;
#define HEDDLE_BINARY(name) const Tensor& name##_(const TensorOrScalar& other) const;
#include <heddle/tensor/pointwise.def>
  const Tensor& square_() const;
  const Tensor& add_(const TensorOrScalar& other, Scalar alpha) const;
  const Tensor& sub_(const TensorOrScalar& other, Scalar alpha) const;
  const Tensor& addcmul_(const Tensor& a, const Tensor& b, Scalar value = 1) const;
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b, Scalar value = 1) const;
  const Tensor& lerp_(const Tensor& end, const TensorOrScalar& weight) const;
  const Tensor& masked_fill_(const Tensor& mask, const TensorOrScalar& value) const;
  const Tensor& clamp_(const std::optional<TensorOrScalar>& low,
                       const std::optional<TensorOrScalar>& high) const;
  const Tensor& nan_to_num_(double nan = 0, std::optional<double> posinf = {},
                            std::optional<double> neginf = {}) const;
  const Tensor& leaky_relu_(double negative_slope = 0.01) const;
  const Tensor& gelu_(Gelu form = Gelu::exact) const;
  const Tensor& softplus_(double beta = 1, double threshold = 20) const;
  const Tensor& operator+=(const TensorOrScalar& other) const { return add_(other); }
  const Tensor& operator-=(const TensorOrScalar& other) const { return sub_(other); }
  const Tensor& operator*=(const TensorOrScalar& other) const { return mul_(other); }
  const Tensor& operator/=(const TensorOrScalar& other) const { return div_(other); }
  const Tensor& operator%=(const TensorOrScalar& other) const { return remainder_(other); }
  const Tensor& operator&=(const TensorOrScalar& other) const { return bitwise_and_(other); }
  const Tensor& operator|=(const TensorOrScalar& other) const { return bitwise_or_(other); }
  const Tensor& operator^=(const TensorOrScalar& other) const { return bitwise_xor_(other); }

  /// Queues a copy of row-major host elements of this dtype, which may be changed once this
  /// returns. A contiguous tensor takes them with no kernel and no second copy.
  const Tensor& copy_from_host(const void* elements) const;

  // Reads on the host, which wait for the device.

  /// Writes `numel()` row-major elements of this dtype.
  void copy_to_host(void* elements) const;

  /// The elements in row-major order, converted to `T`.
  template <Number T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      const auto bytes = to(DType::boolean).template to_vector<std::uint8_t>();
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(numel());
      to(detail::number_dtype<T>()).copy_to_host(values.data());
      return values;
    }
  }

  /// The only element.
  Scalar item() const;
  template <Number T>
  T item() const {
    return item().to<T>();
  }

  /// This tensor's memory, for the libraries and your own kernels on the device's stream. The
  /// tape cannot follow those, so this throws where it would record a call: use an
  /// `autograd::Function`, or `detach`.
  View buffer_view() const;
  /// The first element's address, for another framework. From now on, calls on this storage are
  /// not queued; on a GPU they are still ordered only by the device's stream.
  void* data_ptr() const;

 private:
  friend struct tensors::Access;
  std::shared_ptr<tensors::TensorState> state_;
};

/// Tensors under names, which by custom are dotted: "layers.0.weight".
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// An argument of a pointwise operator: a tensor or a host number.
class TensorOrScalar {
 public:
  TensorOrScalar(Tensor tensor) : tensor_(std::move(tensor)) {}
  TensorOrScalar(Scalar scalar) : scalar_(scalar) {}
  template <Number T>
  TensorOrScalar(T value) : scalar_(value) {}

 private:
  friend struct tensors::Access;
  Tensor tensor_;
  std::optional<Scalar> scalar_;
};

/// Queues copies of tensors on one device to the host, each in row-major order, and waits for
/// nothing. They have the values of this moment.
Readback read_async(const std::vector<Tensor>& tensors);

/// The values, with the middle of a large tensor left out. Waits for the device.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace heddle
