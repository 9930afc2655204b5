// The operations that make a pattern. They list places, sort them, and then look their values up.
#include <heddle/prim.h>

#include "base/fail.h"
#include "libs/prim/keys.h"
#include "libs/sparse/structure.h"
#include "libs/views.h"

namespace heddle::sparse {

using namespace kernel;
using libs::Coordinates;
using libs::Inputs;

namespace {

void require_room(std::string_view name, const Stream& stream, std::int64_t entries,
                  std::int64_t each = 1) {
  HEDDLE_REQUIRE(!runtime::is_capturing(stream),
                 "{}: a capture cannot wait for a new pattern; make it before", name);
  HEDDLE_REQUIRE(entries <= kMostEntries / std::max<std::int64_t>(each, 1),
                 "{}: {} x {} entries are past the limit of 2^30 - 1", name, entries, each);
}

void trace_widen(const Inputs& inputs, const Coordinates& at) {
  const Value place = inputs.array("offsets").load({at[0]}) + at[1];
  const Value exists = place < inputs.array("offsets").load({at[0] + 1});
  inputs.array("out").select(at).store(
      {}, select(exists, inputs.array("columns").load({place}, 1, {.when = exists}), -1));
}

/// ELL's indices, from those of CSR.
View widened(const Stream& stream, const View& offsets, const View& columns) {
  static libs::Map map("sparse_widen", trace_widen);
  const View longest = libs::scratch(stream, DType::i64, {});
  prim::reduce(stream, longest, count_pieces(stream, offsets, 0, 1), 0, Combine::max);
  const Shape shape{offsets.size(0) - 1,
                    std::max<std::int64_t>(libs::read_count(stream, longest), 0)};
  require_room("sparse", stream, shape[0], shape[1]);
  View out = libs::scratch(stream, DType::i32, shape);
  map.launch(stream, shape,
             libs::Arguments().out("out", out).in("offsets", offsets).in("columns", columns));
  return out;
}

/// For each slot of `a`, the entries in the row of `b` that it meets.
void trace_partners(const Inputs& inputs, const Coordinates& at) {
  const Value inner = libs::load_at(inputs.array("inner"), at);
  const auto offset = [&](const Value& row) {
    return inputs.array("offsets").load({row}, 1, {.when = inner >= 0});
  };
  inputs.array("ends").select(at).store({}, offset(inner + 1) - offset(inner));
}

void trace_products(const Inputs& inputs, const Coordinates& at) {
  const Value& i = at[0];
  const libs::Array ends = inputs.array("ends");
  const Value left = prim::count_while(inputs.scalar("count"),
                                       [&](const Value& slot) { return ends.load({slot}) <= i; });
  const Value place = inputs.array("offsets").load({inputs.array("inner").load({left}) + 1}) -
                      (ends.load({left}) - i);
  const libs::Array out = inputs.array("out");
  out.store({0, i}, inputs.array("rows").load({left}));
  out.store({1, i}, inputs.array("columns").load({place}));
  out.store({2, i}, left);
  out.store({3, i}, inputs.has("slots") ? inputs.array("slots").load({place}) : place);
}

void trace_multiply(const Inputs& inputs, const Coordinates& at) {
  const libs::Array out = inputs.array("out");
  const auto factor = [&](std::string_view values, std::string_view slots) {
    return cast(inputs.array(values).load({libs::load_at(inputs.array(slots), at), 0}),
                out.dtype());
  };
  const Value left = factor("a", "left_slots");
  out.select(at).store({}, left * factor("b", "right_slots"));
}

Matrix with_values(const Stream& stream, const Pattern& pattern, DType dtype) {
  return {pattern, libs::scratch(stream, dtype, pattern.values_shape())};
}

void check_float_pair(std::string_view name, const Stream& stream, const Matrix& a,
                      const Matrix& b) {
  check_matrix(name, stream, a);
  check_matrix(name, stream, b);
  const libs::Checks check(name, stream);
  check.any_floats("a", a.values, a.values.shape());
  check.array("b", b.values, b.values.shape(), {a.values.dtype()});
}

}  // namespace

Pattern unite(const Stream& stream, const Shape& shape, const Layout& layout,
              const std::vector<Entries>& lists) {
  check_layout("sparse", shape, layout);
  require_room("sparse", stream, 0);
  const bool by_columns = layout.format == Format::csc;
  const Shape sizes = by_columns ? Shape{shape[1], shape[0]} : shape;
  const std::int64_t majors = sizes[0] / layout.block[0];
  const std::int64_t pitch = sizes[1] / layout.block[1];
  std::int64_t count = 0;
  for (const Entries& list : lists) count += list.rows.size(0);
  const View keys = libs::scratch(stream, DType::i64, {count});
  for (std::int64_t first = 0; const Entries& list : lists) {
    write_keys(stream, keys.narrow(0, first, list.rows.size(0)),
               by_columns ? Entries{list.columns, list.rows} : list, sizes, layout.block);
    first += list.rows.size(0);
  }
  const View sorted = libs::scratch(stream, DType::i64, {count});
  const View total = libs::scratch(stream, DType::i64, {});
  prim::sort_below(stream, sorted, {}, keys, majors * pitch + 1);
  prim::unique_consecutive(stream, {.values = keys, .total = total}, sorted);
  const View places =
      without_padding(stream, keys.narrow(0, 0, libs::read_count(stream, total)), majors * pitch);
  require_room("sparse", stream, places.size(0), layout.block[0] * layout.block[1]);

  if (layout.format == Format::coo) {
    const View indices = libs::scratch(stream, DType::i32, {2, places.size(0)});
    split_keys(stream, {}, {indices.select(0, 0), indices.select(0, 1)}, places, pitch);
    return Structure::adopt(stream, shape, layout, {}, indices);
  }
  const View offsets = libs::scratch(stream, DType::i32, {majors + 1});
  const View indices = libs::scratch(stream, DType::i32, places.shape());
  split_keys(stream, offsets, {.columns = indices}, places, pitch);
  if (layout.format == Format::ell)
    return Structure::adopt(stream, shape, layout, {}, widened(stream, offsets, indices));
  return Structure::adopt(stream, shape, layout, offsets, indices);
}

Pattern pattern_of(const Stream& stream, const View& dense, const Layout& layout) {
  check_layout("from_dense", dense.shape(), layout);
  require_room("from_dense", stream, 0);
  // A complex element is listed for each of its parts that is not zero.
  const View places = nonzero_places(stream, libs::seen_as(dense, real_dtype(dense.dtype())));
  return unite(stream, dense.shape(), layout, {{places.select(1, 0), places.select(1, 1)}});
}

Products list_products(const Stream& stream, const Pattern& a, const Pattern& b) {
  static libs::Map count_partners("sparse_partners", trace_partners);
  static libs::Map list("sparse_products", trace_products);
  HEDDLE_REQUIRE(a.shape()[1] == b.shape()[0], "spgemm: cannot multiply {} by {}",
                 heddle::to_string(a.shape()), heddle::to_string(b.shape()));
  require_room("spgemm", stream, 0);
  const Entries left = Structure::entries(stream, a);
  const Compressed& right = Structure::compressed(stream, b);
  const std::int64_t count = left.rows.size(0);
  const View ends = libs::scratch(stream, DType::i64, {count});
  libs::Arguments arguments;
  arguments.out("ends", ends).in("inner", left.columns).in("offsets", right.offsets);
  count_partners.launch(stream, {count}, arguments);
  prim::inclusive_scan(stream, ends, ends, 0);
  const std::int64_t total =
      count == 0 ? 0 : libs::read_count(stream, ends.narrow(0, count - 1, 1));
  require_room("spgemm", stream, total);

  const View out = libs::scratch(stream, DType::i32, {4, total});
  arguments.out("out", out)
      .in("rows", left.rows)
      .in("columns", right.columns)
      .in("slots", right.slots);
  list.launch(stream, {total}, arguments.count("count", count));
  return {Structure::adopt(stream, {a.shape()[0], b.shape()[1]}, {Format::coo}, {},
                           out.narrow(0, 0, 2)),
          out.select(0, 2), out.select(0, 3)};
}

Matrix convert(const Stream& stream, const Matrix& a, const Layout& layout) {
  check_matrix("convert", stream, a);
  Matrix out = with_values(
      stream, unite(stream, a.pattern.shape(), layout, {Structure::entries(stream, a.pattern)}),
      a.values.dtype());
  sample(stream, out, {a});
  return out;
}

Matrix from_dense(const Stream& stream, const View& dense, const Layout& layout) {
  libs::Checks("from_dense", stream)
      .array("the dense matrix", dense, {libs::kAny, libs::kAny}, {dense.dtype()});
  Matrix out = with_values(stream, pattern_of(stream, dense, layout), dense.dtype());
  gather(stream, out, dense);
  return out;
}

Matrix add(const Stream& stream, const Matrix& a, const Matrix& b, double alpha, double beta) {
  check_float_pair("add", stream, a, b);
  Matrix out = with_values(stream, pattern_of_sum(stream, a.pattern, b.pattern), a.values.dtype());
  sample(stream, out, {a, b}, {alpha, beta});
  return out;
}

Pattern pattern_of_sum(const Stream& stream, const Pattern& a, const Pattern& b) {
  HEDDLE_REQUIRE(a.shape() == b.shape(), "add: the shapes {} and {} differ",
                 heddle::to_string(a.shape()), heddle::to_string(b.shape()));
  return unite(stream, a.shape(), a.layout(),
               {Structure::entries(stream, a), Structure::entries(stream, b)});
}

Matrix spgemm(const Stream& stream, const Matrix& a, const Matrix& b) {
  static libs::Map multiply("sparse_multiply", trace_multiply);
  check_float_pair("spgemm", stream, a, b);
  const auto [places, left_slots, right_slots] = list_products(stream, a.pattern, b.pattern);
  const Matrix terms = with_values(stream, places, libs::wide_dtype(a.values.dtype()));
  libs::Arguments arguments;
  arguments.out("out", terms.values)
      .in("a", by_slots(stream, a.values))
      .in("b", by_slots(stream, b.values));
  multiply.launch(stream, terms.values.shape(),
                  arguments.in("left_slots", left_slots).in("right_slots", right_slots));
  const Layout layout{Format::csr, a.pattern.layout().base};
  Matrix out = with_values(
      stream, unite(stream, places.shape(), layout, {Structure::entries(stream, places)}),
      a.values.dtype());
  sample(stream, out, {terms});
  return out;
}

}  // namespace heddle::sparse
