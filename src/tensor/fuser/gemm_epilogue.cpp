// Runs the pointwise steps that follow a gemm in its kernel.
#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>

#include "libs/blas/tail.h"
#include "tensor/fuser/kernels.h"

namespace heddle::tensors {
namespace {

using kernel::Value;
using ArrayKind = Expression::Array::Kind;

// A GPU's thread spells the steps out for each of up to 128 sums, and the tensor cores wait
// meanwhile. Past these, a second kernel is quicker to compile and to run.
constexpr std::size_t kMostEpilogueSteps = 24;
constexpr std::size_t kMostEpilogueArrays = 8;
constexpr std::int64_t kMostForSeveralResults = 1 << 22;

/// What a library kernel calls one of the work's arrays, strides or scalars.
std::string_view argument_name(std::string_view kind, std::size_t index) {
  static std::mutex mutex;
  static auto& names = *new std::map<std::pair<std::string_view, std::size_t>, std::string>;
  const std::scoped_lock lock(mutex);
  std::string& name = names[{kind, index}];
  if (name.empty()) name = std::string(kind) + std::to_string(index);
  return name;
}

/// Each array has three axes: the batches, the rows of each, and the columns.
class ExpressionTail final : public blas::Tail {
 public:
  struct Key {
    Expression expression;
    int out;  ///< The array that the gemm stores.
    bool has_batches;
    auto operator<=>(const Key&) const = default;
  };

  static const ExpressionTail& of(const Key& key) {
    static std::mutex mutex;
    static auto& tails = *new std::map<Key, ExpressionTail>;
    const std::scoped_lock lock(mutex);
    return tails.try_emplace(key, key).first->second;
  }

  explicit ExpressionTail(Key key) : key_(std::move(key)) {}

  /// Whether no step branches or loops, so that a CPU can do a whole vector at once.
  bool takes_vectors(const Target& target) const {
    std::call_once(probed_, [&] {
      const auto body = [&](const kernel::Parameters& /*parameters*/) {
        const int lanes = target.vector_bytes / size_of(DType::f32);
        std::vector<Value> scalars;
        scalars.reserve(key_.expression.scalars.size());
        for (const DType dtype : key_.expression.scalars)
          scalars.push_back(kernel::constant({dtype, lanes}, 0));
        Values values(key_.expression, scalars);
        for (int i = 0; i < std::ssize(arrays()); ++i)
          values.set_array(i, {{kernel::constant({DType::f32, lanes}, 0)}, arrays()[i].dtype});
        values.compute_all();
      };
      try {
        kernel::AnyKernel("probe", {.block = 1}, body).ir(target, {});
        takes_vectors_ = true;
      } catch (const Error&) {
        takes_vectors_ = false;
      }
    });
    return takes_vectors_;
  }

  Finish prepare(const libs::Inputs& inputs, const Value& row, const Value& column, int lanes,
                 const kernel::Access& access) const override {
    const Value batch = key_.has_batches ? cast(row, DType::i32) / inputs.scalar("rows_a_batch")
                                         : kernel::constant(DType::i32, 0);
    const Value within = key_.has_batches ? row - batch * inputs.scalar("rows_a_batch") : row;
    std::vector<Value> scalars;
    for (std::size_t i = 0; i < key_.expression.scalars.size(); ++i) {
      const Value scalar = inputs.scalar(argument_name("scalar", i));
      scalars.push_back(is_serial() ? splat(scalar, lanes) : scalar);
    }
    std::map<int, Lanes> loaded;
    for (int i = 0; i < std::ssize(arrays()); ++i) {
      if (arrays()[i].kind == ArrayKind::position) {
        const auto stride = [&](int axis) {
          return inputs.scalar(argument_name("stride", 3 * i + axis));
        };
        const Value columns = lanes > 1 ? column + kernel::iota(DType::i32, lanes) : column;
        loaded.emplace(i,
                       as_lanes(batch * stride(0) + within * stride(1) + columns * stride(2), i));
      } else if (arrays()[i].kind == ArrayKind::memory && arrays()[i].loaded) {
        const libs::Array array = inputs.array(argument_name("array", i));
        loaded.emplace(i, as_lanes(array.load({batch, within, column}, lanes, access), i));
      }
    }
    return [=, this, &inputs](const Value& product) {
      Values values(key_.expression, scalars);
      for (int i = 0; i < std::ssize(arrays()); ++i) {
        if (arrays()[i].loaded)
          values.set_array(i, loaded.contains(i) ? loaded.at(i) : as_lanes(product, i));
      }
      values.compute_all();
      const auto result = [&](int i) {
        return values.step(arrays()[i].stored).pack(lanes, arrays()[i].dtype);
      };
      for (int i = 0; i < std::ssize(arrays()); ++i) {
        if (arrays()[i].is_stored() && i != key_.out)
          inputs.array(argument_name("array", i)).store({batch, within, column}, result(i), access);
      }
      return result(key_.out);
    };
  }

 private:
  const std::vector<Expression::Array>& arrays() const { return key_.expression.arrays; }

  Lanes as_lanes(const Value& vector, int array) const {
    const DType dtype = arrays()[array].dtype;
    return is_serial() ? Lanes({vector}, dtype) : Lanes::unpack(vector, dtype);
  }

  Key key_;
  mutable std::once_flag probed_;
  mutable bool takes_vectors_ = false;
};

/// The batches, the rows and the columns; nothing where the arrays need more axes than those.
std::optional<Axes> matrix_axes(const Work& work, AxisSet columns) {
  std::vector<int> order(work.space.size());
  std::iota(order.begin(), order.end(), 0);
  Axes axes = loops_over(work, order, ~columns);
  const Axes across = loops_over(work, order, columns);
  if (axes.size() > 2 || across.size() > 1) return std::nullopt;
  if (axes.size() == 1) axes.insert(axes.begin(), {1, Strides(work.arrays.size())});
  axes.push_back(across[0]);
  return axes;
}

View view_of(const Work& work, std::size_t array, std::span<const Axis> axes) {
  const AnyBuffer& buffer = work.arrays[array].buffer;
  Shape shape;
  Strides strides;
  for (const Axis& axis : axes) {
    shape.push_back(axis.size);
    strides.push_back(axis.strides[array]);
  }
  return {buffer.dtype() == DType::boolean ? buffer.reinterpret(DType::u8) : buffer, shape,
          strides};
}

/// False, with nothing launched, where a second kernel is better.
bool launch_with_tail(const Stream& stream, Views inputs, const blas::Options& options,
                      const Work& work, AxisSet columns) {
  const std::optional<Axes> axes = matrix_axes(work, columns);
  if (!axes || work.directions.size() > kMostEpilogueSteps ||
      work.arrays.size() > kMostEpilogueArrays ||
      inputs[0].size(0) > std::numeric_limits<std::int32_t>::max()) {
    return false;
  }
  const Axis& batches = (*axes)[0];
  const Axis& rows = (*axes)[1];
  int out = Expression::kNone;
  for (int i = 0; i < std::ssize(work.arrays); ++i) {
    if (!work.expression.arrays[i].is_stored()) continue;
    if (work.arrays[i].span != all_axes(work.space)) return false;
    if (batches.size == 1 || batches.strides[i] == rows.strides[i] * rows.size) out = i;
  }
  if (out == Expression::kNone) return false;
  const Target& target = stream.device().target();
  // Hopper's schedule sends one result through tile copies, and the others in small pieces.
  if (target.has(Feature::tensor_copy) &&
      batches.size * rows.size * (*axes)[2].size > kMostForSeveralResults &&
      std::ranges::count_if(work.expression.arrays, &Expression::Array::is_stored) > 1) {
    return false;
  }
  const ExpressionTail& tail = ExpressionTail::of({work.expression, out, batches.size > 1});
  if (target.has(Feature::serial_blocks) && !tail.takes_vectors(target)) return false;

  const auto bind = [&](libs::Arguments& arguments) {
    arguments.scalar("rows_a_batch", DType::i32, rows.size);
    for (std::size_t i = 0; i < work.scalars.size(); ++i)
      arguments.add(argument_name("scalar", i), work.scalars[i]);
    for (int i = 0; i < std::ssize(work.arrays); ++i) {
      const Expression::Array& array = work.expression.arrays[i];
      for (int axis = 0; axis < 3 && array.kind == ArrayKind::position; ++axis)
        arguments.size(argument_name("stride", 3 * i + axis), (*axes)[axis].strides[i]);
      if (array.kind != ArrayKind::memory || i == out) continue;
      const View view = view_of(work, i, *axes);
      const std::string_view name = argument_name("array", i);
      array.is_stored() ? arguments.out(name, view) : arguments.in(name, view);
    }
  };
  const std::array matrix{Axis{batches.size * rows.size, rows.strides}, (*axes)[2]};
  blas::gemm_with_tail(stream, view_of(work, out, matrix), inputs[0], inputs[1], inputs[2], options,
                       {&tail, bind});
  return true;
}

/// Has the work load the product from row-major memory: its own if it is stored, and else scratch.
AnyBuffer give_product_memory(const Stream& stream, Work& work, int product) {
  const DType dtype = work.expression.arrays[product].dtype;
  Work::Array& array = work.arrays[product];
  array.strides = contiguous_strides(work.space);
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    int& stored = work.expression.arrays[i].stored;
    if (stored == Expression::kNone || work.arrays[i].strides != array.strides) continue;
    const Expression::Step& step = work.expression.steps[stored];
    const Expression::Use own{Expression::Use::Source::array, product, dtype, dtype};
    if (step.operands.size() != 1 || step.operands[0] != own) continue;
    array.buffer = work.arrays[i].buffer;
    stored = Expression::kNone;
  }
  if (!array.buffer.defined()) array.buffer = stream.allocate(dtype, element_count(work.space));
  work.expression.arrays[product].kind = ArrayKind::memory;
  return array.buffer;
}

}  // namespace

void launch_gemm(const Stream& stream, Views inputs, const blas::Options& options, Work work) {
  const int product =
      std::ranges::find(work.expression.arrays, ArrayKind::product, &Expression::Array::kind) -
      work.expression.arrays.begin();
  if (product < std::ssize(work.arrays)) {
    const Shape shape{inputs[0].size(0), inputs[1].size(1)};
    AxisSet columns = 0;
    for (std::size_t axis = work.space.size(); count_along(work.space, columns) < shape[1];)
      columns |= axis_bit(--axis);
    if (launch_with_tail(stream, inputs, options, work, columns)) return;
    const View out(give_product_memory(stream, work, product), shape);
    blas::gemm(stream, out, inputs[0], inputs[1], {.bias = inputs[2]}, options);
  }
  launch_passes(stream, std::move(work));
}

}  // namespace heddle::tensors
