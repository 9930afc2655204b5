// `scaled_dot_product_attention`: its checks, and the flash kernels with their gradients.
#include <cmath>

#include <heddle/dnn.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/attention_composed.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

/// The inputs of the operator, and the first that it saves.
enum AttentionInput : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kMask,
  kSinks,
  kQueryOffsets,
  kKeyOffsets
};

std::vector<Tensor> tensors_of(const AttentionCall& call) {
  const AttentionOptions& options = call.options;
  return {call.query,         call.key,      call.value,
          options.mask,       options.sinks, options.query_offsets,
          options.key_offsets};
}

AttentionCall with_tensors(AttentionOptions options, const std::vector<Tensor>& tensors) {
  options.mask = tensors[kMask];
  options.sinks = tensors[kSinks];
  options.query_offsets = tensors[kQueryOffsets];
  options.key_offsets = tensors[kKeyOffsets];
  return {tensors[kQuery], tensors[kKey], tensors[kValue], std::move(options)};
}

/// The options without their tensors, which a derivative or a record may not hold.
AttentionOptions settings_of(const AttentionCall& call) {
  return with_tensors(call.options, std::vector<Tensor>(kKeyOffsets + 1)).options;
}

Tensor whole_mask(const AttentionCall& call) {
  const Tensor& mask = call.options.mask;
  const Shape& shape = call.query.shape();
  return mask.defined() ? mask.expand({shape[0], shape[1], shape[2], call.key.size(2)}) : mask;
}

dnn::AttentionOptions library_options(const AttentionOptions& options, Views reads) {
  return {.scale = options.scale,
          .causal = options.causal,
          .window = options.window,
          .lower_right = options.lower_right,
          .mask = reads[kMask],
          .sinks = reads[kSinks],
          .query_offsets = reads[kQueryOffsets],
          .key_offsets = reads[kKeyOffsets],
          .deterministic = options.deterministic,
          .schedule = options.schedule};
}

/// With the heads inside the tokens where the model has them so, which makes joining them free.
Tensor result_laid_out_as(const Tensor& model, std::int64_t size) {
  const Shape shape{model.size(0), model.size(1), model.size(2), size};
  if (model.stride(1) >= model.stride(2) || model.stride(1) == 0)
    return make_result(queue_of(model), model.dtype(), shape);
  return make_result(queue_of(model), model.dtype(), shape,
                     Strides{shape[1] * shape[2] * size, size, shape[1] * size, 1});
}

/// The twin's gradients, which are on the tape themselves.
Gradients differentiable_gradients(const AttentionCall& call, const Backward& back) {
  const auto twin = [&](const std::vector<Tensor>& inputs) {
    return composed_attention(with_tensors(call.options, inputs));
  };
  return gradients_through(back, tensors_of(call), twin);
}

Gradients flash_gradients(const AttentionOptions& settings, const Backward& back) {
  std::vector<Tensor> saved;
  for (int i = 0; i <= kKeyOffsets; ++i) saved.push_back(back.saved(i));
  const AttentionCall call = with_tensors(settings, saved);
  if (is_grad_enabled()) return differentiable_gradients(call, back);
  const Tensor log_totals = back.saved(kKeyOffsets + 1);
  const Tensor out = back.result();
  const Tensor grad = back.grad();
  Gradients gradients(kSinks + 1);
  Tensor any_written;
  for (int i = 0; i <= kValue; ++i) {
    if (back.wants(i)) any_written = gradients[i] = result_laid_out_as(saved[i], saved[i].size(3));
  }
  if (any_written.defined()) {
    run_library("scaled_dot_product_attention's gradient",
                {any_written, gradients[kQuery], gradients[kKey], gradients[kValue]},
                {call.query, call.key, call.value, whole_mask(call), saved[kSinks],
                 saved[kQueryOffsets], saved[kKeyOffsets], grad, out, log_totals},
                [settings](const Stream& stream, Views writes, Views reads) {
                  const Views results = reads.last(3);
                  dnn::attention_backward(stream, {writes[1], writes[2], writes[3]}, results[0],
                                          results[1], results[2], {reads[0], reads[1], reads[2]},
                                          library_options(settings, reads));
                });
  }
  if (!back.wants(kMask) && !back.wants(kSinks)) return gradients;
  const Tensor means = sum(out.to(DType::f32) * grad, {3}, true);
  if (back.wants(kMask)) gradients[kMask] = mask_gradient(call, grad, log_totals, means);
  if (back.wants(kSinks)) {
    const Tensor sinks = saved[kSinks].unsqueeze(1);
    const Tensor weights = where(sinks == -INFINITY, 0,
                                 exp(sinks - log_totals.select(3, 0) - log_totals.select(3, 1)));
    gradients[kSinks] = -sum(weights * means.squeeze(3), {0, 2});
  }
  return gradients;
}

Tensor flash_attention(const AttentionCall& call) {
  const std::vector<Tensor> inputs = tensors_of(call);
  Primitive primitive(kAttention, std::vector<TensorOrScalar>(inputs.begin(), inputs.end()));
  const Tensor out = result_laid_out_as(call.query, call.value.size(3));
  const Tensor log_totals =
      primitive.is_recorded()
          ? make_result(queue_of(out), DType::f32, {out.size(0), out.size(1), out.size(2), 2})
          : Tensor();
  const AttentionOptions settings = settings_of(call);
  run_library(kAttention, {out, log_totals},
              {call.query, call.key, call.value, whole_mask(call), inputs[kSinks],
               inputs[kQueryOffsets], inputs[kKeyOffsets]},
              [settings](const Stream& stream, Views writes, Views reads) {
                dnn::attention(stream, writes[0], writes[1], {reads[0], reads[1], reads[2]},
                               library_options(settings, reads));
              });
  for (const Tensor& input : inputs) primitive.save(input);
  primitive.save(log_totals);
  primitive.save_result();
  return primitive.result(
      out, [settings](const Backward& back) { return flash_gradients(settings, back); });
}

void check_options(const Tensor& query, const AttentionOptions& options, std::int64_t heads) {
  HEDDLE_REQUIRE(options.dropout >= 0 && options.dropout <= 1,
                 "{}: the dropout {} is not from 0 to 1", kAttention, options.dropout);
  HEDDLE_REQUIRE(options.window.value_or(1) >= 1, "{}: the window is {}, and must be at least 1",
                 kAttention, options.window.value_or(1));
  for (const Tensor& given :
       {options.mask, options.sinks, options.query_offsets, options.key_offsets}) {
    if (given.defined()) require_same_device(kAttention, query, given);
  }
  if (const Tensor& mask = options.mask; mask.defined()) {
    HEDDLE_REQUIRE(mask.dtype() == DType::boolean || mask.dtype() == DType::f32 ||
                       mask.dtype() == query.dtype(),
                   "{}: the mask holds {}, and must hold bool, f32 or the queries' {}", kAttention,
                   mask.dtype(), query.dtype());
  }
  if (const Tensor& sinks = options.sinks; sinks.defined()) {
    HEDDLE_REQUIRE(is_floating(sinks.dtype()) && sinks.shape() == Shape{heads},
                   "{}: the sinks are {} of shape {}, and must be a float for each of {} heads",
                   kAttention, sinks.dtype(), to_string(sinks.shape()), heads);
  }
  HEDDLE_REQUIRE(options.query_offsets.defined() || !options.key_offsets.defined(),
                 "{}: the keys have offsets, and the queries none", kAttention);
  for (const Tensor& offsets : {options.query_offsets, options.key_offsets}) {
    HEDDLE_REQUIRE(!offsets.defined() ||
                       (offsets.dtype() == DType::i32 && offsets.dim() == 1 &&
                        offsets.size(0) > 0 && offsets.shape() == options.query_offsets.shape()),
                   "{}: offsets are {} of shape {}, and must be i32 [sequences + 1], as many for "
                   "the keys as for the queries",
                   kAttention, offsets.dtype(), to_string(offsets.shape()));
  }
}

/// `x` with a head axis, and with one axis of `batch` before that. With `may_repeat`, that axis has
/// the size 1 where every one of `x` has.
Tensor with_four_axes(Tensor x, const Shape& batch, bool may_repeat = false) {
  while (x.dim() < std::ssize(batch) + 3) x = x.unsqueeze(0);
  const Shape own(x.shape().end() - 3, x.shape().end());
  if (may_repeat && element_count(leading_shape(kAttention, "the mask", x, 3)) == 1)
    return x.reshape(joined({1}, own));
  return x.expand(joined(batch, own)).reshape(joined({element_count(batch)}, own));
}

bool suits_kernels(const AttentionCall& call) {
  return call.options.dropout == 0 && call.query.dtype() != DType::f64 && call.query.numel() > 0 &&
         call.value.numel() > 0 &&
         std::max(call.query.size(3), call.value.size(3)) <= dnn::kLargestHead;
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& given) {
  AttentionOptions options = given;
  const std::vector<Tensor> in = autocast(kAttention, {query, key, value});
  if (given.mask.defined()) options.mask = autocast(kAttention, given.mask);
  const Composition composition(kAttention, {in[0], in[1], in[2], options.mask, options.sinks});
  Shape batch;
  std::array<std::int64_t, 3> heads{};
  for (int i = 0; const Tensor& x : in) {
    require_same_device(kAttention, in[0], x);
    HEDDLE_REQUIRE(x.dtype() == in[0].dtype() && is_floating(x.dtype()) && size_of(x.dtype()) > 1,
                   "{}: the query, the key and the value hold {}, {} and {}, and must all hold one "
                   "of f16, bf16, f32 and f64",
                   kAttention, in[0].dtype(), in[1].dtype(), in[2].dtype());
    leading_shape(kAttention, std::array{"the query", "the key", "the value"}.at(i), x, 2);
    if (x.dim() > 3)
      batch = broadcast_shapes(kAttention, batch, leading_shape(kAttention, "", x, 3));
    heads.at(i++) = x.dim() > 2 ? x.size(-3) : 1;
  }
  HEDDLE_REQUIRE(
      in[0].size(-1) == in[1].size(-1) && in[1].size(-2) == in[2].size(-2),
      "{}: the shapes {}, {} and {} are not [..., queries, D], [..., keys, D] and [..., keys, Dv]",
      kAttention, to_string(query.shape()), to_string(key.shape()), to_string(value.shape()));
  const std::int64_t key_heads = heads[1] == 1 ? heads[2] : heads[1];
  const std::int64_t query_heads = heads[0] == 1 ? key_heads : heads[0];
  const bool shares =
      key_heads == 1 || (options.enable_gqa && key_heads > 0 && query_heads % key_heads == 0);
  HEDDLE_REQUIRE((heads[2] == 1 || heads[2] == key_heads) && (query_heads == key_heads || shares),
                 "{}: {} heads of queries cannot share {} of keys and {} of values{}", kAttention,
                 heads[0], heads[1], heads[2],
                 options.enable_gqa ? "" : "; for groups, set enable_gqa");
  check_options(in[0], options, query_heads);
  Shape shape = joined(batch, {query_heads, query.size(-2), key.size(-2)});
  if (options.mask.defined()) {
    broadcast_to(kAttention, region_of(options.mask), shape);
    options.mask = with_four_axes(options.mask, batch, true);
  }
  if (options.sinks.defined() && options.sinks.dtype() == DType::f64 && in[0].dtype() != DType::f64)
    options.sinks = options.sinks.to(DType::f32);
  options.scale = options.scale.value_or(
      1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(query.size(-1), 1))));
  const auto prepared = [&](const Tensor& x, std::int64_t count) {
    const bool is_ready = x.dim() == 4 && x.size(1) == count && batch == Shape{x.size(0)};
    return is_ready ? x : with_four_axes(x, batch).expand({-1, count, -1, -1});
  };
  const AttentionCall call{prepared(in[0], query_heads), prepared(in[1], key_heads),
                           prepared(in[2], key_heads), options};

  if (!suits_kernels(call) && options.schedule != Schedule::automatic) {
    fail<UnsupportedError>(
        "{}: no schedule takes dropout, f64, an empty tensor or a head past {}; leave it automatic",
        kAttention, dnn::kLargestHead);
  }
  const Tensor out = suits_kernels(call) ? flash_attention(call) : composed_attention(call);
  shape.back() = value.size(-1);
  if (std::max({query.dim(), key.dim(), value.dim()}) == 2) shape.erase(shape.begin());
  return composition.result(out.shape() == shape ? out : out.view(shape));
}

}  // namespace heddle
