// A product in which threads walk rows. Neighbouring rows run together, so the rows of `x` that
// they share are found in the nearest cache. Long rows are cut into pieces, which a second kernel
// adds up.
#include "libs/prim/keys.h"
#include "libs/sparse/product.h"
#include "libs/views.h"

namespace heddle::sparse {

using namespace kernel;
using libs::Coordinates;
using libs::Inputs;

namespace {

Value first_piece(const Inputs& inputs, const Value& long_row) {
  return inputs.array("ends").load({long_row - 1}, 1, {.when = long_row > 0});
}

/// The sums of some entries, for each of a thread's vectors of columns.
std::vector<Value> walk_entries(const Inputs& inputs, const std::vector<Value>& columns,
                                const Value& begin, const Value& end) {
  const int lanes = inputs.choice("lanes");
  const int batch = inputs.choice("batch");
  const DType dtype = inputs.scalar("alpha").dtype();
  std::vector<Variable> sums(columns.size(), Variable(constant({dtype, lanes}, 0)));
  for (const Value first : range(begin, end, batch).unroll(1)) {
    for (int i = 0; i < batch; ++i) {
      const Value exists = i == 0 ? Value(true) : first + i < end;
      const auto own = [&](std::string_view name, const Value& place) {
        return inputs.array(name).load({place}, 1, {.when = exists});
      };
      const Value source = own("columns", first + i);
      const Value value =
          cast(own("values", inputs.has("slots") ? own("slots", first + i) : first + i), dtype);
      for (std::size_t j = 0; j < columns.size(); ++j)
        sums[j] += value * cast(inputs.array("x").load({source, columns[j]}, lanes,
                                                       {.when = exists, .aligned = true}),
                                dtype);
    }
  }
  return {sums.begin(), sums.end()};
}

/// The pieces come first, as they take the longest.
void trace_rows(const Inputs& inputs, const Coordinates& at) {
  const libs::Array offsets = inputs.array("offsets");
  const bool has_pieces = inputs.has("ends");
  const Value row = has_pieces ? at[0] - inputs.scalar("pieces") : at[0];
  const Access is_row{.when = has_pieces ? row >= 0 : Value(true)};
  Variable begin = offsets.load({row}, 1, is_row);
  Variable end = offsets.load({row + 1}, 1, is_row);
  const Value is_short = end - begin <= LongRows::kPiece;
  if (has_pieces) {
    end = select(is_short, end, begin);
    if_(row < 0, [&] {
      const Value which = prim::count_while(inputs.scalar("long_count"), [&](const Value& i) {
        return inputs.array("ends").load({i}) <= at[0];
      });
      const Value long_row = inputs.array("long_rows").load({which});
      begin = offsets.load({long_row}) +
              cast(at[0] - first_piece(inputs, which), DType::i32) * LongRows::kPiece;
      end = min(begin + LongRows::kPiece, offsets.load({long_row + 1}));
    });
  }
  std::vector<Value> columns;
  columns.reserve(inputs.choice("vectors"));
  for (int i = 0; i < inputs.choice("vectors"); ++i)
    columns.push_back((at[1] + i * inputs.scalar("team")) * inputs.choice("lanes"));
  const std::vector<Value> sums = walk_entries(inputs, columns, begin, end);
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if_((row >= 0) & is_short,
        [&] { store_scaled(inputs, inputs.array("y").select({&row, 1}), columns[i], sums[i]); });
    if (has_pieces)
      inputs.array("parts").store({at[0], columns[i]}, sums[i], {.when = row < 0, .aligned = true});
  }
}

void trace_long_rows(const Inputs& inputs, const Coordinates& at) {
  const libs::Array parts = inputs.array("parts");
  Variable sum = constant(parts.dtype(), 0);
  for (const Value piece :
       range(first_piece(inputs, at[0]), inputs.array("ends").load({at[0]})).unroll(8))
    sum += parts.load({piece, at[1]});
  const Value row = inputs.array("long_rows").load({at[0]});
  store_scaled(inputs, inputs.array("y").select({&row, 1}), at[1], sum);
}

}  // namespace

void multiply_by_rows(const Stream& stream, const Product& product, int vectors, int batch) {
  static libs::Map walk("spmm", trace_rows);
  static libs::Map finish("spmm_long_rows", trace_long_rows);
  const std::int64_t columns = product.x.size(1);
  const bool has_vectors =
      !stream.device().target().has(Feature::serial_blocks) && libs::has_whole_vectors(product.x);
  const int lanes = has_vectors ? 16 / size_of(product.x.dtype()) : 1;
  while (columns / lanes % vectors != 0) vectors /= 2;
  const std::int64_t team = columns / lanes / vectors;
  const auto& [long_rows, ends, pieces] = Structure::long_rows(stream, product.pattern);
  libs::Arguments arguments = product.arguments(stream);
  arguments.in("columns", Structure::compressed(stream, product.pattern).columns)
      .size("team", team);
  arguments.choice("lanes", lanes).choice("vectors", vectors).choice("batch", batch);
  if (pieces > 0) {
    arguments.in("long_rows", long_rows)
        .in("ends", ends)
        .count("pieces", pieces)
        .count("long_count", ends.size(0));
    arguments.out("parts",
                  libs::scratch(stream, libs::wide_dtype(product.x.dtype()), {pieces, columns}));
  }
  walk.launch(stream, {pieces + product.y.size(0), team}, arguments, {.singly = columns < 4});
  if (pieces > 0) finish.launch(stream, {ends.size(0), columns}, arguments);
}

}  // namespace heddle::sparse
