#include "tensor/indexing/embedding.h"

#include <heddle/dnn.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/indexing/selection.h"
#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

Tensor embedding(const Tensor& ids, const Tensor& table,
                 std::optional<std::int64_t> padding_index) {
  HEDDLE_REQUIRE(table.dim() == 2, "embedding: the table has the shape {}, and needs two axes",
                 to_string(table.shape()));
  const std::int64_t count = table.size(0);
  HEDDLE_REQUIRE(!padding_index || (*padding_index >= -count && *padding_index < count),
                 "embedding: the padding index {} is not among {} rows", *padding_index, count);
  Tensor rows = take(table, {"embedding",
                             joined(ids.shape(), {table.size(1)}),
                             {Selection::kIndexed, ids.dim()},
                             {ids.unsqueeze(-1)}});
  if (!padding_index || !rows.requires_grad()) return rows;
  const Tensor pads = ids.to(table.device()).unsqueeze(-1) == (*padding_index + count) % count;
  return where(pads, rows.detach(), rows);
}

Tensor tensors::embed_tokens(const Tensor& ids, const Tensor& table) {
  if (would_record({table})) return embedding(ids, table);
  const char* name = "embedding";
  Tensor out = make_result(queue_of(table), table.dtype(), joined(ids.shape(), {table.size(1)}));
  run_library(name, {as_rows(name, "the result", out, 1)},
              {table, as_rows(name, "the ids", ids, 0)},
              [](const Stream& stream, Views writes, Views reads) {
                dnn::embedding(stream, writes[0], reads[0], reads[1]);
              });
  return out;
}

}  // namespace heddle
