#include "tensor/operators/quantized.h"

#include <heddle/tensor.h>

#include "base/fail.h"
#include "libs/blas/decoder.h"
#include "libs/blas/expert_rows.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/gemm_record.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;
using blas::Format;

namespace {

Tensor transposed_in_memory(const Tensor& matrix) { return matrix.t().contiguous().t(); }

/// The eight nibbles of each i32 as u8, in the order of the columns that AWQ keeps there.
Tensor awq_columns(const Tensor& words) {
  const Tensor shifts = tensor({0, 16, 4, 20, 8, 24, 12, 28}, {DType::i32, words.device()});
  return ((words.unsqueeze(-1) >> shifts) & 15).to(DType::u8).flatten(1);
}

void require_frozen(const char* operation, const QuantizedWeight& weight) {
  HEDDLE_REQUIRE(!weight.scales().defined() || !weight.scales().requires_grad(),
                 "{}: the scales take no gradient; detach them", operation);
}

template <class Change>
QuantizedWeight map_parts(const QuantizedWeight& weight, const Change& change) {
  const auto changed = [&](const Tensor& part) { return part.defined() ? change(part) : part; };
  return {weight.format(), changed(weight.codes()), changed(weight.scales()),
          changed(weight.zeros())};
}

/// The smallest scale of the dtype that leaves no weight out of range.
Tensor rounded_up(const Tensor& scale, DType dtype) {
  if (dtype == DType::f32) return scale;
  const Tensor nearest = scale.to(dtype);
  const Tensor bits = nearest.view(DType::i16);
  return where(nearest.to(DType::f32) < scale, bits + 1, bits).view(dtype);
}

/// `x / scale`, and 0 in a group that has no usable scale.
Tensor in_steps(const Tensor& x, const Tensor& scale) {
  return nan_to_num(x / scale.to(DType::f32), 0, 0, 0);
}

/// `grouped_mm` by each expert's rows of the weights, transposed.
Tensor expert_product(const Tensor& rows, const QuantizedWeight& weight, const Tensor& offsets) {
  const char* name = "swiglu_experts";
  const Shape shape{rows.size(0), linear_shape(name, rows, weight)[1] / offsets.size(0)};
  Primitive call(name, {rows});
  for (const Tensor& part : {weight.codes(), weight.scales(), weight.zeros(), offsets})
    call.save(call.wants(0) ? part : Tensor());
  const Tensor out = make_result(queue_of(rows), rows.dtype(), shape);
  const Format format = weight.format();
  run_library(
      name, {out}, {rows, weight.codes(), weight.scales(), weight.zeros(), offsets},
      [format, options = product_options()](const Stream& stream, Views writes, Views reads) {
        blas::gemm_experts(stream, writes[0], reads[0], {format, reads[1], reads[2], reads[3]},
                           reads[4], options);
      });
  return call.result(out, [format](const Backward& back) -> Gradients {
    const QuantizedWeight saved(format, back.saved(0), back.saved(1), back.saved(2));
    const Tensor all =
        saved.dequantize(back.grad().dtype()).unflatten(0, {back.saved(3).size(0), -1});
    return {grouped_mm(back.grad(), all, back.saved(3))};
  });
}

}  // namespace

Tensor tensors::swiglu_experts(const Tensor& input, const ExpertChoices& choices,
                               const QuantizedWeight& gate_up, const QuantizedWeight& down) {
  const char* name = "swiglu_experts";
  const Tensor x = autocast(name, input);
  const Composition call(name, {x, choices.weights});
  const ExpertDispatch plan(choices.experts, down.shape()[0] / gate_up.shape()[1]);
  const std::vector<Tensor> both =
      expert_product(plan.dispatch(x), gate_up, plan.offsets()).chunk(2, 1);
  const Tensor rows = expert_product(silu(both[0]) * both[1], down, plan.offsets());
  return call.result(plan.combine(rows, choices.weights));
}

QuantizedWeight::QuantizedWeight(Format format, Tensor codes, Tensor scales, Tensor zeros)
    : format_(format),
      codes_(std::move(codes)),
      scales_(std::move(scales)),
      zeros_(std::move(zeros)) {
  const char* name = "QuantizedWeight";
  require_frozen(name, *this);
  const auto view_of = [&](const Tensor& part) {
    if (!part.defined()) return View();
    require_same_device(name, codes_, part);
    return queue_of(part).memory(region_of(part));
  };
  blas::check_weights(name, codes_.device().stream(),
                      {format, view_of(codes_), view_of(scales_), view_of(zeros_)});
}

QuantizedWeight QuantizedWeight::from_codes(Format format, const Tensor& codes,
                                            const Tensor& scales, const Tensor& zeros) {
  const char* name = "QuantizedWeight";
  HEDDLE_REQUIRE(codes.dim() == 2, "{}: the codes have the shape {}, and must be a matrix", name,
                 to_string(codes.shape()));
  const auto fits_nibbles = [](const Tensor& x) {
    return !x.defined() || x.dtype() != DType::u8 || !any(x > 15).item<bool>();
  };
  HEDDLE_REQUIRE(fits_nibbles(codes) && fits_nibbles(zeros),
                 "{}: a code or a zero is past 15; give one for each element, unpacked", name);
  const Shape shape{codes.size(0), codes.size(1) / blas::encoding_of(format).planes()};
  const Tensor packed = make_result(queue_of(codes), DType::u16, shape);
  run_library(name, {packed}, {codes}, [format](const Stream& stream, Views writes, Views reads) {
    blas::pack_codes(stream, writes[0], reads[0], format);
  });
  return {format, packed, scales, zeros};
}

QuantizedWeight QuantizedWeight::from_awq(const Tensor& qweight, const Tensor& qzeros,
                                          const Tensor& scales) {
  HEDDLE_REQUIRE(qweight.dtype() == DType::i32 && qzeros.dtype() == DType::i32,
                 "from_awq: qweight and qzeros hold {} and {}, and must hold i32", qweight.dtype(),
                 qzeros.dtype());
  HEDDLE_REQUIRE(qweight.dim() == 2 && scales.dim() == 2 && scales.size(1) == 8 * qweight.size(1) &&
                     (qzeros.shape() == Shape{scales.size(0), qweight.size(1)}),
                 "from_awq: the shapes {}, {} and {} are not [K, N / 8], [groups, N / 8] and "
                 "[groups, N]",
                 to_string(qweight.shape()), to_string(qzeros.shape()), to_string(scales.shape()));
  return from_codes(Format::int4, awq_columns(qweight).t(), scales.t(), awq_columns(qzeros).t());
}

QuantizedWeight QuantizedWeight::from_blocks(Format format, const Tensor& blocks) {
  HEDDLE_REQUIRE(blocks.dim() == 2,
                 "from_blocks: the blocks have the shape {}, and must be a matrix",
                 to_string(blocks.shape()));
  const std::int64_t k = blas::block_row_weights(format, blocks.size(1));
  const Tensor packed =
      make_result(queue_of(blocks), DType::u16, {blocks.size(0), blas::packed_row_size(format, k)});
  run_library("from_blocks", {packed}, {blocks},
              [format](const Stream& stream, Views writes, Views reads) {
                blas::pack_blocks(stream, writes[0], reads[0], format);
              });
  return {format, packed};
}

QuantizedWeight QuantizedWeight::quantize(const Tensor& weight, Format format,
                                          std::int64_t group_size) {
  require_library_dtype("quantize", weight.dtype());
  if (blas::encoding_of(format).is_gguf()) {
    fail<UnsupportedError>(
        "quantize: it makes int4, int8 and nf4, not {}; `heddle convert` writes GGUF's types",
        blas::to_string(format));
  }
  if (format == Format::nf4) return quantize_nf4(weight, group_size);
  HEDDLE_REQUIRE(
      weight.dim() == 2 && group_size > 0 && group_size % blas::kGroupWeights == 0 &&
          weight.size(1) > 0 && weight.size(1) % group_size == 0,
      "quantize: cannot cut the rows of {} into groups of {}, which must be a multiple of {}",
      to_string(weight.shape()), group_size, blas::kGroupWeights);
  const Tensor x =
      weight.detach().to(DType::f32).unflatten(1, {weight.size(1) / group_size, group_size});
  const auto made = [&](const Tensor& codes, const Tensor& scales, const Tensor& zeros = {}) {
    return from_codes(format, codes.flatten(1), transposed_in_memory(scales.squeeze(2)),
                      zeros.defined() ? transposed_in_memory(zeros.squeeze(2)) : zeros);
  };
  if (format == Format::int4) {
    const Tensor low = clamp_max(amin(x, {2}, true), 0);
    const Tensor high = clamp_min(amax(x, {2}, true), 0);
    const Tensor scale = rounded_up(finite_or_nan(high / 15 - low / 15), weight.dtype());
    const Tensor zero = clamp(round(in_steps(-low, scale)), 0, 15);
    return made(clamp(round(in_steps(x, scale)) + zero, 0, 15).to(DType::u8), scale,
                zero.to(DType::u8));
  }
  const Tensor scale = rounded_up(finite_or_nan(amax(abs(x), {2}, true)) / 127, weight.dtype());
  return made(clamp(round(in_steps(x, scale)), -127, 127).to(DType::i8), scale);
}

Shape QuantizedWeight::shape() const {
  return {codes_.size(0), blas::row_weights(format_, codes_.size(1))};
}

std::int64_t QuantizedWeight::group_size() const {
  if (scales_.defined()) return shape()[1] / scales_.size(1);
  return blas::kGroupWeights / (blas::encoding_of(format_).scales_halves() ? 2 : 1);
}

QuantizedWeight QuantizedWeight::rows(std::int64_t first, std::int64_t count) const {
  return map_parts(*this, [&](const Tensor& part) { return part.narrow(0, first, count); });
}

QuantizedWeight QuantizedWeight::to(const Device& device) const {
  return map_parts(*this, [&](const Tensor& part) { return part.to(device); });
}

Tensor QuantizedWeight::dequantize(DType dtype) const {
  require_library_dtype("dequantize", dtype);
  const Primitive call("dequantize", {scales_});
  const Tensor out = make_result(queue_of(codes_), dtype, shape());
  run_library("dequantize", {out}, {codes_, scales_, zeros_},
              [format = format_](const Stream& stream, Views writes, Views reads) {
                blas::dequantize(stream, writes[0], {format, reads[0], reads[1], reads[2]});
              });
  return call.result(out);
}

Shape tensors::linear_shape(const char* name, const Tensor& x, const QuantizedWeight& weight) {
  require_library_dtype(name, x.dtype());
  const Shape size = weight.shape();
  const Shape leading = leading_shape(name, "the input", x, 1);
  HEDDLE_REQUIRE(x.size(-1) == size[1], "{}: an input of shape {} does not fit weights of shape {}",
                 name, to_string(x.shape()), to_string(size));
  require_frozen(name, weight);
  return joined(leading, {size[0]});
}

Tensor embedding(const Tensor& ids, const QuantizedWeight& table, DType dtype) {
  const QuantizedWeight rows =
      map_parts(table, [&](const Tensor& part) { return embedding(ids.flatten(), part); });
  return rows.dequantize(dtype).view(joined(ids.shape(), {table.shape()[1]}));
}

Tensor tensors::embed_tokens(const Tensor& ids, const QuantizedWeight& table, DType dtype) {
  const char* name = "embedding";
  Tensor out = make_result(queue_of(table.codes()), dtype, joined(ids.shape(), {table.shape()[1]}));
  run_library(name, {as_rows(name, "the result", out, 1)},
              {table.codes(), table.scales(), table.zeros(), as_rows(name, "the ids", ids, 0)},
              [format = table.format()](const Stream& stream, Views writes, Views reads) {
                blas::dequantize_rows(stream, writes[0], {format, reads[0], reads[1], reads[2]},
                                      reads[3]);
              });
  return out;
}

Tensor quantized_linear(const Tensor& input, const QuantizedWeight& weight, const Tensor& bias) {
  const char* name = "quantized_linear";
  const Tensor x = autocast(name, input);
  const Shape shape = linear_shape(name, x, weight);
  Primitive call(name, {x, bias, weight.scales()});
  for (const Tensor& part : {weight.codes(), weight.scales(), weight.zeros()})
    call.save(call.wants(0) ? part : Tensor());
  const Tensor out = make_result(queue_of(x), x.dtype(), shape);
  const Format format = weight.format();
  run_library(
      name, {as_rows(name, "the result", out, 1)},
      {as_rows(name, "the input", x, 1), weight.codes(), weight.scales(), weight.zeros(), bias},
      [format, options = product_options()](const Stream& stream, Views writes, Views reads) {
        blas::gemm_quantized(stream, writes[0], reads[0], {format, reads[1], reads[2], reads[3]},
                             {.bias = reads[4]}, options);
      });
  return call.result(out, [name, format](const Backward& back) {
    const Tensor grad = back.grad();
    Gradients gradients(3);
    if (back.wants(0)) {
      const QuantizedWeight saved(format, back.saved(0), back.saved(1), back.saved(2));
      gradients[0] = multiply(name, grad, saved.dequantize(grad.dtype()));
    }
    if (back.wants(1)) gradients[1] = grad;
    return gradients;
  });
}

}  // namespace heddle
