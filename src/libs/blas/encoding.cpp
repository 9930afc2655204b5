#include "libs/blas/encoding.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "base/math.h"

namespace heddle::blas {
namespace {

constexpr auto kEncodings = std::to_array<Encoding>({
    {"int4", 4},
    {"int8", 8},
    {"nf4", 4},
    {"q4_0", 4, 0, 8, false, false, 18},
    {"q4_1", 4, 0, 0, true, false, 20},
    {"q5_0", 4, 1, 16, false, false, 22},
    {"q5_1", 4, 1, 0, true, false, 24},
    {"q8_0", 8, 0, 0, false, false, 34},
    {"q4_k", 4, 0, 0, true, true, 144},
    {"q5_k", 4, 1, 0, true, true, 176},
    {"q6_k", 4, 2, 32, false, true, 210},
});

}  // namespace

const Encoding& encoding_of(Format format) {
  const auto number = static_cast<std::size_t>(format);
  HEDDLE_REQUIRE(number < kEncodings.size(), "quantized weights: there is no format number {}",
                 number);
  return kEncodings[number];
}

std::string_view to_string(Format format) { return encoding_of(format).name; }

Format parse_format(std::string_view name) {
  const auto* found = std::ranges::find(kEncodings, name, &Encoding::name);
  HEDDLE_REQUIRE(found != kEncodings.end(), "format: '{}' is not one of {}", name,
                 fmt::join(kEncodings | std::views::transform(&Encoding::name), ", "));
  return static_cast<Format>(found - kEncodings.begin());
}

RowLayout::RowLayout(const Encoding& encoding, std::int64_t k) {
  const std::int64_t blocks =
      encoding.is_gguf() && !encoding.has_headers() ? round_up(k / encoding.block_weights(), 8) : 0;
  tops = k / encoding.planes();
  factors = tops + round_up(k * encoding.top_bits / 16, 8);
  scales = factors + (encoding.has_factors ? k / kGroupWeights : 0);
  minima = scales + blocks;
  size = minima + (encoding.has_minimum ? blocks : 0);
  // Rows that are whole lines of a GPU's cache are read sooner. K can still be told from the size,
  // as these blocks are longer than a line.
  constexpr std::int64_t kLine = 64;
  if (encoding.has_factors && round_up(size, kLine) <= size + size / 32)
    size = round_up(size, kLine);
}

std::int64_t row_weights(Format format, std::int64_t size) {
  const Encoding& encoding = encoding_of(format);
  if (!encoding.is_gguf()) return size * encoding.planes();
  const int block = encoding.block_weights();
  const auto size_of_row = [&](std::int64_t blocks) {
    return RowLayout(encoding, blocks * block).size;
  };
  const auto counts = std::views::iota(std::int64_t{0}, size * encoding.planes() / block + 1);
  const std::int64_t blocks =
      std::ranges::lower_bound(counts, size, {}, size_of_row) - counts.begin();
  return size_of_row(blocks) == size ? blocks * block : 0;
}

}  // namespace heddle::blas
