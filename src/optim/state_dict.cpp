// An optimizer as named tensors. Checkpoints store these names, so they must stay readable.
#include <algorithm>
#include <cmath>

#include "dist/bulk.h"
#include "optim/entries.h"
#include "optim/state.h"
#include "runtime/no_capture.h"

namespace heddle::optim {
namespace {

std::string field_key(std::size_t group, const Rule& rule, std::string_view name) {
  return fmt::format("groups.{}.{}.{}", group, name_of(rule), name);
}

Tensor host_number(double value) { return from_host(&value, DType::f64, {}); }

ParameterState take_state(Entries& entries, std::size_t place, const Tensor& parameter,
                          const Rule& rule) {
  ParameterState own;
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", place, name); };
  own["step"] = entries.take(key("step"));
  for (const char* name : moments_of(rule)) own[name] = entries.take(key(name), parameter.shape());
  // The parameter may have had another dtype.
  if (entries.has(key("master"))) own["master"] = entries.take(key("master"), parameter.shape());
  if (entries.has(key("accumulated"))) {
    own["accumulated"] = entries.take(key("accumulated"), parameter.shape());
    own["micro_batches"] = entries.take(key("micro_batches"));
  }
  return own;
}

}  // namespace

NamedTensors Optimizer::state_dict() const {
  const State& state = *state_;
  const Numbers& numbers = state.numbers;
  NamedTensors all{{"steps", numbers.steps.detach()},
                   {"schedule", tensor(ScheduleCodec::encode(state.options.schedule))}};
  if (state.layout.has_sums()) all.emplace_back("window_weight", numbers.window_weight.detach());
  if (const auto most = state.options.max_grad_norm)
    all.emplace_back("max_grad_norm", host_number(*most));
  for (std::size_t group = 0; group < state.groups.size(); ++group) {
    Rule rule = state.groups[group].rule;
    all.emplace_back(field_key(group, rule, "parameters"),
                     host_number(static_cast<double>(state.groups[group].parameters.size())));
    for (const Field& own : fields_of(rule))
      all.emplace_back(field_key(group, rule, own.name), host_number(own.get()));
  }
  const bool has_weight = numbers.window_weight.item<double>() != 0;
  // A window may hold only micro-batches that weigh nothing.
  if (state.is_in_window && !has_weight && !state.has_captured_sums)
    all.emplace_back("weightless", host_number(1));
  for (const auto& [place, own] : state.layout.states(has_weight)) {
    for (const auto& [name, tensor] : own)
      all.emplace_back(fmt::format("{}.{}", place, name), tensor);
  }
  state.layout.shards().save(all);
  return all;
}

NamedTensors Optimizer::full_state_dict() const {
  State& state = *state_;
  const Device host("cpu");
  const auto copy = [&](const Tensor& own) {
    return empty(own.shape(), {own.dtype(), host}).copy_(own);
  };
  const std::optional<dist::Group> ranks = state.layout.shards().group();
  if (ranks) {
    HEDDLE_REQUIRE(!state.is_in_window,
                   "full_state_dict: gradients are being accumulated; step first");
    state.refresh("full_state_dict");
  }
  NamedTensors all;
  for (const auto& [name, own] : state_dict()) {
    if (name != "shard" && name != "owners") all.emplace_back(name, copy(own));
  }
  if (!ranks) return all;

  const std::map<std::string, Tensor> held(all.begin(), all.end());
  const Shards& shards = state.layout.shards();
  std::vector<std::vector<Tensor>> by_owner(ranks->size());
  std::size_t place = 0;
  const auto add = [&](const char* name, const Shape& shape, DType dtype) {
    const std::string key = fmt::format("{}.{}", place, name);
    by_owner[shards.owner(place)].push_back(
        shards.is_foreign(place) ? all.emplace_back(key, empty(shape, {dtype, host})).second
                                 : held.at(key));
  };
  for (const auto& [parameters, rule] : state.groups) {
    for (const Tensor& parameter : parameters) {
      if (shards.is_dealt(place)) {
        add("step", {}, DType::i32);
        for (const char* name : arrays_of(rule, parameter.dtype()))
          add(name, parameter.shape(), libs::wide_dtype(parameter.dtype()));
      }
      ++place;
    }
  }
  for (int rank = 0; rank < ranks->size(); ++rank)
    dist::broadcast_all(*ranks, by_owner[rank], rank, " for an optimizer's full_state_dict");
  std::ranges::sort(all, {}, &NamedTensors::value_type::first);
  return all;
}

void Optimizer::load_state_dict(const NamedTensors& given) {
  runtime::require_no_capture("load_state_dict", "do it between replays");
  State& state = *state_;
  Entries entries("optimizer", given);
  const auto steps = entries.take("steps").item<std::int64_t>();
  const bool accumulates = entries.has("window_weight");
  const bool is_weightless =
      accumulates && entries.has("weightless") && entries.take("weightless").item<bool>();
  const double window_weight = accumulates ? entries.take("window_weight").item<double>() : 0;
  OptimizerOptions options{
      ScheduleCodec::decode(entries.take("schedule", {4}).to_vector<double>())};
  if (entries.has("max_grad_norm"))
    options.max_grad_norm = entries.take("max_grad_norm").item<double>();
  require_valid(options);

  std::vector<ParameterGroup> groups = state.groups;
  ParameterStates states;
  std::size_t place = 0;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    auto& [parameters, rule] = groups[group];
    const auto count = entries.take(field_key(group, rule, "parameters")).item<double>();
    HEDDLE_REQUIRE(count == static_cast<double>(parameters.size()),
                   "load_state_dict: group {} had {} parameters, and now has {}", group, count,
                   parameters.size());
    for (const Field& own : fields_of(rule))
      own.set(entries.take(field_key(group, rule, own.name)).item<double>());
    require_valid(rule);
    for (const Tensor& parameter : parameters) {
      if (entries.has(fmt::format("{}.step", place)))
        states[place] = take_state(entries, place, parameter, rule);
      ++place;
    }
  }
  Shards shards = state.layout.shards();
  const bool is_shard = shards.load(entries, place);
  entries.require_all_taken();
  for (std::size_t own = 0; is_shard && own < place; ++own) {
    HEDDLE_REQUIRE(states.contains(own) == (shards.is_dealt(own) && !shards.is_foreign(own)),
                   "load_state_dict: the shard does not hold parameter {} as its owners say", own);
  }

  const auto has_place = [&](const auto& own) {
    return state.layout.has(own.first) || shards.is_foreign(own.first);
  };
  if (shards.has_owners_of(state.layout.shards()) && state.layout.suits(groups) &&
      std::ranges::all_of(states, has_place)) {
    state.layout.load(states);
  } else {
    state.lay_out(groups, states, shards);
  }
  if (accumulates && !state.layout.has_sums()) state.layout.allocate_sums();
  state.numbers.steps.fill_(steps);
  state.numbers.window_weight.fill_(window_weight);
  state.is_in_window = window_weight != 0 || is_weightless;
  state.window_began = next_moment();
  state.set_options(options);
  state.set_groups(std::move(groups));
}

}  // namespace heddle::optim
