// An indexer's selection, and its loss.
#include <algorithm>
#include <limits>

#include "base/math.h"
#include "tensor/call.h"
#include "tensor/compressed/rows.h"

namespace heddle::tensors {

namespace gathered = dnn::compressed;

namespace {

/// The loss takes as many queries at a time as have this many scores.
constexpr std::int64_t kPieceScores = 1 << 22;

/// Only the entries, of which `rows` take the place.
KeyTensors with_entries(KeyTensors keys, const Tensor& rows) {
  keys.entries = rows;
  keys.local = keys.ring = keys.ring_valid = {};
  return keys;
}

/// Some neighbouring queries' part of the loss.
class LossPiece {
 public:
  LossPiece(KeyTensors keys, const Attending& how, std::int64_t first, std::int64_t count)
      : keys_(std::move(keys)), how_(how), first_(first), count_(count) {
    for (Tensor* array : {&keys_.positions, &keys_.valid, &keys_.firsts, &keys_.chosen})
      *array = own(*array);
  }

  Tensor own(const Tensor& all) const {
    return all.defined() ? all.narrow(0, first_, count_) : all;
  }

  /// f32 [count, slots], with `weights` or with `log_totals`.
  Tensor scores(const Tensor& queries, const Tensor& entries, const Tensor& weights,
                const Tensor& log_totals, float absent) const {
    Tensor out = result_beside(queries, DType::f32, {count_, keys_.slots()});
    run_on_keys("indexer_loss", {out}, with_entries(keys_, entries),
                {own(queries), own(weights), own(log_totals)},
                [how = how_, absent](const Stream& stream, Views to, const gathered::Keys& keys,
                                     Views from) {
                  gathered::score_entries(
                      stream, to[0], {from[0], keys, from[1], from[2], how.scale, how.schedule},
                      absent);
                });
    return out;
  }

  void add_gradients(const IndexerInputs& gradients, const IndexerInputs& indexer,
                     const Tensor& slopes) const {
    run_on_keys("indexer_loss", {own(gradients.queries), gradients.keys, own(gradients.weights)},
                with_entries(keys_, indexer.keys),
                {own(indexer.queries), own(indexer.weights), slopes},
                [schedule = how_.schedule](const Stream& stream, Views to,
                                           const gathered::Keys& keys, Views from) {
                  gathered::score_backward(stream, {to[0], to[1], to[2]},
                                           {from[0], keys, from[1], {}, 1, schedule}, from[2]);
                });
  }

 private:
  KeyTensors keys_;
  Attending how_;
  std::int64_t first_;
  std::int64_t count_;
};

Gradients scaled_gradients(const Backward& back) {
  const Tensor given = back.grad();
  // The saved gradients are not on the tape. With the tie, they cannot pass for constants.
  Primitive call("indexer_loss_backward", {back.saved(4), given});
  const Tensor share = given / back.saved(3);
  const auto scaled = [&](int i) { return back.saved(i).to(DType::f32) * share; };
  return call.results({scaled(0), scaled(1), scaled(2)}, not_differentiable);
}

/// A scalar that depends on each of the inputs, and keeps none of their memory.
Tensor tie_to(const IndexerInputs& indexer) {
  const auto nothing = [](const Tensor& input) { return sum(input.narrow(0, 0, 0)); };
  return nothing(indexer.queries) + nothing(indexer.keys) + nothing(indexer.weights);
}

/// What the scores' gradients are multiplied by, until the backward pass. They are about one over
/// the number of entries, and a user's loss scale comes too late to keep them in the range of f16.
/// A query's add up to at most 2 in size, so this is nearly the most that cannot overflow.
Tensor slope_scale(const IndexerInputs& indexer) {
  if (indexer.queries.dtype() != DType::f16 || indexer.queries.numel() == 0)
    return ones({}, {DType::f32, indexer.queries.device()});
  const auto largest = [](const Tensor& x) {
    return amax(abs(nan_to_num(x.to(DType::f32), 0, 0, 0)));
  };
  return 16384 / (clamp(largest(indexer.weights), 1e-10) * clamp(largest(indexer.keys), 1));
}

}  // namespace

Tensor select_rows(const IndexerInputs& indexer, KeyTensors keys, std::int64_t count,
                   bool best_first, Schedule schedule) {
  const char* name = "select_entries";
  const Primitive call(name, {indexer.queries, indexer.keys, indexer.weights});
  Tensor out = result_beside(indexer.queries, DType::i32, {indexer.queries.size(0), count});
  run_on_keys(name, {out}, with_entries(std::move(keys), indexer.keys),
              {indexer.queries, indexer.weights.to(DType::f32)},
              [best_first, schedule](const Stream& stream, Views to, const gathered::Keys& own,
                                     Views from) {
                gathered::select_entries(stream, to[0], {from[0], own, from[1], {}, 1, schedule},
                                         best_first);
              });
  return out;
}

// The gradients are found with the loss, so that no piece's scores have to be kept.
Tensor indexer_loss(const IndexerInputs& indexer, const Tensor& queries, const KeyTensors& keys,
                    const Tensor& log_totals, const Attending& how) {
  const Tensor tie =
      would_record({indexer.queries, indexer.keys, indexer.weights}) ? tie_to(indexer) : Tensor();
  Primitive call("indexer_loss", {indexer.queries, indexer.keys, indexer.weights, queries.detach(),
                                  keys.entries.detach()});
  const IndexerInputs wide{indexer.queries, indexer.keys, indexer.weights.to(DType::f32)};
  const TensorOptions floats{DType::f32, queries.device()};
  const std::int64_t rows = queries.size(0);
  IndexerInputs gradients;
  if (call.is_recorded()) {
    const std::int64_t copies = gathered::gradient_copies(queries.device().target(), rows);
    gradients = {empty(indexer.queries.shape(), {indexer.queries.dtype(), queries.device()}),
                 zeros(joined({copies}, indexer.keys.shape()), floats),
                 zeros(wide.weights.shape(), floats)};
  }
  const Tensor scale = slope_scale(wide);
  Tensor total = zeros({}, floats);
  Tensor counted = zeros({}, floats);
  const std::int64_t step = std::max<std::int64_t>(kPieceScores / keys.slots(), 1);
  for (std::int64_t first = 0; first < rows; first += step) {
    const LossPiece piece(keys, how, first, std::min(step, rows - first));
    const Tensor mass = piece.scores(queries, keys.entries, {}, log_totals, 0);
    const Tensor scores = piece.scores(wide.queries, wide.keys, wide.weights, {},
                                       -std::numeric_limits<float>::infinity());
    const Tensor whole = sum(mass, {1}, /*keepdim=*/true);
    const Tensor target = where(mass == 0, 0, mass / whole);
    const Tensor guess = log_softmax(scores, 1);
    total = total + sum(where(target == 0, 0, target * (log(target) - guess)));
    counted = counted + count_nonzero(whole);
    if (call.is_recorded())
      piece.add_gradients(gradients, wide, where(whole == 0, 0, (exp(guess) - target) * scale));
  }
  counted = clamp(counted, 1);
  if (call.is_recorded()) {
    for (const Tensor& kept :
         {gradients.queries, sum(gradients.keys, {0}), gradients.weights, counted * scale, tie})
      call.save(kept);
  }
  return call.result(total / counted, scaled_gradients);
}

}  // namespace heddle::tensors
