// Making entries, and putting them in a cache.
#include "base/math.h"
#include "tensor/call.h"
#include "tensor/compressed/rows.h"

namespace heddle::tensors {

namespace gathered = dnn::compressed;

namespace {

Gradients pooling_gradients(const Backward& back, const gathered::Reach& reach) {
  const char* name = "compress_backward";
  const KeyTensors keys{
      .positions = back.saved(0), .valid = back.saved(1), .local = back.saved(2), .reach = reach};
  const Tensor bias = back.saved(3);
  const Tensor given = back.grad();
  const Tensor means = back.result();
  Primitive call(name, {keys.local, bias, given});
  const Tensor to_rows = result_beside(given, keys.local.dtype(), keys.local.shape());
  run_on_keys(name, {to_rows}, keys, {given, means, back.saved(4), bias},
              [](const Stream& stream, Views to, const gathered::Keys& own, Views from) {
                gathered::compress_backward(stream, to[0], from[0], {from[1], from[2], {}, {}}, own,
                                            from[3]);
              });
  const Tensor places = arange(reach.ratio, {DType::i32, bias.device()}).unsqueeze(1);
  const Tensor is_there = (keys.positions % reach.ratio == places).to(to_rows.dtype());
  return call.results({to_rows, mm(is_there, to_rows.slice(1, bias.size(1)), bias.dtype())},
                      not_differentiable);
}

void append(const Tensor& table, const Tensor& flags, KeyTensors keys,
            void (*store)(const Stream&, const View&, const View&, const gathered::Keys&)) {
  keys.entries = keys.entries_valid = keys.ring = keys.ring_valid = {};
  run_on_keys("store_compressed", {table, flags}, std::move(keys), {},
              [store](const Stream& stream, Views to, const gathered::Keys& own, Views /*from*/) {
                store(stream, to[0], to[1], own);
              });
}

}  // namespace

PooledRows compress_rows(const KeyTensors& keys, const Tensor& bias) {
  const char* name = "compress";
  const gathered::Reach& reach = keys.reach;
  Primitive call(name, {keys.local, bias});
  const std::int64_t count = ceil_div(keys.local.size(0), keys.ring.defined() ? 1 : reach.ratio);
  const Shape shape{count, bias.size(1) / (reach.window / reach.ratio)};
  const Tensor means = result_beside(bias, DType::f32, shape);
  const Tensor log_totals = call.is_recorded() ? result_beside(bias, DType::f32, shape) : Tensor();
  const Tensor positions = result_beside(bias, DType::i32, {count});
  const Tensor valid = keys.valid.defined() || keys.ring_valid.defined()
                           ? result_beside(bias, DType::boolean, {count})
                           : Tensor();
  run_on_keys(name, {means, log_totals, positions, valid}, keys, {bias},
              [](const Stream& stream, Views to, const gathered::Keys& own, Views from) {
                gathered::compress(stream, {to[0], to[1], to[2], to[3]}, own, from[0]);
              });
  for (const Tensor& kept : {keys.positions, keys.valid, keys.local, bias, log_totals})
    call.save(kept);
  call.save_result();
  return {
      call.result(means, [reach](const Backward& back) { return pooling_gradients(back, reach); }),
      positions, valid};
}

void store_recent(const KeyTensors& keys) {
  append(keys.ring, keys.ring_valid, keys, gathered::store_recent);
}

void store_entries(const KeyTensors& keys) {
  append(keys.entries, keys.entries_valid, keys, gathered::store_entries);
}

}  // namespace heddle::tensors
