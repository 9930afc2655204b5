#include "optim/shards.h"

#include <algorithm>

#include "dist/agreement.h"
#include "dist/bulk.h"
#include "dist/job.h"
#include "optim/rules.h"
#include "tensor/storage.h"

namespace heddle::optim {

Shards::Shards(const dist::Group& group, const std::vector<ParameterGroup>& groups) {
  if (group.size() == 1) return;
  std::vector<std::string> lines;
  for (const auto& [parameters, rule] : groups) {
    for (const Tensor& own : parameters) {
      lines.push_back(fmt::format("parameter {} of {} {} under {}{}", lines.size(), own.dtype(),
                                  to_string(own.shape()), name_of(rule),
                                  own.requires_grad() ? "" : ", frozen"));
    }
  }
  dist::require_same(group, "Optimizer", "their parameters", lines);
  group_ = group;
}

// The largest first, each to the rank that has the least.
void Shards::deal(const std::vector<Tensor>& parameters,
                  const std::function<bool(std::size_t)>& needs_state) {
  if (!group_) return;
  owners_.resize(parameters.size(), -1);
  std::vector<std::int64_t> loads(group_->size());
  std::multimap<const tensors::Storage*, std::size_t> dealt;
  const auto note = [&](std::size_t place) {
    loads[owners_[place]] += parameters[place].numel();
    dealt.emplace(tensors::region_of(parameters[place]).storage.get(), place);
  };
  std::vector<std::size_t> waiting;
  for (std::size_t place = 0; place < parameters.size(); ++place) {
    if (is_dealt(place)) {
      note(place);
    } else if (needs_state(place)) {
      waiting.push_back(place);
    }
  }
  std::ranges::stable_sort(waiting, std::greater(),
                           [&](std::size_t place) { return parameters[place].numel(); });
  for (const std::size_t place : waiting) {
    owners_[place] = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    // Two that share elements must both step them.
    const tensors::Region& region = tensors::region_of(parameters[place]);
    for (auto [other, end] = dealt.equal_range(region.storage.get()); other != end; ++other) {
      if (region.may_overlap(tensors::region_of(parameters[other->second])))
        owners_[place] = owners_[other->second];
    }
    note(place);
  }
}

Tensor Shards::joint_norm(const Tensor& own) const {
  if (!group_) return own;
  const Tensor squares = square(own);
  dist::Request request = dist::Requests(*group_).all_reduce(squares, Reduce::sum);
  request.purpose = " for an optimizer's norm";
  dist::Access::submit(*group_, std::move(request));
  return sqrt(squares);
}

void Shards::share(const std::vector<Tensor>& parameters) const {
  if (!group_) return;
  std::vector<std::vector<Tensor>> owned(group_->size());
  for (std::size_t place = 0; place < owners_.size(); ++place) {
    if (is_dealt(place)) owned[owners_[place]].push_back(parameters[place]);
  }
  for (int rank = 0; rank < group_->size(); ++rank)
    dist::broadcast_all(*group_, owned[rank], rank, " for an optimizer's step");
}

void Shards::save(NamedTensors& state) const {
  if (!group_) return;
  state.emplace_back("shard", tensor({group_->rank(), group_->size()}));
  state.emplace_back("owners", tensor(owners_));
}

bool Shards::load(Entries& entries, std::size_t parameters) {
  if (!entries.has("shard")) return false;
  const auto shard = entries.take("shard", {2}).to_vector<std::int64_t>();
  HEDDLE_REQUIRE(group_ && shard[0] == group_->rank() && shard[1] == group_->size(),
                 "load_state_dict: this is only the state of rank {} of {}; for another optimizer, "
                 "save its full_state_dict",
                 shard[0], shard[1]);
  owners_ = entries.take("owners", {static_cast<std::int64_t>(parameters)}).to_vector<int>();
  for (const int owner : owners_) {
    HEDDLE_REQUIRE(owner >= -1 && owner < group_->size(),
                   "load_state_dict: a parameter's owner is {}, which is no rank", owner);
  }
  return true;
}

}  // namespace heddle::optim
