// The public operators, which check a batch and lay it out as flat rows.
#include <cmath>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/compressed/rows.h"

namespace heddle {

using namespace tensors;

namespace {

// Rows and positions are i32 in the kernels, with room for a block or a window beyond them.
constexpr std::int64_t kMostRows = 1 << 29;
constexpr std::int64_t kAnySize = -1;

std::string asked_sizes(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape)
    sizes.push_back(size == kAnySize ? "any" : std::to_string(size));
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

void require_shape(const char* name, const char* part, const Tensor& tensor, const Shape& shape) {
  HEDDLE_REQUIRE(tensor.defined(), "{}: {} is missing", name, part);
  const auto fits = [](std::int64_t own, std::int64_t asked) {
    return asked == kAnySize || own == asked;
  };
  HEDDLE_REQUIRE(std::ranges::equal(tensor.shape(), shape, fits),
                 "{}: {} has the shape {}, and must have {}", name, part, to_string(tensor.shape()),
                 asked_sizes(shape));
}

void require_floats(const char* name, const char* part, const Tensor& tensor, const Shape& shape) {
  require_shape(name, part, tensor, shape);
  require_library_dtype(name, tensor.dtype());
}

/// Flat, or undefined.
Tensor flags_of(const char* name, const char* part, const Tensor& mask, const Tensor& batch) {
  if (!mask.defined()) return mask;
  require_shape(name, part, mask, {batch.size(0), batch.size(1)});
  HEDDLE_REQUIRE(mask.dtype() == DType::boolean,
                 "{}: {} holds {}, and must hold bools that are false for padding", name, part,
                 mask.dtype());
  require_same_device(name, batch, mask);
  return mask.flatten();
}

void require_keys(const char* name, const char* part, const Tensor& keys, const Tensor& queries,
                  std::int64_t count) {
  require_shape(name, part, keys, {queries.size(0), count, queries.size(3)});
  HEDDLE_REQUIRE(keys.dtype() == queries.dtype(), "{}: {} holds {}, and the queries hold {}", name,
                 part, keys.dtype(), queries.dtype());
}

void require_queries(const char* name, const char* part, const Tensor& queries,
                     const Shape& leading) {
  require_floats(name, part, queries, joined(leading, {kAnySize, kAnySize}));
  HEDDLE_REQUIRE(queries.size(2) >= 1 && queries.size(2) <= 1 << 14 && queries.size(3) >= 1 &&
                     queries.size(3) <= dnn::compressed::kLargestHead,
                 "{}: there must be from 1 to 16384 heads, of a size from 1 to {}, not {} of {}",
                 name, dnn::compressed::kLargestHead, queries.size(2), queries.size(3));
}

Tensor flat_rows(const Tensor& batch) {
  const Tensor rows = batch.flatten(0, 1);
  return rows.stride(-1) == 1 ? rows : rows.contiguous();
}

/// Where there are none, one that is never seen keeps them on the tape.
Tensor flat_entries(const Tensor& entries) {
  return flat_rows(entries.size(1) > 0 ? entries : pad(entries, {0, 0, 0, 1}));
}

KeyTensors batch_keys(const char* name, const Tensor& queries, const Tensor& entries,
                      const Visibility& seen) {
  HEDDLE_REQUIRE(seen.ratio >= 0 && seen.ratio <= kMostRows,
                 "{}: the ratio must be from 0 to 2^29, not {}", name, seen.ratio);
  HEDDLE_REQUIRE(entries.size(0) * entries.size(1) <= kMostRows,
                 "{}: there are more than 2^29 entries", name);
  KeyTensors keys = batch_tokens(name, queries, seen.mask, seen.first_position);
  const std::int64_t batch = queries.size(0);
  const std::int64_t count = std::max<std::int64_t>(entries.size(1), 1);
  keys.entries = flat_entries(entries);
  keys.entries_valid = flags_of(name, "the entries' mask", seen.entry_mask, entries);
  if (keys.valid.defined() && !keys.entries_valid.defined() && entries.size(1) > 0) {
    HEDDLE_REQUIRE(
        seen.ratio == 1 && seen.first_position == 0 && entries.size(1) == queries.size(1),
        "{}: the tokens have a mask, and the entries are not one for each of them with a ratio of "
        "1, so they need a mask too",
        name);
    keys.entries_valid = keys.valid;
  }
  if (entries.size(1) == 0) keys.entries_valid = zeros({batch}, {DType::boolean, queries.device()});
  keys.firsts = (arange(batch, {DType::i32, queries.device()}) * count)
                    .unsqueeze(1)
                    .expand({batch, queries.size(1)})
                    .flatten();
  keys.reach = {.ratio = seen.ratio, .most = count};
  return keys;
}

/// After autocast, with the batch axis still.
IndexerInputs checked_indexer(const char* name, const IndexerInputs& indexer, const Shape& leading,
                              std::int64_t entries) {
  const std::vector<Tensor> cast = autocast("select_entries", {indexer.queries, indexer.keys});
  require_queries(name, "the tensor of the indexer's queries", cast[0], leading);
  require_keys(name, "the tensor of the indexer's keys", cast[1], cast[0], entries);
  require_floats(name, "the tensor of the indexer's weights", indexer.weights,
                 {cast[0].size(0), cast[0].size(1), cast[0].size(2)});
  return {cast[0], cast[1], indexer.weights};
}

IndexerInputs flat_indexer(const IndexerInputs& indexer) {
  return {flat_rows(indexer.queries), flat_entries(indexer.keys), indexer.weights.flatten(0, 1)};
}

Tensor checked_indices(const char* name, const Tensor& indices, const Tensor& queries,
                       std::int64_t entries) {
  require_shape(name, "the tensor of indices", indices,
                {queries.size(0), queries.size(1), kAnySize});
  HEDDLE_REQUIRE(indices.dtype() == DType::i32 || indices.dtype() == DType::i64,
                 "{}: the indices hold {}, and must hold i32 or i64", name, indices.dtype());
  HEDDLE_REQUIRE(indices.size(2) >= 1 && indices.size(2) <= kMostRows,
                 "{}: a query must have from 1 to 2^29 indices, not {}; -1 stands for none", name,
                 indices.size(2));
  const Tensor rows = indices.flatten(0, 1);
  run_library(name, {result_beside(rows, DType::i32, {1})}, {rows},
              [entries](const Stream& stream, Views /*to*/, Views from) {
                dnn::compressed::validate_chosen(stream, from[0], entries);
              });
  return rows.to(DType::i32);
}

IndexedAttention attend_batch(const Tensor& given_queries, const Tensor& given_entries,
                              const IndexerInputs* indexer, const SparseAttentionOptions& options) {
  const char* name = "sparse_attention";
  const std::vector<Tensor> cast = autocast(name, {given_queries, given_entries, options.local});
  const Tensor& queries = cast[0];
  require_queries(name, "the tensor of queries", queries, {kAnySize, kAnySize});
  require_keys(name, "the tensor of entries", cast[1], queries, kAnySize);
  const Shape leading{queries.size(0), queries.size(1)};
  KeyTensors keys = batch_keys(name, queries, cast[1], options.visibility);
  if (options.indices.defined())
    keys.chosen = checked_indices(name, options.indices, queries, cast[1].size(1));
  if (cast[2].defined()) {
    require_keys(name, "the tensor of local keys", cast[2], queries, queries.size(1));
    HEDDLE_REQUIRE(options.window >= 1, "{}: the window must be 1 or more, not {}", name,
                   options.window);
    HEDDLE_REQUIRE(options.visibility.first_position == 0,
                   "{}: local keys need a first position of 0, as earlier ones would be missing; "
                   "nn::CompressedAttention has a cache",
                   name);
    keys.local = flat_rows(cast[2]);
    keys.reach.window = std::min(options.window, queries.size(1));
  }
  if (options.sinks.defined())
    require_floats(name, "the tensor of sinks", options.sinks, {queries.size(2)});
  const Attending how{options.value_size.value_or(queries.size(3)),
                      static_cast<float>(options.scale.value_or(1 / std::sqrt(queries.size(3)))),
                      options.schedule, indexer != nullptr};
  HEDDLE_REQUIRE(how.value_size >= 1 && how.value_size <= queries.size(3),
                 "{}: the value size must be from 1 to the keys' {}, not {}", name, queries.size(3),
                 how.value_size);
  HEDDLE_REQUIRE(std::isnormal(how.scale) && how.scale > 0,
                 "{}: the scale must be finite and above 0, not {}", name, how.scale);
  const Tensor rows = flat_rows(queries);
  const Attended attended = attend_rows(rows, keys, options.sinks, how);
  IndexedAttention result{attended.output.unflatten(0, leading), {}};
  if (indexer != nullptr) {
    result.indexer_loss =
        indexer_loss(flat_indexer(checked_indexer(name, *indexer, leading, cast[1].size(1))), rows,
                     keys, attended.log_totals, how);
  }
  return result;
}

}  // namespace

KeyTensors tensors::batch_tokens(const char* name, const Tensor& batch, const Tensor& mask,
                                 std::int64_t first_position) {
  HEDDLE_REQUIRE(batch.size(0) * batch.size(1) <= kMostRows, "{}: there are more than 2^29 tokens",
                 name);
  HEDDLE_REQUIRE(first_position >= 0 && first_position <= kMostRows,
                 "{}: the first position must be from 0 to 2^29, not {}", name, first_position);
  const Tensor positions =
      arange(first_position, first_position + batch.size(1), 1, {DType::i32, batch.device()});
  return {.positions = positions.expand({batch.size(0), batch.size(1)}).flatten(),
          .valid = flags_of(name, "the mask", mask, batch)};
}

CompressedEntries compress(const Tensor& values, const Tensor& gates, const Tensor& position_bias,
                           const CompressOptions& options) {
  const char* name = "compress";
  require_floats(name, "the tensor of values", values, {kAnySize, kAnySize, kAnySize});
  require_floats(name, "the tensor of gates", gates, values.shape());
  require_floats(name, "the position bias", position_bias, {kAnySize, values.size(2)});
  const std::int64_t ratio = position_bias.size(0);
  const std::int64_t blocks = options.overlap ? 2 : 1;
  HEDDLE_REQUIRE(
      ratio >= 1 && ratio <= kMostRows && values.size(2) >= 1 && values.size(2) % blocks == 0,
      "{}: the position bias {} needs a row for each token of a block, and {}", name,
      to_string(position_bias.shape()),
      options.overlap ? "two halves of channels" : "a channel or more");
  flags_of(name, "the mask", options.mask, values);
  const Composition call(name, {values, gates, position_bias});
  const Shape shape{values.size(0), values.size(1) / ratio};
  const auto whole = [&](const Tensor& x) {
    return x.defined() ? x.narrow(1, 0, shape[1] * ratio) : x;
  };
  KeyTensors keys = batch_tokens(name, whole(values), whole(options.mask));
  keys.local = cat({whole(values), whole(gates)}, 2).flatten(0, 1);
  keys.reach = {.ratio = ratio, .window = blocks * ratio};
  const PooledRows pooled = compress_rows(keys, position_bias);
  return {call.result(pooled.means.to(values.dtype()).unflatten(0, shape)),
          pooled.valid.defined() ? pooled.valid.view(shape) : Tensor()};
}

Tensor select_entries(const IndexerInputs& indexer, std::int64_t count,
                      const Visibility& visibility, Schedule schedule) {
  const char* name = "select_entries";
  HEDDLE_REQUIRE(count >= 1 && count <= dnn::compressed::kMostChosen,
                 "{}: a query chooses from 1 to {} entries, not {}", name,
                 dnn::compressed::kMostChosen, count);
  const NoGrad untaped;
  const IndexerInputs own = checked_indexer(name, indexer, {kAnySize, kAnySize}, kAnySize);
  return select_rows(flat_indexer(own), batch_keys(name, own.queries, own.keys, visibility), count,
                     true, schedule)
      .view({own.queries.size(0), own.queries.size(1), count});
}

Tensor sparse_attention(const Tensor& queries, const Tensor& entries,
                        const SparseAttentionOptions& options) {
  return attend_batch(queries, entries, nullptr, options).output;
}

IndexedAttention sparse_attention_with_loss(const Tensor& queries, const Tensor& entries,
                                            const IndexerInputs& indexer,
                                            const SparseAttentionOptions& options) {
  return attend_batch(queries, entries, &indexer, options);
}

}  // namespace heddle
