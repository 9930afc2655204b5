#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include <heddle/data/value.h>

namespace heddle::data {

class Source;

/// A fixed number of samples, which can be read in any order and from several threads. It is a
/// handle that copies share. A loader's workers call the functions given here at the same time.
class Dataset {
 public:
  /// A dataset of your own: `read(index)` gives a sample, and the same one each time.
  Dataset(std::int64_t size, std::function<Sample(std::int64_t index)> read);
  explicit Dataset(std::vector<Sample> samples);

  std::int64_t size() const;
  /// As a loader with seed 0 gets it in epoch 0; but within another dataset's `read` or map, each
  /// call has seeds of its own that follow that one's. A negative index counts from the end. Throws
  /// `IndexError` past either end.
  Sample operator[](std::int64_t index) const;

  /// Calls `change` whenever a sample is read. It must not write to the tensors of a dataset that
  /// was made from a vector, as they are the dataset's own.
  Dataset map(std::function<Sample(Sample)> change) const;
  /// For augmentation. `seed` is below 2^63, and depends only on the loader's seed, the epoch, the
  /// sample's index here and how many such maps came before. Draw from nothing else, and a run can
  /// be repeated or resumed with any number of workers.
  Dataset map(std::function<Sample(Sample, std::uint64_t seed)> change) const;

  /// Reads every sample now, and remembers which to keep.
  Dataset filter(const std::function<bool(const Sample&)>& keep) const;
  /// Those samples, in that order. Throws `IndexError`.
  Dataset subset(std::vector<std::int64_t> indices) const;
  /// Deals the samples at random into parts, alike on every platform. `lengths` are counts that add
  /// up to the size, or fractions that add up to 1; the first parts get what rounding down leaves.
  std::vector<Dataset> split(const std::vector<double>& lengths, std::uint64_t seed = 0) const;

 protected:
  explicit Dataset(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

 private:
  friend struct Access;
  std::shared_ptr<const Source> source_;
};

/// Sample `i` has a copy of `tensor[i]` under each name. The tensors have one size along axis 0,
/// and are shared, not copied. Unless it is mapped or padded, a batch is gathered in one step.
class TensorDataset : public Dataset {
 public:
  explicit TensorDataset(const NamedTensors& tensors);
  TensorDataset(std::initializer_list<NamedTensors::value_type> tensors)
      : TensorDataset(NamedTensors(tensors)) {}
};

}  // namespace heddle::data
