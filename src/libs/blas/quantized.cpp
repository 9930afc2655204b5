// Checks quantised weights, packs their codes and decodes them whole.
#include <limits>

#include "base/fail.h"
#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blocks.h"
#include "libs/checks.h"

namespace heddle::blas {

using namespace kernel;
using libs::kAny;

namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

void trace_pack(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const libs::Array codes = inputs.array("codes");
  const int bits = codes.dtype() == DType::i8 ? 8 : 4;
  libs::Cells::each(inputs, [&](const Value& row, const Value& column) {
    const Value first = (column & -8) * (16 / bits) + (column & 7);
    Variable packed = 0;
    for (int plane = 0; plane < 16 / bits; ++plane) {
      const Value code = cast(codes.load({row, first + 8 * plane}), DType::i32);
      packed |= (code & ((1 << bits) - 1)) << (plane * bits);
    }
    inputs.array("packed").store({row, column}, packed);
  });
}

/// A thread decodes one plane, so that neighbours write neighbouring weights. It does so for a few
/// rows, for more loads in flight.
constexpr int kDecodedRows = 4;
constexpr int kDecodingThreads = 128;

/// The stored row for row `place` of the output, and whether there is such a row.
std::pair<Value, Value> source_row(const libs::Inputs& inputs, const Value& place,
                                   const Operand<>& when = {}) {
  if (!inputs.has("ids")) return {place, true};
  const Value row = inputs.array("ids").load({place}, 1, {.when = when});
  return {row, (row >= 0) & (row < inputs.scalar("rows"))};
}

/// A block decodes a row.
void trace_dequantize_cpu(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const Decoder decoder(inputs);
  const int width = target().vector_bytes / size_of(DType::f32);
  const auto [row, known] = source_row(inputs, block_index());
  for (const Value k : range(0, inputs.scalar("k"), kGroupWeights)) {
    const Decoder::Group group = decoder.load_group(row, k, known);
    for (int first = 0; first < kGroupWeights; first += width) {
      const int within = first % (8 * decoder.planes());
      const Decoder::Unit unit = decoder.load_unit(row, k + (first - within), {.when = known});
      const Value weights = decoder.decode(unit, within, width, group, false);
      inputs.array("out").store({block_index(), k + first}, select(known, weights, kNaN));
    }
  }
}

void trace_dequantize(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Decoder decoder(inputs);
  const Value across = inputs.scalar("blocks_across");
  const Value first_row = block_index() / across * kDecodedRows;
  const Value k = (block_index() % across * kDecodingThreads + thread_index()) * 8;
  const Value within = k & (8 * decoder.planes() - 1);
  const auto inside = [&](int i) {
    return (first_row + i < inputs.scalar("n")) & (k < inputs.scalar("k"));
  };
  std::vector<std::tuple<Decoder::Unit, Decoder::Group, Value>> loaded;
  loaded.reserve(kDecodedRows);
  for (int i = 0; i < kDecodedRows; ++i) {
    const auto [row, known] = source_row(inputs, first_row + i, inside(i));
    const Decoder::Unit unit = decoder.load_unit(row, k - within, {.when = inside(i) & known});
    loaded.emplace_back(unit, decoder.load_group(row, k, inside(i) & known), known);
  }
  for (int i = 0; const auto& [unit, group, known] : loaded) {
    const Value weights = decoder.decode(unit, within, 8, group, true);
    inputs.array("out").store({first_row + i, k}, select(known, weights, kNaN),
                              {.when = inside(i), .aligned = true});
    ++i;
  }
}

}  // namespace

std::int64_t check_weights(std::string_view name, const Stream& stream,
                           const QuantizedWeights& weights) {
  const libs::Checks check(name, stream);
  const Encoding& encoding = encoding_of(weights.format);
  check.array("the codes", weights.codes, {kAny, kAny}, {DType::u16});
  const std::int64_t n = weights.codes.size(0);
  const std::int64_t k = row_weights(weights.format, weights.codes.size(1));
  if (encoding.is_gguf()) {
    HEDDLE_REQUIRE(k > 0, "{}: {} u16 are no packed row of {}; use pack_blocks", name,
                   weights.codes.size(1), encoding.name);
    HEDDLE_REQUIRE(!weights.scales.defined(), "{}: the scales of {} lie with its codes", name,
                   encoding.name);
  } else {
    check.floats("the scales", weights.scales, {n, kAny});
    const std::int64_t groups = weights.scales.size(1);
    HEDDLE_REQUIRE(k > 0 && groups > 0 && k % (groups * kGroupWeights) == 0,
                   "{}: {} scales do not cut a row of {} weights into groups of a multiple of {}",
                   name, groups, k, kGroupWeights);
  }
  HEDDLE_REQUIRE(std::max(n, k) <= kLargestWeightSide,
                 "{}: weights of {} by {} are past the limit of 2^30", name, n, k);
  HEDDLE_REQUIRE(n == 0 || libs::has_whole_vectors(weights.codes),
                 "{}: the rows of the codes must be contiguous and start at multiples of 16 bytes; "
                 "their strides are {}",
                 name, to_string(weights.codes.strides()));
  if (weights.format == Format::int4) {
    check.array("the zeros", weights.zeros, weights.scales.shape(), {DType::u8});
  } else {
    HEDDLE_REQUIRE(!weights.zeros.defined(), "{}: only int4 has zeros", name);
  }
  return k;
}

void pack_codes(const Stream& stream, const View& packed, const View& codes, Format format) {
  static libs::Family<> family("pack_codes", trace_pack);
  const libs::Checks check("pack_codes", stream);
  const Encoding& encoding = encoding_of(format);
  HEDDLE_REQUIRE(!encoding.is_gguf(), "pack_codes: {} comes in blocks; use pack_blocks",
                 encoding.name);
  check.array("the codes", codes, {kAny, kAny}, {format == Format::int8 ? DType::i8 : DType::u8});
  HEDDLE_REQUIRE(codes.size(1) % kGroupWeights == 0,
                 "pack_codes: a row of {} codes is not a multiple of {}", codes.size(1),
                 kGroupWeights);
  check.array("the output", packed, {codes.size(0), codes.size(1) / encoding.planes()},
              {DType::u16});
  check.writable("the output", packed, {&codes});
  libs::Arguments arguments;
  arguments.out("packed", packed).in("codes", codes);
  const LaunchOptions size = libs::Cells::bind(arguments, packed.size(0), packed.size(1));
  family.launch(stream, {}, {}, size, arguments);
}

void dequantize(const Stream& stream, const View& out, const QuantizedWeights& weights) {
  dequantize_rows(stream, out, weights, {});
}

void dequantize_rows(const Stream& stream, const View& out, const QuantizedWeights& weights,
                     const View& ids) {
  static libs::Family<> family("dequantize", trace_dequantize);
  static libs::Family<> serial("dequantize_cpu", trace_dequantize_cpu);
  const std::int64_t k = check_weights("dequantize", stream, weights);
  const libs::Checks check("dequantize", stream);
  if (ids.defined()) check.indices("the ids", ids, {kAny});
  const std::int64_t n = (ids.defined() ? ids : weights.codes).size(0);
  check.floats("the output", out, {n, k});
  check.writable("the output", out, {&weights.codes, &weights.scales, &weights.zeros, &ids});
  const std::int64_t across = ceil_div(k / 8, kDecodingThreads);
  libs::Arguments arguments;
  arguments.out("out", out).scalar("n", DType::i32, n).scalar("k", DType::i32, k);
  arguments.in("ids", ids).size("rows", weights.codes.size(0));
  Decoder::bind(arguments.scalar("blocks_across", DType::i32, across), weights);
  if (stream.device().target().has(Feature::serial_blocks))
    return serial.launch(stream, {}, {.block = 1}, {.blocks = n}, arguments);
  family.launch(stream, {}, {.block = kDecodingThreads},
                {.blocks = ceil_div(n, kDecodedRows) * across}, arguments);
}

void gemm_quantized(const Stream& stream, const View& out, const View& a,
                    const QuantizedWeights& weights, const Fusion& fusion, const Options& options) {
  const char* name = "gemm_quantized";
  const std::int64_t k = check_weights(name, stream, weights);
  libs::Checks(name, stream).floats("a", a, {kAny, k});
  // One element of the codes stands for every weight.
  const std::int64_t n = weights.codes.size(0);
  const View b(weights.codes.buffer().reinterpret(a.dtype()), {k, n}, {0, 0});
  Problem problem{
      .out = out, .a = a, .b = b, .fusion = fusion, .options = options, .weights = weights};
  check_factors(name, stream, problem);
  check_fusion(name, stream, problem);
  run(name, stream, std::move(problem));
}

}  // namespace heddle::blas
