// The operators on a paged cache. The library checks shapes and dtypes.
#include <heddle/dnn.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

dnn::PagedKeys paged_keys(Views reads) { return {reads[0], reads[1], reads[2], reads[3]}; }

Tensor attend_to_pages(const char* name, decltype(dnn::paged_attention)& attend,
                       const Tensor& queries, const PagedKeys& keys, std::int64_t value_size,
                       const PagedOptions& given) {
  const dnn::PagedOptions options{given.scale, given.window, given.validate, given.schedule};
  const Shape shape =
      joined(leading_shape(name, "the queries", queries, 2), {queries.size(-2), value_size});
  return run_on_rows(
      name, make_result(queue_of(queries), queries.dtype(), shape), 2,
      {keys.cache, keys.page_table, as_rows(name, "the sequences", keys.sequences, 0),
       as_rows(name, "the positions", keys.positions, 0), as_rows(name, "the queries", queries, 2)},
      [&attend, options](const Stream& stream, Views writes, Views reads) {
        attend(stream, writes[0], reads[4], paged_keys(reads), options);
      });
}

}  // namespace

Tensor paged_attention(const Tensor& queries, const PagedKeys& keys, const PagedOptions& options) {
  const char* name = "paged_attention";
  leading_shape(name, "the queries", queries, 2);
  return attend_to_pages(name, dnn::paged_attention, queries, keys, queries.size(-1), options);
}

Tensor latent_attention(const Tensor& queries, const PagedKeys& keys, std::int64_t value_size,
                        const PagedOptions& options) {
  HEDDLE_REQUIRE(value_size >= 0, "latent_attention: the size of the values is {}", value_size);
  return attend_to_pages("latent_attention", dnn::latent_attention, queries, keys, value_size,
                         options);
}

Tensor cache_slots(const PagedKeys& keys) {
  const char* name = "cache_slots";
  const Shape shape = leading_shape(name, "the tensor of positions", keys.positions, 0);
  return run_on_rows(
      name, make_result(queue_of(keys.positions), DType::i32, shape), 0,
      {keys.cache, keys.page_table, as_rows(name, "the sequences", keys.sequences, 0),
       as_rows(name, "the positions", keys.positions, 0)},
      [](const Stream& stream, Views writes, Views reads) {
        dnn::cache_slots(stream, writes[0], paged_keys(reads));
      });
}

}  // namespace heddle
