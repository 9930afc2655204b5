#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <heddle/data/loader.h>

#include "data/source.h"
#include "data/uploader.h"

namespace heddle::data {

/// One batch of a run.
struct Position {
  std::int64_t epoch = 0;
  std::int64_t batch = 0;

  friend bool operator==(const Position&, const Position&) = default;
};

/// How a loader makes each batch, as a function of its position alone.
class Recipe {
 public:
  /// Throws `ValueError` for a bad option.
  Recipe(const Dataset& dataset, LoaderOptions options);

  const LoaderOptions& options() const { return options_; }
  std::int64_t samples() const { return source_->size(); }
  /// Of all ranks together.
  std::int64_t joined_batch_size() const { return options_.batch_size * options_.world_size; }
  /// In an epoch.
  std::int64_t batches() const;

  /// Asks `is_wanted` between samples, and gives nothing once it is not. Threads may call it at the
  /// same time.
  std::optional<Batch> make(Position position, const std::function<bool()>& is_wanted) const;
  /// `Uploader::keep_pace`, where there is a device.
  void keep_pace();

 private:
  std::vector<std::int64_t> indices_at(Position position) const;
  Batch collate(std::vector<Sample> samples, Indices indices) const;

  std::shared_ptr<const Source> source_;
  LoaderOptions options_;
  std::optional<Uploader> uploader_;
};

}  // namespace heddle::data
