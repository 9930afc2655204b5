// Checks a `gemm_batched` call and chooses its schedule.
#include "libs/blas/batch.h"

#include <heddle/blas.h>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"

namespace heddle::blas {

using namespace kernel;

std::int64_t Batch::count_tiles(int side) const {
  return element_count(out.shape()) / (m() * n()) * ceil_div(m(), side) * ceil_div(n(), side);
}

libs::Arguments Batch::arguments(int side) const {
  libs::Arguments arguments;
  arguments.out("out", out).in("a", a).in("b", b).size("m", m()).size("n", n()).size("k", k());
  for (int axis = 0; axis + 2 < out.rank(); ++axis) arguments.size("grid", out.size(axis));
  return arguments.size("grid", ceil_div(m(), side)).size("grid", ceil_div(n(), side));
}

namespace {

Value start_of(const libs::Array& array, std::span<const Value> batch) {
  Variable start = constant(DType::i64, 0);
  for (int axis = 0; axis < std::ssize(batch); ++axis) start += batch[axis] * array.stride(axis);
  return start;
}

}  // namespace

BatchMatrix::BatchMatrix(libs::Array array, std::span<const Value> batch)
    : array_(std::move(array)),
      row_axis_(static_cast<int>(batch.size())),
      start_(start_of(array_, batch)) {}

bool BatchMatrix::is_transposed() const {
  return array_.has_unit_stride(row_axis_) && !array_.has_unit_stride(row_axis_ + 1);
}

DType BatchMatrix::sum_dtype() const {
  const DType dtype = array_.dtype();
  return size_of(dtype) >= 4 ? dtype : is_floating(dtype) ? DType::f32 : DType::i32;
}

Value BatchMatrix::index(const Value& row, const Value& column, int lanes) const {
  const Value& step = array_.stride(row_axis_ + 1);
  const Value first = start_ + row * array_.stride(row_axis_) + column * step;
  if (lanes == 1 || array_.has_unit_stride(row_axis_ + 1)) return first;
  return first + iota(DType::i64, lanes) * step;
}

Value BatchMatrix::load(const Value& row, const Value& column, int lanes, const Value& when) const {
  return cast(array_.memory().load(index(row, column, lanes), lanes, {.when = when}), sum_dtype());
}

void BatchMatrix::store(const Value& row, const Value& column, const Value& sums,
                        const Value& when) const {
  array_.memory().store(index(row, column, sums.lanes()), cast(sums, array_.dtype()),
                        {.when = when});
}

BatchTile BatchTile::of_block(const libs::Inputs& inputs, int side) {
  const std::vector<Value> place = libs::coordinates_at(inputs.scalars("grid"), block_index());
  const std::span batch = std::span(place).first(place.size() - 2);
  const Value first_row = cast(place[batch.size()], DType::i64) * side;
  const Value first_column = cast(place.back(), DType::i64) * side;
  return {{inputs.array("out"), batch},
          {inputs.array("a"), batch},
          {inputs.array("b"), batch},
          first_row,
          first_column,
          inputs.scalar("k"),
          cast(min(inputs.scalar("m") - first_row, side), DType::i32),
          cast(min(inputs.scalar("n") - first_column, side), DType::i32)};
}

namespace {

Shape batch_shape(const View& view) { return {view.shape().begin(), view.shape().end() - 2}; }

void check_batch(const Stream& stream, const Batch& batch) {
  const auto& [out, a, b] = batch;
  const libs::Checks check("gemm_batched", stream);
  check.reals("a", a);
  check.reals("b", b);
  check.reals("the output", out);
  const DType dtype = out.dtype();
  HEDDLE_REQUIRE(a.dtype() == dtype && b.dtype() == dtype &&
                     (is_integer(dtype) || (is_floating(dtype) && size_of(dtype) > 1)),
                 "gemm_batched: a, b and the output hold {}, {} and {}, and must all hold one "
                 "integer dtype, f16, bf16, f32 or f64",
                 a.dtype(), b.dtype(), dtype);
  const bool fits = out.rank() >= 2 && a.rank() == out.rank() && b.rank() == out.rank() &&
                    batch_shape(a) == batch_shape(out) && batch_shape(b) == batch_shape(out) &&
                    a.size(-2) == batch.m() && b.size(-2) == batch.k() && b.size(-1) == batch.n();
  HEDDLE_REQUIRE(fits,
                 "gemm_batched: the shapes {}, {} and {} are not [..., M, K], [..., K, N] and "
                 "[..., M, N]",
                 to_string(a.shape()), to_string(b.shape()), to_string(out.shape()));
  check.writable("the output", out, {&a, &b});
}

/// The same matrices along as few batch axes as will do, so that fewer kernels are compiled.
Batch merged(const Batch& batch) {
  const std::array strides{batch.out.strides(), batch.a.strides(), batch.b.strides()};
  std::vector<libs::Loop> loops = libs::Nest::over(batch_shape(batch.out), strides).loops;
  if (loops.empty()) loops.push_back({1, {0, 0, 0}});
  const auto along_loops = [&](const View& view, std::size_t array) {
    Shape shape;
    Strides steps;
    for (const libs::Loop& loop : loops) {
      shape.push_back(loop.size);
      steps.push_back(loop.strides[array]);
    }
    shape.insert(shape.end(), view.shape().end() - 2, view.shape().end());
    steps.insert(steps.end(), view.strides().end() - 2, view.strides().end());
    return View(view.buffer(), shape, steps);
  };
  return {along_loops(batch.out, 0), along_loops(batch.a, 1), along_loops(batch.b, 2)};
}

/// Whether a product is worth a launch of `gemm` to itself. That takes tensor cores, or else tiles
/// enough to fill the device.
bool suits_gemm(const Target& target, const Batch& batch) {
  const DType dtype = batch.out.dtype();
  if (!is_floating(dtype) || dtype == DType::f64) return false;
  if (element_count(batch_shape(batch.out)) == 1) return true;
  double least_products = 0x1p30;
  if (target.has(Feature::warpgroup_matrix) && dtype != DType::f32) least_products = 0x1p26;
  if (target.has(Feature::serial_blocks)) least_products = 0x1p25;
  return static_cast<double>(batch.m() * batch.n()) * batch.k() >= least_products;
}

void gemm_each(const Stream& stream, const View& out, const View& a, const View& b) {
  if (out.rank() == 2) return gemm(stream, out, a, b);
  for (std::int64_t i = 0; i < out.size(0); ++i)
    gemm_each(stream, out.select(0, i), a.select(0, i), b.select(0, i));
}

}  // namespace

void gemm_batched(const Stream& stream, const View& out, const View& a, const View& b) {
  const Batch batch{out, a, b};
  check_batch(stream, batch);
  if (out.buffer().size() == 0) return;
  const Target& target = stream.device().target();
  if (batch.k() > 0 && suits_gemm(target, batch)) return gemm_each(stream, out, a, b);
  (target.has(Feature::serial_blocks) ? batched_cpu : batched_gpu)(stream, merged(batch));
}

}  // namespace heddle::blas
