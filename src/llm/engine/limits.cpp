#include "llm/engine/limits.h"

#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "llm/adapters/bank.h"

namespace heddle::llm {
namespace {

// Paged attention's limit.
constexpr std::int64_t kMostCacheTokens = 1 << 30;
// With less room than this an engine is of no use, so its plan does not fit.
constexpr std::int64_t kFewestCacheTokens = 1024;
// Where a device does not tell its memory, it may be a small one.
constexpr std::int64_t kCautiousCacheBytes = std::int64_t{1} << 30;

bool is_cpu(const Device& device) { return device.target().has(Feature::serial_blocks); }

std::int64_t checked(const char* name, std::optional<std::int64_t> given, std::int64_t fallback,
                     std::int64_t low, std::int64_t high) {
  HEDDLE_REQUIRE(!given || (*given >= low && *given <= high),
                 "engine: {} must be from {} to {}, not {}", name, low, high, given.value_or(0));
  return given.value_or(fallback);
}

std::int64_t free_bytes(const Device& device) {
  const MemoryStats own = device.memory_stats();
  const std::int64_t free = device.memory_info().free_bytes;
  if (free == MemoryInfo::kUnknown && own.budget_bytes == MemoryInfo::kUnknown) return free;
  const std::int64_t allowed = own.budget_bytes - own.used_bytes;
  // Either may be near the largest number, so nothing is added to them.
  return std::max<std::int64_t>(std::min(free, allowed - own.cached_bytes) + own.cached_bytes, 0);
}

std::int64_t working_bytes(const Geometry& geometry, DType dtype, const Limits& limits) {
  // The widest product's sums and results, and a few copies of the residual stream.
  const std::int64_t row = geometry.widest * (4 + size_of(dtype)) + 8 * geometry.width * 4;
  // Logits and their logarithms, in the captured steps and in one that is not; and the penalties.
  const std::int64_t logit_rows = 2 * (limits.captured_rows() + 2 * limits.sequences);
  // Quantised weights are decoded for a long prompt, one matrix at a time.
  const std::int64_t matrix = geometry.widest * geometry.width * size_of(dtype);
  return (limits.step_tokens + limits.captured_rows()) * row +
         logit_rows * geometry.vocabulary_size * 4 + matrix +
         limits.image_pixels * geometry.pixel_bytes;
}

std::int64_t bytes_of(const std::vector<Shape>& shapes, DType dtype) {
  std::int64_t elements = 0;
  for (const Shape& shape : shapes) elements += element_count(shape);
  return elements * size_of(dtype);
}

std::int64_t state_bytes(const Geometry& geometry, DType dtype, const Limits& limits) {
  return limits.sequences *
         (bytes_of(geometry.states, DType::f32) + bytes_of(geometry.rings, dtype));
}

/// Before memory is considered, and without the pages.
Limits given_limits(const Geometry& geometry, const Device& device, const EngineOptions& options) {
  Limits limits;
  const std::int64_t usual_sequences = std::clamp<std::int64_t>(
      options.max_step_tokens.value_or(kMostCacheTokens), 1, is_cpu(device) ? 16 : 128);
  limits.sequences = checked("max_sequences", options.max_sequences, usual_sequences, 1, 4096);
  limits.step_tokens =
      checked("max_step_tokens", options.max_step_tokens,
              std::max(default_step_tokens(device), limits.sequences), limits.sequences, 1 << 17);
  // A recurrent state cannot be taken up at the end of someone else's page.
  limits.shares_prefixes = options.share_prefixes && !geometry.is_recurrent();
  limits.context_length = checked("context_length", options.context_length, geometry.context_length,
                                  2, geometry.context_length);
  limits.image_pixels =
      std::min(checked("max_image_pixels", options.max_image_pixels, INT64_MAX, 1, INT64_MAX),
               geometry.image_pixels);
  HEDDLE_REQUIRE(!options.adapters.contains(""), "engine: an adapter's name is empty");
  limits.adapters = options.adapters;
  return limits;
}

}  // namespace

std::int64_t default_step_tokens(const Device& device) { return is_cpu(device) ? 512 : 2048; }

Limits Limits::for_one_sequence(const Geometry& geometry, const Device& device) {
  Limits limits{{geometry.context_length, geometry.image_pixels},
                1,
                default_step_tokens(device),
                ceil_div(geometry.context_length, kPageSize)};
  limits.weights_change = true;
  return limits;
}

Sizing size_engine(const Geometry& geometry, const Device& device, DType dtype,
                   std::int64_t weight_bytes, const EngineOptions& options) {
  Limits limits = given_limits(geometry, device, options);
  weight_bytes += AdapterBank::most_elements(options.adapters, geometry) * size_of(dtype);
  MemoryPlan memory{.weight_bytes = weight_bytes, .free_bytes = free_bytes(device)};
  const bool is_known = memory.free_bytes != MemoryInfo::kUnknown;
  // The rest is for fragments and compiled code.
  const std::int64_t usable =
      is_known ? memory.free_bytes / 10 * 9 - weight_bytes : kCautiousCacheBytes;
  const auto besides_pages = [&] {
    return state_bytes(geometry, dtype, limits) +
           (is_known ? working_bytes(geometry, dtype, limits) : 0);
  };
  // Sequences are of no use without pages, which get at least half.
  while (!options.max_sequences && limits.sequences > 1 && besides_pages() > usable / 2)
    limits.sequences /= 2;

  const std::vector<Shape> page_shapes = geometry.page_shapes();
  const std::int64_t page = bytes_of(page_shapes, dtype);
  // A model may keep nothing in pages, and each still has its places in the tables.
  std::int64_t layer_page = 2 * sizeof(std::int32_t);
  for (const Shape& shape : page_shapes)
    layer_page = std::max(layer_page, bytes_of({shape}, dtype));
  // While the cache grows, one layer is there twice. Images' embeddings last as long as their
  // pages.
  const std::int64_t beside_page =
      layer_page / 2 + (limits.image_pixels > 0 ? kPageSize * geometry.width * size_of(dtype) : 0);
  std::int64_t room = usable - besides_pages();
  if (is_cpu(device)) room = std::min(room, device.memory_info().total_bytes / 4);
  const std::int64_t context = limits.context_length;
  std::int64_t fitting =
      std::min(room / (page + beside_page), limits.sequences * ceil_div(context, kPageSize));
  if (const std::int64_t largest = device.target().max_buffer_bytes; largest > 0)
    fitting = std::min(fitting, largest / layer_page);
  const std::int64_t fewest =
      options.context_length ? context : std::min(context, kFewestCacheTokens);
  const std::int64_t tokens = checked("cache_tokens", options.cache_tokens,
                                      std::clamp(fitting * kPageSize, fewest, kMostCacheTokens),
                                      options.context_length.value_or(2), kMostCacheTokens);

  limits.pages = ceil_div(tokens, kPageSize);
  memory.cache_tokens = limits.pages * kPageSize;
  memory.cache_bytes = state_bytes(geometry, dtype, limits) + limits.pages * page;
  memory.working_bytes = working_bytes(geometry, dtype, limits) + limits.pages * beside_page;
  memory.max_sequences = limits.sequences;
  limits.context_length = std::min(context, memory.cache_tokens);
  return {limits, memory};
}

}  // namespace heddle::llm
