// Checks the products with dense matrices, and chooses their kernels.
#include "libs/sparse/product.h"

#include <fmt/format.h>

#include "libs/tuner.h"
#include "libs/views.h"

namespace heddle::sparse {

using namespace kernel;

namespace {

constexpr int kSparseRevision = 1;

struct Walk {
  int chunks;  // For `multiply_by_entries`; 0 to go by rows.
  int vectors = 1;
  int batch = 8;

  std::string name() const {
    return chunks > 0 ? fmt::format("entries_{}", chunks)
                      : fmt::format("rows_{}x{}", vectors, batch);
  }
  friend bool operator==(const Walk&, const Walk&) = default;
};

constexpr auto kWalks =
    std::to_array<Walk>({{2}, {4}, {8}, {0, 1, 8}, {0, 1, 4}, {0, 1, 2}, {0, 2, 2}});

void multiply(std::string_view name, const Stream& stream, const View& y, const Matrix& a,
              const View& x, const Scaling& scaling, bool transposed) {
  static const libs::Tuner<Walk> tuner("spmm", kWalks, kSparseRevision);
  const libs::Checks check(name, stream);
  check_matrix(name, stream, a);
  check.any_floats("the values", a.values, a.values.shape());
  const Pattern pattern = Structure::flipped(a.pattern, transposed);
  const bool is_vector = name == "spmv";
  Shape shape{pattern.shape()[1]};
  if (!is_vector) shape.push_back(libs::kAny);
  check.array("x", x, shape, {a.values.dtype()});
  check.array("y", y, libs::resized(x.shape(), 0, pattern.shape()[0]), {a.values.dtype()});
  check.writable("y", y, {&x, &a.values});
  if (libs::is_empty(y)) return;

  const View factor = is_vector          ? libs::with_axis(x, 1)
                      : x.stride(1) == 1 ? x
                                         : libs::dense(stream, x);
  const Target& target = stream.device().target();
  const bool serial = target.has(Feature::serial_blocks);
  const auto suits = [&](const Walk& walk) {
    const int tile = walk.chunks * 4 * target.subgroup_size;
    if (walk.chunks > 0)
      return !serial && factor.size(1) == 1 && tile % Marked::kGrain == 0 &&
             tile <= Marked::kLargestTile;
    return walk.vectors == 1 || (!serial && libs::has_whole_vectors(factor));
  };
  const Walk by_rows{0, 1, serial ? 1 : 2};
  const Walk by_entries{4};
  const autotune::Call call{{{is_vector ? libs::with_axis(y, 1) : y,
                              scaling.beta != 0 ? autotune::Use::update : autotune::Use::write},
                             {by_slots(stream, a.values).select(1, 0)},
                             {factor}},
                            {static_cast<int>(pattern.layout().format), transposed ? 1 : 0}};
  tuner.run(stream, call, suits(by_entries) ? by_entries : by_rows, suits,
            [&](const Walk& walk, const auto& operands) {
              const Product product{pattern, operands[0].view, operands[1].view, operands[2].view,
                                    scaling};
              if (walk.chunks > 0) return multiply_by_entries(stream, product, walk.chunks);
              multiply_by_rows(stream, product, walk.vectors, walk.batch);
            });
}

void trace_sampled_product(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const int lanes = inputs.choice("lanes");
  const Value row = libs::load_at(inputs.array("rows"), at);
  const Value column = libs::load_at(inputs.array("columns"), at);
  const DType dtype = inputs.scalar("alpha").dtype();
  Variable sums = constant({dtype, lanes}, 0);
  for (const Value k : range(0, select(row < 0, 0, inputs.scalar("depth")), lanes).unroll(4)) {
    const Value left = cast(inputs.array("a").load({row, k}, lanes, {.aligned = true}), dtype);
    sums += left * cast(inputs.array("b").load({column, k}, lanes, {.aligned = true}), dtype);
  }
  store_scaled(inputs, inputs.array("out").select(at), 0, reduce_lanes(sums));
}

}  // namespace

void bind_scaling(libs::Arguments& arguments, DType dtype, const Scaling& scaling) {
  arguments.scalar("alpha", libs::wide_dtype(dtype), scaling.alpha);
  if (scaling.beta != 0) arguments.scalar("beta", libs::wide_dtype(dtype), scaling.beta);
}

void store_scaled(const libs::Inputs& inputs, const libs::Array& row, const Value& column,
                  const Value& sums) {
  Variable result = sums * inputs.scalar("alpha");
  if (inputs.has("beta"))
    result += cast(row.load({column}, sums.lanes(), {.aligned = true}), sums.dtype()) *
              inputs.scalar("beta");
  row.store({column}, result, {.aligned = true});
}

libs::Arguments Product::arguments(const Stream& stream) const {
  const Compressed& rows = Structure::compressed(stream, pattern);
  libs::Arguments all;
  all.out("y", y)
      .in("values", values)
      .in("x", x)
      .in("offsets", rows.offsets)
      .in("slots", rows.slots);
  bind_scaling(all, y.dtype(), scaling);
  return all;
}

void spmv(const Stream& stream, const View& y, const Matrix& a, const View& x,
          const Scaling& scaling, bool transposed) {
  multiply("spmv", stream, y, a, x, scaling, transposed);
}

void spmm(const Stream& stream, const View& y, const Matrix& a, const View& x,
          const Scaling& scaling, bool transposed) {
  multiply("spmm", stream, y, a, x, scaling, transposed);
}

void sddmm(const Stream& stream, const Matrix& out, const View& a, const View& b,
           const Scaling& scaling) {
  static libs::Map map("sddmm", trace_sampled_product);
  const libs::Checks check("sddmm", stream);
  check_matrix("sddmm", stream, out);
  check.any_floats("the values", out.values, out.values.shape());
  check.array("a", a, {out.pattern.shape()[0], libs::kAny}, {out.values.dtype()});
  check.array("b", b, {a.size(1), out.pattern.shape()[1]}, {out.values.dtype()});
  check.writable("the values", out.values, {&a, &b});
  const View left = libs::dense(stream, a);
  const View right = libs::dense(stream, b.transpose(0, 1));
  const Entries entries = Structure::entries(stream, out.pattern);
  libs::Arguments arguments;
  arguments.in("a", left).in("b", right).in("rows", entries.rows).in("columns", entries.columns);
  arguments.size("depth", a.size(1))
      .choice("lanes", libs::has_whole_vectors(left) ? 16 / size_of(a.dtype()) : 1);
  bind_scaling(arguments, a.dtype(), scaling);
  write_by_slots(stream, out.values, [&](const View& slots) {
    map.launch(stream, {slots.size(0)}, arguments.out("out", slots), {.singly = true});
  });
}

}  // namespace heddle::sparse
