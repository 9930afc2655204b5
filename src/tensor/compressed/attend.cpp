#include "tensor/call.h"
#include "tensor/compressed/rows.h"
#include "tensor/queue.h"

namespace heddle::tensors {

namespace gathered = dnn::compressed;

namespace {

Gradients attention_gradients(const Backward& back, const gathered::Reach& reach,
                              const Attending& how) {
  const char* name = "sparse_attention_backward";
  KeyTensors keys{.reach = reach};
  for (int i = 3; Tensor * array : keys.arrays()) *array = back.saved(i++);
  const Tensor queries = back.saved(0);
  const Tensor sinks = back.saved(1);
  const Tensor log_totals = back.saved(2);
  const Tensor given = back.grad().contiguous();
  const Tensor output = back.result();
  Primitive call(name, {queries, keys.entries, keys.local, sinks, given});
  const Tensor means = sum(given.to(DType::f32) * output, {2});
  const std::int64_t entries = keys.entries.defined() ? keys.entries.size(0) : 0;
  const std::int64_t rows = queries.size(0);
  const Tensor to_queries = result_beside(queries, queries.dtype(), queries.shape());
  const Tensor copies = zeros({gathered::gradient_copies(queries.device().target(), rows),
                               entries + (keys.local.defined() ? rows : 0), queries.size(2)},
                              {DType::f32, queries.device()});
  run_on_keys(name, {to_queries, copies}, keys, {queries, log_totals, given, means},
              [how](const Stream& stream, Views to, const gathered::Keys& own, Views from) {
                gathered::attend_backward(stream, {to[0], to[1]},
                                          {from[0], own, {}, from[1], how.scale, how.schedule},
                                          from[2], from[3]);
              });
  const Tensor to_keys = sum(copies, {0}).to(queries.dtype());
  // A query that saw nothing has a mean of 0, and with a sink of minus infinity no share at all.
  const Tensor to_sinks = sinks.defined()
                              ? -sum(where(means == 0, 0, exp(sinks - log_totals) * means), {0})
                              : means.narrow(0, 0, 0);
  Gradients gradients =
      call.results({to_queries, to_keys.narrow(0, 0, entries), to_keys.slice(0, entries), to_sinks},
                   not_differentiable);
  for (int i = 0; i < std::ssize(gradients); ++i) {
    if (!back.wants(i)) gradients[i] = {};
  }
  return gradients;
}

}  // namespace

void run_on_keys(const char* name, std::initializer_list<Tensor> writes, KeyTensors keys,
                 std::initializer_list<Tensor> reads,
                 std::function<void(const Stream&, Views, const gathered::Keys&, Views)> call) {
  std::vector<Tensor> all;
  all.reserve(KeyTensors::kArrays + reads.size());
  for (const Tensor* array : keys.arrays()) all.push_back(*array);
  all.insert(all.end(), reads);
  const auto unpack = [reach = keys.reach, call = std::move(call)](const Stream& stream, Views to,
                                                                   Views from) {
    gathered::Keys own{.reach = reach};
    for (std::size_t i = 0; View * array : own.arrays()) *array = from[i++];
    call(stream, to, own, from.subspan(KeyTensors::kArrays));
  };
  if (keys.positions.numel() > 0)
    queue_of(*writes.begin()).run(library_record(name, std::span(writes), all, unpack));
}

Attended attend_rows(const Tensor& queries, const KeyTensors& keys, const Tensor& sinks,
                     const Attending& how) {
  const char* name = "sparse_attention";
  Primitive call(name, {queries, keys.entries, keys.local, sinks});
  const Shape heads{queries.size(0), queries.size(1)};
  const Tensor out = result_beside(queries, queries.dtype(), joined(heads, {how.value_size}));
  const Tensor log_totals =
      how.keeps_totals || call.is_recorded() ? result_beside(queries, DType::f32, heads) : Tensor();
  run_on_keys(name, {out, log_totals}, keys, {queries, sinks},
              [how](const Stream& stream, Views to, const gathered::Keys& own, Views from) {
                gathered::attend(stream, to[0], {from[0], own, {}, to[1], how.scale, how.schedule},
                                 from[1]);
              });
  for (const Tensor& kept : {queries, sinks, log_totals}) call.save(kept);
  for (KeyTensors own = keys; const Tensor* array : own.arrays()) call.save(*array);
  call.save_result();
  return {
      call.result(out, [reach = keys.reach, how](
                           const Backward& back) { return attention_gradients(back, reach, how); }),
      log_totals};
}

}  // namespace heddle::tensors
