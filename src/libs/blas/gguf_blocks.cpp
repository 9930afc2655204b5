// Packs the blocks of a GGUF file into the rows that kernels read. No value changes.
#include "base/fail.h"
#include "libs/blas/encoding.h"
#include "libs/checks.h"
#include "libs/family.h"

namespace heddle::blas {

using namespace kernel;

namespace {

/// One group of 32 in a row of blocks.
class GgufGroup {
 public:
  GgufGroup(const Encoding& encoding, const libs::Inputs& inputs, const Value& group)
      : encoding_(encoding),
        blocks_(inputs.array("blocks")),
        index_(group & 7),
        start_((encoding.has_factors ? group >> 3 : group) * encoding.block_bytes) {}

  // These three are the bits of a u16.
  Value scale() const { return two_bytes(encoding_.scales_halves() ? 208 : 0); }
  Value minimum() const { return two_bytes(2); }
  Value factors() const { return two_bytes(2 * index_ + (encoding_.has_headers() ? 0 : 192)); }

  /// The low bits of the codes of weights `8 * plane` and on, as eight u16.
  Value codes(const Value& plane) const {
    if (encoding_.code_bits == 8) return bytes(2 + 8 * plane, 8);
    if (encoding_.scales_halves())
      return bytes((index_ >> 2) * 64 + (index_ & 1) * 32 + 8 * plane, 8) >> ((index_ & 2) * 2) &
             15;
    const int first = encoding_.block_bytes - encoding_.block_weights() / 2;
    if (!encoding_.has_factors) return bytes(first + (plane & 1) * 8, 8) >> ((plane & 2) * 2) & 15;
    return bytes(first + (index_ >> 1) * 32 + 8 * plane, 8) >> ((index_ & 1) * 4) & 15;
  }

  /// Their top bits.
  Value tops(const Value& plane) const {
    if (encoding_.scales_halves())
      return bytes(128 + (index_ >> 2) * 32 + 8 * plane, 8) >> ((index_ & 3) * 2) & 3;
    if (encoding_.has_factors) return bytes(16 + 8 * plane, 8) >> index_ & 1;
    return splat(bytes(plane + (encoding_.has_minimum ? 4 : 2), 1), 8) >> iota(DType::u16, 8) & 1;
  }

 private:
  Value bytes(const Value& offset, int count) const {
    return cast(blocks_.load({block_index(), start_ + offset}, count), DType::u16);
  }
  Value two_bytes(const Value& offset) const {
    const Value low = bytes(offset, 1);
    return low | bytes(offset + 1, 1) << 8;
  }

  const Encoding& encoding_;
  libs::Array blocks_;
  Value index_;
  Value start_;
};

/// A block packs a row.
void trace_pack_blocks(const Format& format, const libs::Inputs& inputs) {
  const Encoding& encoding = encoding_of(format);
  const Value groups = inputs.scalar("groups");
  const auto group = [&](const Value& index) { return GgufGroup(encoding, inputs, index); };
  // Fills a part of the row with what `make` gives for each `lanes` of it.
  const auto fill = [&](const Value& start, const Value& end, int lanes, const auto& make) {
    for (const Value i : range(thread_index(), (end - start) / lanes, block_size()).unroll(1))
      inputs.array("packed").store({block_index(), start + i * lanes}, make(i), {.aligned = true});
  };
  fill(0, inputs.scalar("tops"), 8, [&](const Value& unit) {
    const Value first = unit * encoding.planes();
    Variable codes = constant({DType::u16, 8}, 0);
    for (const Value plane : range(encoding.planes()))
      codes |= group(first >> 2).codes((first & 3) + plane) << (plane * encoding.code_bits);
    return Value(codes);
  });
  if (encoding.top_bits > 0) {
    fill(inputs.scalar("tops"), inputs.scalar("factors"), 8, [&](const Value& piece) {
      const Value first = piece * encoding.units_per_top();
      Variable tops = constant({DType::u16, 8}, 0);
      for (const Value i : range(4 * min(groups - first, encoding.units_per_top()))) {
        const Value shift = ((i >> 2) * 2 + (i & 1)) * encoding.top_bits + (i & 2) * 4;
        tops |= group(first + (i >> 2)).tops(i & 3) << shift;
      }
      return Value(tops);
    });
  }
  const auto fill_each = [&](const char* start, const char* end, int step,
                             Value (GgufGroup::*part)() const) {
    fill(inputs.scalar(start), inputs.scalar(end), 1, [&](const Value& i) {
      return Value(select(i * step < groups, (group(min(i * step, groups - 1)).*part)(), 0));
    });
  };
  if (encoding.has_factors)
    fill_each("factors", encoding.has_headers() ? "size" : "scales", 1, &GgufGroup::factors);
  if (encoding.has_headers()) return;
  fill_each("scales", encoding.has_minimum ? "minima" : "size",
            encoding.block_weights() / kGroupWeights, &GgufGroup::scale);
  if (encoding.has_minimum) fill_each("minima", "size", 1, &GgufGroup::minimum);
}

}  // namespace

std::int64_t packed_row_size(Format format, std::int64_t k) {
  const Encoding& encoding = encoding_of(format);
  HEDDLE_REQUIRE(k > 0 && k <= kLargestWeightSide && k % encoding.block_weights() == 0,
                 "{}: a row of {} weights is not a multiple of {} up to 2^30", encoding.name, k,
                 encoding.block_weights());
  return RowLayout(encoding, k).size;
}

std::int64_t block_row_weights(Format format, std::int64_t bytes) {
  const Encoding& encoding = encoding_of(format);
  HEDDLE_REQUIRE(encoding.is_gguf(), "pack_blocks: {} is not one of GGUF's formats", encoding.name);
  HEDDLE_REQUIRE(bytes % encoding.block_bytes == 0,
                 "pack_blocks: a row of {} bytes is not whole {} blocks of {}", bytes,
                 encoding.name, encoding.block_bytes);
  return bytes / encoding.block_bytes * encoding.block_weights();
}

void pack_blocks(const Stream& stream, const View& packed, const View& blocks, Format format) {
  static libs::Family<Format> family("pack_blocks", trace_pack_blocks);
  const libs::Checks check("pack_blocks", stream);
  check.array("the blocks", blocks, {libs::kAny, libs::kAny}, {DType::u8});
  const std::int64_t k = block_row_weights(format, blocks.size(1));
  check.array("the output", packed, {blocks.size(0), packed_row_size(format, k)}, {DType::u16});
  check.writable("the output", packed, {&blocks});
  const RowLayout layout(encoding_of(format), k);
  libs::Arguments arguments;
  arguments.out("packed", packed).in("blocks", blocks).count("groups", k / kGroupWeights);
  arguments.count("tops", layout.tops).count("factors", layout.factors);
  arguments.count("scales", layout.scales)
      .count("minima", layout.minima)
      .count("size", layout.size);
  const int threads = stream.device().target().has(Feature::serial_blocks) ? 1 : 32;
  family.launch(stream, format, {.block = threads}, {.blocks = blocks.size(0)}, arguments);
}

}  // namespace heddle::blas
