#include "tensor/fuser/tally.h"

#include <algorithm>
#include <limits>

#include "tensor/reduction.h"

namespace heddle::tensors {
namespace {

using kernel::Value;

Value past_every_position(DType dtype) {
  return kernel::constant(dtype, dtype == DType::i32 ? std::numeric_limits<std::int32_t>::max()
                                                     : std::numeric_limits<std::int64_t>::max());
}

/// Combines neighbours in turn, which keeps both the rounding error and the latency low.
Value combine_all(const Reduction& op, std::span<const Value> parts) {
  const std::size_t half = parts.size() / 2;
  if (half == 0) return parts[0];
  const Value first = combine_all(op, parts.first(half));
  return op.combine(first, combine_all(op, parts.subspan(half)));
}

}  // namespace

Tally::Tally(const Expression::Step& step, DType positions)
    : step_(step),
      no_position_(past_every_position(positions)),
      value_(identity()),
      position_(no_position_) {}

Value Tally::identity() const { return step_.reduction->identity(step_.result); }

Value Tally::result() const { return step_.gives_position() ? Value(position_) : Value(value_); }

Value Tally::position_if_it_won(const Value& value, const Value& position,
                                const Value& winner) const {
  return select((value == winner) | (value != value), position, no_position_);
}

void Tally::take(const Value& value, const Value& position) {
  const Value winner = step_.reduction->combine(value_, value);
  if (step_.gives_position()) {
    position_ = min(position_if_it_won(value_, position_, winner),
                    position_if_it_won(value, position, winner));
  }
  value_ = winner;
}

void Tally::take(const std::vector<Batch>& batches) {
  std::vector<Value> totals;
  totals.reserve(batches.size());
  for (const Batch& batch : batches)
    totals.push_back(
        select(batch.present, combine_all(*step_.reduction, batch.values), identity()));
  const Value total = combine_all(*step_.reduction, totals);
  kernel::Variable first = no_position_;
  for (const auto& [values, positions, present] : batches) {
    kernel::Variable own = no_position_;
    for (std::size_t i = 0; i < positions.size(); ++i)
      own = min(own, position_if_it_won(values[i], positions[i], total));
    first = min(first, select(present, own, no_position_));
  }
  take(total, first);
}

bool Tally::share(const std::vector<Tally*>& tallies, int team, int stride) {
  const int neighbours = std::clamp(kernel::target().subgroup_size / stride, 1, team);
  for (Tally* tally : tallies) {
    for (int mask = neighbours / 2; mask > 0; mask /= 2) {
      const Value value = shuffle_xor(tally->value_, mask * stride);
      const Value position = tally->step_.gives_position()
                                 ? shuffle_xor(tally->position_, mask * stride)
                                 : Value(tally->position_);
      tally->take(value, position);
    }
  }
  const int groups = team / neighbours;
  if (groups == 1 || tallies.empty()) return false;

  const int teams = kernel::block_size() / team;
  const Value member = kernel::thread_index() / stride % team;
  const Value own_team =
      stride == 1 ? kernel::thread_index() / team : kernel::thread_index() % stride;
  const auto publish = [&](const Value& value) {
    const kernel::Shared<kernel::Dynamic> all(value.dtype(), std::int64_t{groups} * teams);
    all.store(member / neighbours * teams + own_team, value, {.when = member % neighbours == 0});
    return all;
  };
  std::vector<kernel::Shared<kernel::Dynamic>> arrays;
  for (const Tally* tally : tallies) {
    arrays.push_back(publish(tally->value_));
    if (tally->step_.gives_position()) arrays.push_back(publish(tally->position_));
  }
  kernel::barrier();
  auto next = arrays.begin();
  const auto collect = [&](std::vector<Value>& values) {
    for (int group = 0; group < groups; ++group)
      values.push_back(next->load(own_team + group * teams, 1));
    ++next;
  };
  for (Tally* tally : tallies) {
    Batch batch{{}, {}, kernel::constant(DType::boolean, true)};
    collect(batch.values);
    if (tally->step_.gives_position()) collect(batch.positions);
    tally->value_ = tally->identity();
    tally->position_ = tally->no_position_;
    tally->take({batch});
  }
  return true;
}

}  // namespace heddle::tensors
