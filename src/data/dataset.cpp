#include <heddle/data/dataset.h>

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "data/blame.h"
#include "data/interruptions.h"
#include "data/permutation.h"
#include "data/source.h"

namespace heddle::data {
namespace {

using SharedSource = std::shared_ptr<const Source>;

/// While a user's function makes a sample, each that it takes from another dataset gets a key of
/// its own, so that a seeded map inside a wrapper follows the epochs.
class InnerKeys {
 public:
  InnerKeys(std::uint64_t key, std::int64_t index)
      : key_(derive_key(derive_key(key, kKeyForInner), index)),
        outer_(std::exchange(current(), this)) {}
  InnerKeys(const InnerKeys&) = delete;
  InnerKeys& operator=(const InnerKeys&) = delete;
  ~InnerKeys() { current() = outer_; }

  static std::uint64_t next() {
    InnerKeys* keys = current();
    return keys == nullptr ? epoch_key(0, 0) : derive_key(keys->key_, keys->taken_++);
  }

 private:
  static InnerKeys*& current() {
    thread_local InnerKeys* keys = nullptr;
    return keys;
  }

  std::uint64_t key_;
  std::uint64_t taken_ = 0;
  InnerKeys* outer_;
};

class FunctionSource : public Source {
 public:
  FunctionSource(std::int64_t size, std::function<Sample(std::int64_t)> read)
      : size_(size), read_(std::move(read)) {
    HEDDLE_REQUIRE(size_ >= 0, "dataset: the size is {}, and cannot be negative", size_);
    HEDDLE_REQUIRE(read_, "dataset: the function that reads a sample is empty");
  }

  std::int64_t size() const override { return size_; }
  Sample read(std::int64_t index, std::uint64_t key) const override {
    InnerKeys keys(key, index);
    return read_(index);
  }

 private:
  std::int64_t size_;
  std::function<Sample(std::int64_t)> read_;
};

class MappedSource : public Source {
 public:
  MappedSource(SharedSource inner, std::function<Sample(Sample, std::uint64_t)> change, bool seeded)
      : inner_(std::move(inner)),
        change_(std::move(change)),
        seeded_maps_(inner_->seeded_maps() + (seeded ? 1 : 0)) {}

  std::int64_t size() const override { return inner_->size(); }
  Sample read(std::int64_t index, std::uint64_t key) const override {
    const std::uint64_t own_key = derive_key(derive_key(key, kKeyForMaps), seeded_maps_);
    Sample sample = inner_->read(index, key);
    InnerKeys keys(own_key, index);
    return change_(std::move(sample), derive_key(own_key, index) >> 1);
  }
  std::string origin(std::int64_t index) const override { return inner_->origin(index); }
  int seeded_maps() const override { return seeded_maps_; }

 private:
  SharedSource inner_;
  std::function<Sample(Sample, std::uint64_t)> change_;
  int seeded_maps_;
};

/// Some samples of another source.
class PartSource : public Source {
 public:
  PartSource(SharedSource whole, std::int64_t size, std::function<std::int64_t(std::int64_t)> find)
      : whole_(std::move(whole)), size_(size), find_(std::move(find)) {}

  std::int64_t size() const override { return size_; }
  Sample read(std::int64_t index, std::uint64_t key) const override {
    return whole_->read(find_(index), key);
  }
  std::optional<Batch> gather(Indices indices) const override {
    std::vector<std::int64_t> found(indices.size());
    std::ranges::transform(indices, found.begin(), std::cref(find_));
    return whole_->gather(found);
  }
  std::string origin(std::int64_t index) const override {
    const std::string known = whole_->origin(find_(index));
    return known.empty() ? fmt::format("sample {} of the whole dataset", find_(index)) : known;
  }
  int seeded_maps() const override { return whole_->seeded_maps(); }

 private:
  SharedSource whole_;
  std::int64_t size_;
  std::function<std::int64_t(std::int64_t)> find_;
};

SharedSource vector_source(std::vector<Sample> samples) {
  const std::int64_t size = std::ssize(samples);
  return std::make_shared<FunctionSource>(
      size, [all = std::move(samples)](std::int64_t index) { return all[index]; });
}

std::int64_t index_from_start(const char* operation, std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size)
    fail<IndexError>("{}: there is no sample {} in a dataset of {}", operation, index, size);
  return index < 0 ? index + size : index;
}

std::vector<std::int64_t> part_sizes(const std::vector<double>& lengths, std::int64_t size) {
  const auto whole = static_cast<double>(size);
  const double sum = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  const bool are_counts =
      sum == whole && std::ranges::all_of(lengths, [](double x) { return x == std::floor(x); });
  HEDDLE_REQUIRE((are_counts || std::abs(sum - 1) < 1e-9) &&
                     std::ranges::all_of(lengths, [](double x) { return x >= 0; }),
                 "split: the lengths {} are neither counts that add up to {} nor fractions that "
                 "add up to 1",
                 lengths, size);
  std::vector<std::int64_t> sizes;
  std::int64_t left = size;
  for (const double length : lengths) {
    sizes.push_back(std::min(left, static_cast<std::int64_t>(length * (are_counts ? 1 : whole))));
    left -= sizes.back();
  }
  for (std::size_t i = 0; left > 0; i = (i + 1) % sizes.size()) {
    if (lengths[i] == 0) continue;
    ++sizes[i];
    --left;
  }
  return sizes;
}

}  // namespace

Dataset::Dataset(std::int64_t size, std::function<Sample(std::int64_t)> read)
    : source_(std::make_shared<FunctionSource>(size, std::move(read))) {}

Dataset::Dataset(std::vector<Sample> samples) : source_(vector_source(std::move(samples))) {}

std::int64_t Dataset::size() const { return source_->size(); }

Sample Dataset::operator[](std::int64_t index) const {
  return source_->read(index_from_start("dataset", index, size()), InnerKeys::next());
}

Dataset Dataset::map(std::function<Sample(Sample)> change) const {
  HEDDLE_REQUIRE(change, "map: the function is empty");
  auto unseeded = [change = std::move(change)](Sample sample, std::uint64_t /*seed*/) {
    return change(std::move(sample));
  };
  return Dataset(std::make_shared<MappedSource>(source_, std::move(unseeded), false));
}

Dataset Dataset::map(std::function<Sample(Sample, std::uint64_t)> change) const {
  HEDDLE_REQUIRE(change, "map: the function is empty");
  return Dataset(std::make_shared<MappedSource>(source_, std::move(change), true));
}

Dataset Dataset::filter(const std::function<bool(const Sample&)>& keep) const {
  HEDDLE_REQUIRE(keep, "filter: the function is empty");
  std::vector<std::int64_t> kept;
  Interruptions interruptions;
  for (std::int64_t index = 0; index < size(); ++index) {
    interruptions.poll();
    try {
      if (keep((*this)[index])) kept.push_back(index);
    } catch (const std::exception&) {
      blame("filter", name_sample(*source_, index));
    }
  }
  return subset(std::move(kept));
}

Dataset Dataset::subset(std::vector<std::int64_t> indices) const {
  for (std::int64_t& index : indices) index = index_from_start("subset", index, size());
  const std::int64_t count = std::ssize(indices);
  return Dataset(std::make_shared<PartSource>(
      source_, count, [all = std::move(indices)](std::int64_t index) { return all[index]; }));
}

std::vector<Dataset> Dataset::split(const std::vector<double>& lengths, std::uint64_t seed) const {
  const Permutation order(size(), derive_key(seed, kKeyForSplit));
  std::vector<Dataset> parts;
  std::int64_t first = 0;
  for (const std::int64_t count : part_sizes(lengths, size())) {
    const auto find = [order, first](std::int64_t index) { return order[first + index]; };
    parts.push_back(Dataset(std::make_shared<PartSource>(source_, count, find)));
    first += count;
  }
  return parts;
}

}  // namespace heddle::data
