// Checks quantised weights, packs their codes and decodes them whole.
#include "base/fail.h"
#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blocks.h"
#include "libs/checks.h"

namespace heddle::blas {

using namespace kernel;
using libs::kAny;

namespace {

constexpr std::int64_t kLargestWeightSide = 1 << 30;

void check_format(std::string_view name, Format format) {
  HEDDLE_REQUIRE(format <= Format::nf4, "{}: there is no format number {}", name,
                 static_cast<int>(format));
}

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
  std::vector<std::pair<Value, Decoder::Group>> loaded;
  loaded.reserve(kDecodedRows);
  for (int i = 0; i < kDecodedRows; ++i) {
    const Value unit = decoder.load_unit(first_row + i, k - within, {.when = inside(i)});
    loaded.emplace_back(unit, decoder.load_group(first_row + i, k, inside(i)));
  }
  for (int i = 0; const auto& [unit, group] : loaded) {
    inputs.array("out").store({first_row + i, k}, decoder.decode(unit, within, 8, group, true),
                              {.when = inside(i), .aligned = true});
    ++i;
  }
}

}  // namespace

std::int64_t check_weights(std::string_view name, const Stream& stream,
                           const QuantizedWeights& weights) {
  const libs::Checks check(name, stream);
  check_format(name, weights.format);
  check.array("the codes", weights.codes, {kAny, kAny}, {DType::u16});
  const std::int64_t n = weights.codes.size(0);
  const std::int64_t k = weights.codes.size(1) * 16 / code_bits(weights.format);
  check.floats("the scales", weights.scales, {n, kAny});
  const std::int64_t groups = weights.scales.size(1);
  HEDDLE_REQUIRE(k > 0 && groups > 0 && k % (groups * Decoder::kBlock) == 0,
                 "{}: {} scales do not cut a row of {} weights into groups of a multiple of {}",
                 name, groups, k, Decoder::kBlock);
  HEDDLE_REQUIRE(std::max(n, k) <= kLargestWeightSide,
                 "{}: weights of {} by {} are past the limit of 2^30", name, n, k);
  HEDDLE_REQUIRE(n == 0 || libs::has_whole_vectors(weights.codes),
                 "{}: the rows of the codes must be contiguous and start at multiples of 16 bytes; "
                 "their strides are {}",
                 name, to_string(weights.codes.strides()));
  if (weights.format == Format::int4) {
    check.array("the zeros", weights.zeros, {n, groups}, {DType::u8});
  } else {
    HEDDLE_REQUIRE(!weights.zeros.defined(), "{}: only int4 has zeros", name);
  }
  return k;
}

void pack_codes(const Stream& stream, const View& packed, const View& codes, Format format) {
  static libs::Family<> family("pack_codes", trace_pack);
  const libs::Checks check("pack_codes", stream);
  check_format("pack_codes", format);
  check.array("the codes", codes, {kAny, kAny}, {format == Format::int8 ? DType::i8 : DType::u8});
  HEDDLE_REQUIRE(codes.size(1) % Decoder::kBlock == 0,
                 "pack_codes: a row of {} codes is not a multiple of {}", codes.size(1),
                 Decoder::kBlock);
  check.array("the output", packed, {codes.size(0), codes.size(1) * code_bits(format) / 16},
              {DType::u16});
  check.writable("the output", packed, {&codes});
  libs::Arguments arguments;
  arguments.out("packed", packed).in("codes", codes);
  const LaunchOptions size = libs::Cells::bind(arguments, packed.size(0), packed.size(1));
  family.launch(stream, {}, {}, size, arguments);
}

void dequantize(const Stream& stream, const View& out, const QuantizedWeights& weights) {
  static libs::Family<> family("dequantize", trace_dequantize);
  const std::int64_t k = check_weights("dequantize", stream, weights);
  const std::int64_t n = weights.codes.size(0);
  const libs::Checks check("dequantize", stream);
  check.floats("the output", out, {n, k});
  check.writable("the output", out, {&weights.codes, &weights.scales, &weights.zeros});
  const std::int64_t across = ceil_div(k / 8, kDecodingThreads);
  libs::Arguments arguments;
  arguments.out("out", out).scalar("n", DType::i32, n).scalar("k", DType::i32, k);
  Decoder::bind(arguments.scalar("blocks_across", DType::i32, across), weights);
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
