// The gradients of one data-parallel step, as weighted sums in flat arrays.
#pragma once

#include <heddle/dist/group.h>

namespace heddle::train {

/// Parameters go by their places in the list that it was made with.
class Buckets {
 public:
  /// For those that require gradients, the last first, which is about the order of a backward pass.
  Buckets(const NamedTensors& parameters, std::int64_t bucket_bytes);

  /// Adds a gradient times a weight. With `sends_on`, it is the step's last for that parameter, and
  /// the buckets that are then full set off.
  void add(std::size_t place, const Tensor& grad, const Tensor& weight,
           const std::optional<dist::Group>& sends_on);
  void send_rest(const dist::Group& group);

  /// A character for each parameter: whether it has had a gradient here.
  const std::string& used() const { return used_; }
  static constexpr char kUsed = '1';
  static constexpr char kUnused = '0';

  /// Waits for the sums of all ranks, and gives each over that total, in its parameter's dtype.
  /// They are undefined for parameters that require no gradient.
  std::vector<Tensor> take_means(const Tensor& total_weight);

 private:
  struct Bucket {
    DType dtype;
    Device device;
    std::vector<std::size_t> places = {};
    std::int64_t length = 0;
    std::size_t ready = 0;
    /// Made at its first use, so that it takes the memory that activations have given up.
    Tensor sums = {};
    dist::Work work = {};
  };
  struct Member {
    std::optional<std::size_t> bucket;
    std::int64_t offset = 0;
    bool is_ready = false;
  };

  Tensor part(const Tensor& flat, std::size_t place) const;
  static const Tensor& sums_of(Bucket& bucket);
  void send_next(const dist::Group& group);

  NamedTensors parameters_;
  std::vector<Member> members_;
  std::vector<Bucket> buckets_;
  std::string used_;
  std::size_t sent_ = 0;
};

}  // namespace heddle::train
