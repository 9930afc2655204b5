#include "data/recipe.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "data/access.h"
#include "data/blame.h"
#include "data/permutation.h"
#include "data/stacking.h"
#include "tensor/modes.h"

namespace heddle::data {
namespace {

constexpr int kMostWorkers = 1024;

std::string name_samples(Indices indices) {
  constexpr std::size_t kMostShown = 16;
  return fmt::format("samples {}{}",
                     fmt::join(indices.first(std::min(indices.size(), kMostShown)), ", "),
                     indices.size() > kMostShown ? ", ..." : "");
}

}  // namespace

Recipe::Recipe(const Dataset& dataset, LoaderOptions options)
    : source_(Access::source(dataset)), options_(std::move(options)) {
  HEDDLE_REQUIRE(options_.batch_size >= 1, "loader: batch_size is {}, and must be at least 1",
                 options_.batch_size);
  HEDDLE_REQUIRE(options_.num_workers >= 0 && options_.num_workers <= kMostWorkers,
                 "loader: num_workers is {}, and must be from 0 to {}", options_.num_workers,
                 kMostWorkers);
  HEDDLE_REQUIRE(options_.prefetch_factor >= 1,
                 "loader: prefetch_factor is {}, and must be at least 1", options_.prefetch_factor);
  HEDDLE_REQUIRE(options_.rank || options_.world_size == 1,
                 "loader: with a world_size of {}, give the rank too", options_.world_size);
  const int rank = options_.rank.emplace(options_.rank.value_or(0));
  HEDDLE_REQUIRE(rank >= 0 && rank < options_.world_size,
                 "loader: there is no rank {} in a world of {}", rank, options_.world_size);
  HEDDLE_REQUIRE(options_.batch_size <= INT64_MAX / options_.world_size,
                 "loader: a batch_size of {} is too large for {} ranks", options_.batch_size,
                 options_.world_size);
  require_sound(options_.padding);
  HEDDLE_REQUIRE(
      !options_.collate_fn || !pads(options_.padding),
      "loader: a collate_fn would ignore the padding; pass that to default_collate in it");
  HEDDLE_REQUIRE(batches() > 0 || samples() == 0,
                 "loader: drop_last would drop all {} samples, as batch_size is {}{}", samples(),
                 options_.batch_size, options_.world_size > 1 ? " on each rank" : "");
  if (options_.device) uploader_.emplace(*options_.device);
}

std::int64_t Recipe::batches() const {
  const bool has_short_one = !options_.drop_last && samples() % joined_batch_size() != 0;
  return samples() / joined_batch_size() + (has_short_one ? 1 : 0);
}

std::vector<std::int64_t> Recipe::indices_at(Position position) const {
  const std::int64_t first = position.batch * joined_batch_size();
  const std::int64_t count = std::min(joined_batch_size(), samples() - first);
  const auto start_of = [&](std::int64_t rank) {
    return count / options_.world_size * rank + std::min(count % options_.world_size, rank);
  };
  std::vector<std::int64_t> indices(start_of(*options_.rank + 1) - start_of(*options_.rank));
  std::iota(indices.begin(), indices.end(), first + start_of(*options_.rank));
  if (!options_.shuffle) return indices;
  const Permutation order(samples(),
                          derive_key(epoch_key(options_.seed, position.epoch), kKeyForShuffle));
  for (std::int64_t& index : indices) index = order[index];
  return indices;
}

std::optional<Batch> Recipe::make(Position position, const std::function<bool()>& is_wanted) const {
  // A worker has none of the consumer's modes, such as autocast, and must make the same batch.
  const tensors::ModeScope scope;
  tensors::modes() = {};

  const std::vector<std::int64_t> indices = indices_at(position);
  if (indices.empty()) return Batch();
  std::optional<Batch> batch;
  if (!options_.collate_fn && !pads(options_.padding)) batch = source_->gather(indices);
  if (!batch) {
    const std::uint64_t key = epoch_key(options_.seed, position.epoch);
    std::vector<Sample> samples;
    samples.reserve(indices.size());
    for (const std::int64_t index : indices) {
      if (!is_wanted()) return {};
      try {
        samples.push_back(source_->read(index, key));
      } catch (const std::exception&) {
        blame("loader", name_sample(*source_, index));
      }
    }
    batch = collate(std::move(samples), indices);
  }
  return uploader_ ? uploader_->upload(*batch) : std::move(batch);
}

Batch Recipe::collate(std::vector<Sample> samples, Indices indices) const {
  try {
    return options_.collate_fn ? options_.collate_fn(std::move(samples))
                               : default_collate(samples, options_.padding);
  } catch (const Misfit& misfit) {
    // A `collate_fn` may have put the samples in other places.
    blame("loader", options_.collate_fn ? name_samples(indices)
                                        : name_sample(*source_, indices[misfit.place]));
  } catch (const std::exception&) {
    blame("loader", name_samples(indices));
  }
}

void Recipe::keep_pace() {
  if (uploader_) uploader_->keep_pace();
}

}  // namespace heddle::data
