// Where an optimizer keeps each parameter's state.
#pragma once

#include <map>

#include "libs/views.h"
#include "optim/shards.h"
#include "optim/updates.h"

namespace heddle::optim {

/// Parameters of one group and dtype, which share launches and allocations.
struct Bucket {
  struct Member {
    std::size_t place;  ///< Among all the optimizer's parameters.
    Tensor parameter;
    // As it was when the state was laid out. The strides have no gaps.
    Shape shape;
    Strides strides;
  };

  DType wide() const { return libs::wide_dtype(dtype); }
  /// One member's part of a flat array of `all`, in its parameter's shape.
  Tensor part(const Tensor& all, std::size_t member, std::size_t array = 0) const;
  /// Its blocks' copies of that count.
  Tensor count(std::size_t member, Count which) const;

  std::size_t group = 0;
  DType dtype = DType::f32;
  std::vector<Member> members;
  Bundle bundle;
  /// The names of the flat arrays in `state`.
  std::vector<const char*> arrays;
  Tensor state;  ///< Undefined where there are none.
  Tensor counts;
  Tensor sums;           ///< Undefined until gradients are accumulated.
  Tensor block_offsets;  ///< For LAMB: each member's first block, and the end.
};

/// A parameter's tensors of state, under their names.
using ParameterState = std::map<std::string, Tensor>;
using ParameterStates = std::map<std::size_t, ParameterState>;

class Layout {
 public:
  Layout() = default;
  /// With fresh state for the parameters that require gradients or have a place in `kept`, unless
  /// they are another rank's. It deals those that have no owner.
  Layout(const std::vector<ParameterGroup>& groups, const ParameterStates& kept, Shards shards);

  const Shards& shards() const { return shards_; }

  /// Whether it has every parameter that needs state, as that now is, with its rule's arrays.
  bool suits(const std::vector<ParameterGroup>& groups) const;
  bool has(std::size_t place) const { return place < has_.size() && has_[place]; }

  const std::vector<Bucket>& buckets() const { return buckets_; }
  bool has_sums() const { return has_sums_; }
  void allocate_sums();
  void clear_sums() const;

  /// Views, with those of the sums if `with_sums` and there are any.
  ParameterStates states(bool with_sums) const;
  /// Copies in what it has a place for, and starts the rest afresh.
  void load(const ParameterStates& states);

 private:
  std::vector<Bucket> buckets_;
  std::vector<bool> has_;
  std::optional<Device> device_;
  Shards shards_;
  /// Those of other ranks, by place, as they decide the dtype of the numbers.
  std::map<std::size_t, DType> foreign_dtypes_;
  bool has_sums_ = false;
};

/// Those of all the groups, by their places.
std::vector<Tensor> parameters_of(const std::vector<ParameterGroup>& groups);

/// The names of the flat arrays that a parameter of that dtype has.
std::vector<const char*> arrays_of(const Rule& rule, DType dtype);

}  // namespace heddle::optim
