// The operators on `dnn` and `rng`. Those libraries check shapes and dtypes, so each call runs at
// once and throws from there.
#include <heddle/tensor/layers.h>

#include <cmath>

#include <heddle/dnn.h>
#include <heddle/rng.h>

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

/// Runs a call that writes `out`, which it sees as rows of `trailing` axes.
Tensor run(const char* name, Tensor out, int trailing, std::initializer_list<Tensor> reads,
           LibraryCall call) {
  queue_of(out).run(
      library_record(name, {as_rows(name, "the result", out, trailing)}, reads, std::move(call)));
  return out;
}

Tensor result_like(const Tensor& x) { return make_result(queue_of(x), x.dtype(), x.shape()); }

dnn::PagedKeys paged_keys(Views reads) { return {reads[0], reads[1], reads[2], reads[3]}; }

}  // namespace

Tensor rms_norm(const Tensor& x, const Tensor& weight, float epsilon) {
  const char* name = "rms_norm";
  return run(name, result_like(x), 1, {as_rows(name, "the input", x, 1), weight},
             [epsilon](const Stream& stream, Views writes, Views reads) {
               dnn::rms_norm(stream, writes[0], reads[0], reads[1], epsilon);
             });
}

Tensor rotary_angles(const Tensor& positions, const Tensor& frequencies) {
  const char* name = "rotary_angles";
  const Shape shape = joined(positions.shape(), {2 * frequencies.numel()});
  return run(name, make_result(queue_of(positions), DType::f32, shape), 1,
             {as_rows(name, "the positions", positions, 0), frequencies},
             [](const Stream& stream, Views writes, Views reads) {
               dnn::rotary_angles(stream, writes[0], reads[0], reads[1]);
             });
}

Tensor rotate(const Tensor& x, const Tensor& angles) {
  const char* name = "rotate";
  return run(name, result_like(x), 2,
             {as_rows(name, "the input", x, 2), as_rows(name, "the angles", angles, 1)},
             [](const Stream& stream, Views writes, Views reads) {
               dnn::rotate(stream, writes[0], reads[0], reads[1]);
             });
}

Tensor paged_attention(const Tensor& queries, const PagedKeys& keys, std::optional<float> scale) {
  const char* name = "paged_attention";
  const Tensor rows = as_rows(name, "the queries", queries, 2);
  const float factor = scale.value_or(1 / std::sqrt(static_cast<float>(rows.size(-1))));
  return run(name, result_like(queries), 2,
             {keys.cache, keys.page_table, as_rows(name, "the sequences", keys.sequences, 0),
              as_rows(name, "the positions", keys.positions, 0), rows},
             [factor](const Stream& stream, Views writes, Views reads) {
               dnn::paged_attention(stream, writes[0], reads[4], paged_keys(reads), factor);
             });
}

Tensor cache_slots(const PagedKeys& keys) {
  const char* name = "cache_slots";
  const Shape shape = leading_shape(name, "the tensor of positions", keys.positions, 0);
  return run(name, make_result(queue_of(keys.positions), DType::i32, shape), 0,
             {keys.cache, keys.page_table, as_rows(name, "the sequences", keys.sequences, 0),
              as_rows(name, "the positions", keys.positions, 0)},
             [](const Stream& stream, Views writes, Views reads) {
               dnn::cache_slots(stream, writes[0], paged_keys(reads));
             });
}

Tensor sample(const Tensor& logits, const Tensor& temperatures, const Tensor& seeds,
              const Tensor& draws) {
  const char* name = "sample";
  const Shape shape = leading_shape(name, "the tensor of logits", logits, 1);
  return run(
      name, make_result(queue_of(logits), DType::i32, shape), 0,
      {as_rows(name, "the logits", logits, 1), as_rows(name, "the temperatures", temperatures, 0),
       as_rows(name, "the seeds", seeds, 0), as_rows(name, "the draws", draws, 0)},
      [](const Stream& stream, Views writes, Views reads) {
        rng::sample(stream, writes[0], reads[0], {reads[1], reads[2], reads[3]});
      });
}

}  // namespace heddle
