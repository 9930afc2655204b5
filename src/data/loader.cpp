#include <heddle/data/loader.h>
#include <heddle/tensor/factories.h>

#include <atomic>
#include <limits>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "data/access.h"
#include "data/interruptions.h"
#include "data/prefetcher.h"
#include "data/recipe.h"
#include "io/quote.h"
#include "runtime/program.h"

namespace heddle::data {
namespace {

using NamedNumbers = std::vector<std::pair<std::string, std::int64_t>>;

constexpr std::int64_t kMostEpochs = std::numeric_limits<std::int64_t>::max() / 2;

NamedNumbers what_fixes_order(const Recipe& recipe) {
  const LoaderOptions& options = recipe.options();
  return {{"seed", static_cast<std::int64_t>(options.seed)},
          {"length", recipe.samples()},
          {"batch_size", recipe.joined_batch_size()},
          {"shuffle", options.shuffle},
          {"drop_last", options.drop_last}};
}

Position saved_position(const NamedTensors& state, const Recipe& recipe) {
  std::map<std::string, std::int64_t> numbers;
  for (const auto& [name, value] : state) {
    HEDDLE_REQUIRE(value.defined() && value.dtype() == DType::i64 && value.numel() == 1,
                   "load_state_dict: {} is not one i64, so this is no loader's state",
                   io::quote(name));
    HEDDLE_REQUIRE(numbers.emplace(name, value.item<std::int64_t>()).second,
                   "load_state_dict: the state has {} twice", io::quote(name));
  }
  const auto take = [&](const std::string& name) {
    const auto found = numbers.extract(name);
    HEDDLE_REQUIRE(found, "load_state_dict: '{}' is missing, so this is no loader's state", name);
    return found.mapped();
  };
  const Position position{take("epoch"), take("batches")};
  for (const auto& [name, own] : what_fixes_order(recipe)) {
    const std::int64_t saved = take(name);
    HEDDLE_REQUIRE(saved == own,
                   "load_state_dict: the state has {} {} but this loader has {}, so the batches "
                   "would differ; make the loader as it was, or start an epoch with set_epoch",
                   name, saved, own);
  }
  HEDDLE_REQUIRE(numbers.empty(), "load_state_dict: a loader's state has no {}",
                 io::quote(numbers.begin()->first));
  return position;
}

/// Refuses a second user. A lock would hang where that is a callback of the first.
class SoleUse {
 public:
  SoleUse(std::atomic<bool>& in_use, const char* operation) : in_use_(in_use) {
    HEDDLE_REQUIRE(!in_use_.exchange(true),
                   "{}: another call is using the loader; give each thread its own", operation);
  }
  SoleUse(const SoleUse&) = delete;
  SoleUse& operator=(const SoleUse&) = delete;
  ~SoleUse() { in_use_ = false; }

 private:
  std::atomic<bool>& in_use_;
};

}  // namespace

struct Loader::State {
  explicit State(std::shared_ptr<Recipe> made) : recipe(std::move(made)), prefetcher(recipe) {}

  Position position() const {
    const std::scoped_lock lock(mutex_);
    return position_;
  }

  void set_position(Position position, bool by_taking = false) {
    const std::scoped_lock lock(mutex_);
    position_ = position;
    has_taken_ = by_taking;
  }

  void leave_loop() {
    const std::scoped_lock lock(mutex_);
    if (has_taken_ && position_.batch == recipe->batches()) position_ = {position_.epoch + 1, 0};
  }

  void jump(const char* operation, Position to) {
    HEDDLE_REQUIRE(to.epoch >= 0 && to.epoch <= kMostEpochs, "{}: there is no epoch {}", operation,
                   to.epoch);
    HEDDLE_REQUIRE(to.batch >= 0 && to.batch <= recipe->batches(),
                   "{}: {} batches cannot have been taken of an epoch of {}", operation, to.batch,
                   recipe->batches());
    const SoleUse use(in_use, operation);
    prefetcher.discard();
    set_position(to);
  }

  const std::shared_ptr<Recipe> recipe;
  Prefetcher prefetcher;
  std::atomic<bool> in_use = false;
  std::atomic<std::uint64_t> latest_loop = 0;

 private:
  mutable std::mutex mutex_;
  Position position_;
  bool has_taken_ = false;
};

Loader::Loader(const Dataset& dataset, LoaderOptions options)
    : state_(std::make_unique<State>(std::make_shared<Recipe>(dataset, std::move(options)))) {}

Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

std::int64_t Loader::size() const { return state_->recipe->batches(); }
std::int64_t Loader::epoch() const { return state_->position().epoch; }
void Loader::set_epoch(std::int64_t epoch) { state_->jump("set_epoch", {epoch, 0}); }

std::optional<Batch> Loader::next() {
  HEDDLE_REQUIRE(!runtime::is_capturing_any(),
                 "loader: a graph cannot record taking a batch, so its replays would reuse this "
                 "one; copy each batch into the graph's inputs before a replay");
  const SoleUse use(state_->in_use, "loader");
  const Position position = state_->position();
  if (position.batch == size()) {
    state_->set_position({position.epoch + 1, 0});
    return {};
  }
  state_->recipe->keep_pace();
  std::optional<Batch> batch = state_->prefetcher.take(position);
  if (!batch) {
    Interruptions interruptions;
    batch = state_->recipe->make(position, [&] {
      interruptions.poll();
      return true;
    });
  }
  state_->set_position({position.epoch, position.batch + 1}, /*by_taking=*/true);
  return batch;
}

NamedTensors Loader::state_dict() const {
  const Position position = state_->position();
  NamedNumbers numbers = what_fixes_order(*state_->recipe);
  numbers.insert(numbers.begin(), {{"epoch", position.epoch}, {"batches", position.batch}});
  NamedTensors state;
  for (const auto& [name, number] : numbers)
    state.emplace_back(name, from_host(&number, DType::i64, {}));
  return state;
}

void Loader::load_state_dict(const NamedTensors& state) {
  state_->jump("load_state_dict", saved_position(state, *state_->recipe));
}

std::uint64_t Loader::begin_loop() { return ++state_->latest_loop; }

std::optional<Batch> Loader::next_of(std::uint64_t loop) {
  HEDDLE_REQUIRE(loop == state_->latest_loop,
                 "loader: a later loop has moved its position; give each loop its own loader");
  return next();
}

void Loader::leave_loop(std::uint64_t loop) noexcept {
  if (loop == state_->latest_loop) state_->leave_loop();
}

std::uint64_t Access::begin_loop(Loader& loader) {
  loader.state_->leave_loop();
  return loader.begin_loop();
}

Prefetcher& Access::prefetcher(Loader& loader) { return loader.state_->prefetcher; }

}  // namespace heddle::data
