// Which rank keeps each parameter's state. A parameter is never cut, as LAMB and Muon need it
// whole.
#pragma once

#include <functional>

#include <heddle/optim/optimizer.h>

#include "optim/entries.h"

namespace heddle::optim {

/// Parameters go by their places. Without a group, all are this process's.
class Shards {
 public:
  Shards() = default;
  /// Throws `ValueError` on every rank unless all have the same parameters.
  Shards(const dist::Group& group, const std::vector<ParameterGroup>& groups);

  const std::optional<dist::Group>& group() const { return group_; }
  bool is_dealt(std::size_t place) const { return place < owners_.size() && owners_[place] >= 0; }
  bool is_foreign(std::size_t place) const {
    return is_dealt(place) && owners_[place] != group_->rank();
  }
  int owner(std::size_t place) const { return owners_[place]; }
  bool has_owners_of(const Shards& other) const { return owners_ == other.owners_; }

  /// Gives an owner to each that `needs_state` and has none. Every rank deals alike.
  void deal(const std::vector<Tensor>& parameters,
            const std::function<bool(std::size_t place)>& needs_state);

  /// That of all the ranks' gradients, from the norm of this one's.
  Tensor joint_norm(const Tensor& own) const;
  /// Gives every rank the values that the owners have stepped to.
  void share(const std::vector<Tensor>& parameters) const;

  void save(NamedTensors& state) const;
  /// False where the state is not a shard. Throws `ValueError` where it is another rank's.
  bool load(Entries& entries, std::size_t parameters);

 private:
  std::optional<dist::Group> group_;
  std::vector<int> owners_;  // -1 for none.
};

}  // namespace heddle::optim
