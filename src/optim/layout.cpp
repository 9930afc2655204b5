#include "optim/layout.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/checks.h"
#include "tensor/layout.h"

namespace heddle::optim {
namespace {

Strides order_of(const Tensor& parameter) {
  return tensors::dense_strides_like(tensors::region_of(parameter));
}

bool needs_state(const Tensor& parameter) {
  return parameter.requires_grad() || parameter.grad().defined();
}

void require_steppable(const Rule& rule, std::size_t place, const Tensor& parameter) {
  if (!is_floating(parameter.dtype()) || size_of(parameter.dtype()) == 1) {
    fail<UnsupportedError>("{}: parameter {} holds {}, and must hold f16, bf16, f32 or f64",
                           name_of(rule), place, parameter.dtype());
  }
  HEDDLE_REQUIRE(
      !std::holds_alternative<Muon>(rule) || parameter.dim() == 2,
      "Muon: parameter {} has the shape {}, and is no matrix; put it in a group with AdamW", place,
      to_string(parameter.shape()));
}

/// One launch steps a bucket's members at the same time, so they cannot share elements.
bool overlaps(std::span<const Bucket::Member> members, const Tensor& parameter) {
  return std::ranges::any_of(members, [&](const Bucket::Member& member) {
    return tensors::region_of(member.parameter).may_overlap(tensors::region_of(parameter));
  });
}

bool has_overlaps(std::span<const Bucket::Member> members) {
  std::vector<const tensors::Storage*> storages;
  storages.reserve(members.size());
  for (const Bucket::Member& member : members) {
    const tensors::Storage* own = tensors::region_of(member.parameter).storage.get();
    if (std::ranges::count(storages, own) > 0 &&
        overlaps(members.first(storages.size()), member.parameter))
      return true;
    storages.push_back(own);
  }
  return false;
}

void allocate(Bucket& bucket, const Rule& rule, const Device& device) {
  bucket.arrays = arrays_of(rule, bucket.dtype);
  if (!bucket.arrays.empty())
    bucket.state =
        zeros({std::ssize(bucket.arrays) * bucket.bundle.length()}, {bucket.wide(), device});
  bucket.counts =
      zeros({static_cast<int>(Count::count), bucket.bundle.blocks()}, {DType::i32, device});
  if (!std::holds_alternative<LAMB>(rule)) return;
  std::vector<std::int64_t> offsets;
  for (const Bundle::Member& member : bucket.bundle.members())
    offsets.push_back(member.first_block);
  offsets.push_back(bucket.bundle.blocks());
  bucket.block_offsets = tensor(offsets, {.device = device});
}

}  // namespace

std::vector<Tensor> parameters_of(const std::vector<ParameterGroup>& groups) {
  std::vector<Tensor> all;
  for (const ParameterGroup& group : groups)
    all.insert(all.end(), group.parameters.begin(), group.parameters.end());
  return all;
}

std::vector<const char*> arrays_of(const Rule& rule, DType dtype) {
  std::vector<const char*> names = moments_of(rule);
  if (size_of(dtype) == 2) names.push_back("master");
  return names;
}

Tensor Bucket::part(const Tensor& all, std::size_t member, std::size_t array) const {
  const std::int64_t start = static_cast<std::int64_t>(array) * bundle.length();
  return tensors::Access::tensor({tensors::region_of(all).storage,
                                  start + bundle.members()[member].offset, members[member].shape,
                                  members[member].strides});
}

Tensor Bucket::count(std::size_t member, Count which) const {
  const auto& all = bundle.members();
  const std::int64_t end = member + 1 < all.size() ? all[member + 1].first_block : bundle.blocks();
  return counts[static_cast<int>(which)].slice(0, all[member].first_block, end);
}

Layout::Layout(const std::vector<ParameterGroup>& groups, const ParameterStates& kept,
               Shards shards)
    : shards_(std::move(shards)) {
  const std::vector<Tensor> all = parameters_of(groups);
  const auto is_stepped = [&](std::size_t place) {
    return needs_state(all[place]) || kept.contains(place) || shards_.is_dealt(place);
  };
  shards_.deal(all, is_stepped);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const Rule& rule = groups[group].rule;
    for (const Tensor& parameter : groups[group].parameters) {
      const std::size_t place = has_.size();
      if (is_stepped(place)) require_steppable(rule, place, parameter);
      has_.push_back(is_stepped(place) && !shards_.is_foreign(place));
      if (shards_.is_foreign(place)) foreign_dtypes_[place] = parameter.dtype();
      if (!has_.back()) continue;
      if (device_)
        tensors::require_same_device("Optimizer", buckets_[0].members[0].parameter, parameter);
      device_ = parameter.device();
      const Bucket::Member member{place, parameter, parameter.shape(), order_of(parameter)};
      auto bucket = std::ranges::find_if(buckets_, [&](const Bucket& own) {
        // Muon's matrices are multiplied as one batch.
        const Bucket::Member& first = own.members[0];
        const bool is_alike = first.shape == member.shape && first.strides == member.strides;
        return own.group == group && own.dtype == parameter.dtype() &&
               own.bundle.has_room(device_->target(), parameter.numel()) &&
               (is_alike || !std::holds_alternative<Muon>(rule)) &&
               !overlaps(own.members, parameter);
      });
      if (bucket == buckets_.end()) bucket = buckets_.insert(bucket, {group, parameter.dtype()});
      bucket->members.push_back(member);
      bucket->bundle.add(device_->target(), parameter.numel());
    }
  }
  for (Bucket& bucket : buckets_) allocate(bucket, groups[bucket.group].rule, *device_);
}

bool Layout::suits(const std::vector<ParameterGroup>& groups) const {
  std::size_t place = 0;
  for (const ParameterGroup& group : groups) {
    for (const Tensor& parameter : group.parameters) {
      if (shards_.is_foreign(place) ? foreign_dtypes_.at(place) != parameter.dtype()
                                    : !has(place) && needs_state(parameter))
        return false;
      ++place;
    }
  }
  return std::ranges::all_of(buckets_, [&](const Bucket& bucket) {
    const auto is_same = [&](const Bucket::Member& member) {
      const Tensor& now = member.parameter;
      return now.dtype() == bucket.dtype && now.shape() == member.shape &&
             now.device() == device_ &&
             (now.strides() == member.strides || order_of(now) == member.strides);
    };
    return std::ranges::equal(bucket.arrays, arrays_of(groups[bucket.group].rule, bucket.dtype),
                              std::equal_to<std::string_view>()) &&
           std::ranges::all_of(bucket.members, is_same) && !has_overlaps(bucket.members);
  });
}

void Layout::allocate_sums() {
  std::vector<Tensor> all;
  all.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_)
    all.push_back(empty({bucket.bundle.length()}, {bucket.wide(), device_}));
  for (std::size_t i = 0; i < all.size(); ++i) buckets_[i].sums = all[i].zero_();
  has_sums_ = true;
}

void Layout::clear_sums() const {
  for (const Bucket& bucket : buckets_) {
    if (bucket.sums.defined()) bucket.sums.zero_();
    bucket.counts[static_cast<int>(Count::micro_batches)].zero_();
  }
}

ParameterStates Layout::states(bool with_sums) const {
  ParameterStates states;
  for (const Bucket& bucket : buckets_) {
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      ParameterState& own = states[bucket.members[i].place];
      own["step"] = bucket.count(i, Count::steps)[0];
      for (std::size_t array = 0; array < bucket.arrays.size(); ++array)
        own[bucket.arrays[array]] = bucket.part(bucket.state, i, array);
      if (!with_sums || !has_sums()) continue;
      own["micro_batches"] = bucket.count(i, Count::micro_batches)[0];
      own["accumulated"] = bucket.part(bucket.sums, i);
    }
  }
  return states;
}

void Layout::load(const ParameterStates& states) {
  const auto is_in_window = [](const auto& own) { return own.second.contains("accumulated"); };
  if (!has_sums() && std::ranges::any_of(states, is_in_window)) allocate_sums();
  for (const Bucket& bucket : buckets_) {
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      const auto given = states.find(bucket.members[i].place);
      const auto fill = [&](const Tensor& own, const char* name) {
        const bool is_given = given != states.end() && given->second.contains(name);
        is_given ? own.copy_(given->second.at(name).detach()) : own.zero_();
      };
      fill(bucket.count(i, Count::steps), "step");
      fill(bucket.count(i, Count::micro_batches), "micro_batches");
      for (std::size_t array = 0; array < bucket.arrays.size(); ++array)
        fill(bucket.part(bucket.state, i, array), bucket.arrays[array]);
      if (has_sums()) fill(bucket.part(bucket.sums, i), "accumulated");
    }
  }
}

}  // namespace heddle::optim
