#include <heddle/dnn.h>
#include <heddle/tensor/indexing.h>

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

template <class Id>
void require_known_ids(const Tensor& ids, std::int64_t rows) {
  for (const Id id : ids.to_vector<Id>()) {
    if (id < 0 || id >= rows)
      fail<IndexError>("embedding: the id {} is outside a table of {} rows", id, rows);
  }
}

}  // namespace

Tensor embedding(const Tensor& ids, const Tensor& table) {
  const char* name = "embedding";
  HEDDLE_REQUIRE(table.dim() == 2, "embedding: the table has the shape {}, and needs two axes",
                 to_string(table.shape()));
  const bool on_host = is_host(ids.device());
  if (on_host && !runtime::is_capturing(queue_of(ids).stream())) {
    if (ids.dtype() == DType::i32) require_known_ids<std::int32_t>(ids, table.size(0));
    if (ids.dtype() == DType::i64) require_known_ids<std::int64_t>(ids, table.size(0));
  }
  const Shape shape = joined(ids.shape(), {table.size(1)});
  Tensor out = make_result(queue_of(table), table.dtype(), shape);
  queue_of(out).run(
      library_record(name, {as_rows(name, "the result", out, 1)},
                     {table, as_rows(name, "the ids", on_host ? ids.to(table.device()) : ids, 0)},
                     [](const Stream& stream, Views writes, Views reads) {
                       dnn::embedding(stream, writes[0], reads[0], reads[1]);
                     }));
  return out;
}

}  // namespace heddle
