#include "tensor/autograd/memo.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "tensor/modes.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

// An activation that is written from primitives fits, and backward's kernels stay bound by memory.
constexpr int kMostRecomputedCalls = 16;

/// For every memo, and each storage's link to one. It comes after a queue's lock, and no memory is
/// freed under it.
std::mutex& memo_mutex() {
  static auto& mutex = *new std::mutex;
  return mutex;
}

Tensor whole_of(const std::shared_ptr<Storage>& storage) {
  return Access::tensor({storage, 0, {storage->count}, {1}});
}

bool writes_to(const Record& record, const Storage& storage) {
  return std::ranges::any_of(record.writes,
                             [&](const Region& write) { return write.storage.get() == &storage; });
}

}  // namespace

Tensor Recomputed::find(const Memo& memo) const {
  for (const auto& [known, values] : entries_) {
    if (known.lock().get() == &memo) return values;
  }
  return {};
}

void Recomputed::add(const std::shared_ptr<Memo>& memo, const Tensor& values) {
  entries_.emplace_back(memo, values);
}

void Recomputed::drop_unneeded() {
  std::erase_if(entries_, [](const auto& entry) { return entry.first.expired(); });
  while (std::ssize(entries_) > kMostRecomputedCalls) entries_.pop_front();
}

/// Looks among the queued records for a recipe that takes no more memory than its result would.
class Memo::Search {
 public:
  Search(std::span<const Record> records, std::int64_t count, Keeping how)
      : records_(records),
        count_(count),
        most_held_(count / 2 + (how == Keeping::recomputed_to_free ? 0 : count)) {}

  std::shared_ptr<Memo> recipe_for(const std::shared_ptr<Storage>& storage, int depth = 0) {
    const auto writes_it = [&](const Record& record) { return writes_to(record, *storage); };
    const auto writer = std::ranges::find_if(records_, writes_it);
    if (depth == kMostRecomputedCalls || writer == records_.end() || !writer->is_pointwise() ||
        !writer->writes[0].fills_storage() || std::any_of(writer + 1, records_.end(), writes_it))
      return nullptr;

    auto recipe = std::make_shared<Recipe>(Recipe{*writer});
    recipe->record.writes[0].storage = nullptr;
    for (Region& read : recipe->record.reads) {
      const auto input = std::exchange(read.storage, nullptr);
      const auto changes_it = [&](const Record& record) { return writes_to(record, *input); };
      if (std::any_of(writer, records_.end(), changes_it)) return nullptr;
      const auto memo = memo_for_input(input, depth);
      if (!memo) return nullptr;
      if (memo->recipe_ && std::ranges::count(recipe->inputs, memo) == 0)
        recipe->calls += memo->recipe_->calls;
      recipe->inputs.push_back(memo);
    }
    if (recipe->calls > kMostRecomputedCalls) return nullptr;
    for (const auto& input : recipe->inputs) input->starts_recipe_ = true;
    return seen_.emplace_back(attach(storage, std::move(recipe)));
  }

  /// They may be the last references, so they have to outlive the locks.
  std::vector<std::shared_ptr<Memo>> take_seen() { return std::move(seen_); }

 private:
  std::shared_ptr<Memo> memo_for_input(const std::shared_ptr<Storage>& storage, int depth) {
    if (storage->exposed || storage->unwatched) return nullptr;
    if (auto known = storage->memo.lock()) return seen_.emplace_back(std::move(known));
    const bool is_small = storage->count <= count_ / 2;
    if (!storage->has_memory() && !is_small) return recipe_for(storage, depth + 1);
    newly_held_ += storage->count;
    if (newly_held_ > most_held_) return nullptr;
    return seen_.emplace_back(attach(storage, nullptr));
  }

  const std::span<const Record> records_;
  const std::int64_t count_;
  const std::int64_t most_held_;
  std::int64_t newly_held_ = 0;
  std::vector<std::shared_ptr<Memo>> seen_;
};

Memo::Memo(const std::shared_ptr<Storage>& storage)
    : storage_(storage),
      queue_(storage->queue),
      dtype_(storage->dtype),
      count_(storage->count),
      capture_(runtime::capture_fate(storage->queue.stream())) {}

std::shared_ptr<Memo> Memo::attach(const std::shared_ptr<Storage>& storage,
                                   std::shared_ptr<const Recipe> recipe) {
  auto memo = std::make_shared<Memo>(storage);
  if (!recipe) memo->held_ = whole_of(storage);
  memo->recipe_ = std::move(recipe);
  storage->memo = memo;
  storage->has_memo = true;
  return memo;
}

std::shared_ptr<const Memo::Recipe> Memo::hold() {
  if (recipe_) held_ = whole_of(storage_.lock());
  return std::exchange(recipe_, nullptr);
}

std::shared_ptr<Memo> Memo::of(const std::shared_ptr<Storage>& storage, Keeping how) {
  std::shared_ptr<Memo> memo;
  std::vector<std::shared_ptr<Memo>> seen;
  if (how != Keeping::stored && !storage->has_memory()) {
    storage->queue.inspect([&](std::span<const Record> records) {
      const std::scoped_lock lock(memo_mutex());
      memo = storage->memo.lock();
      if (memo) return;
      Search search(records, storage->count, how);
      memo = search.recipe_for(storage);
      if (memo) memo->outlives_memory_ = how == Keeping::recomputed_to_free;
      seen = search.take_seen();
    });
    if (memo) return memo;
  }
  std::shared_ptr<const Recipe> dropped;
  const std::scoped_lock lock(memo_mutex());
  memo = storage->memo.lock();
  if (!memo) return attach(storage, nullptr);
  dropped = memo->hold();
  return memo;
}

void Memo::note_stored(Storage& storage) {
  if (!storage.has_memo) return;
  std::shared_ptr<Memo> memo;
  std::shared_ptr<const Recipe> dropped;
  const std::scoped_lock lock(memo_mutex());
  memo = storage.memo.lock();
  if (memo && !memo->outlives_memory_) dropped = memo->hold();
}

void Memo::before_write(const std::shared_ptr<Storage>& storage) {
  const auto capture = runtime::capture_fate(storage->queue.stream());
  if (capture) storage->unwatched = true;
  if (!storage->has_memo) return;
  std::shared_ptr<Memo> memo;
  std::unique_lock lock(memo_mutex());
  memo = storage->memo.lock();
  if (memo && memo->starts_recipe_ && !memo->recipe_) {
    lock.unlock();
    const ModeScope scope;
    modes() = {.grad = false, .in_operator = true};
    // In a capture the copy would be made at each replay, from what the one before had written.
    const Tensor copy =
        !capture || capture == memo->capture_ ? whole_of(storage).clone() : Tensor();
    lock.lock();
    memo->held_ = copy;
  }
  storage->memo.reset();
  storage->has_memo = false;
}

Tensor Memo::values(Recomputed& recomputed) {
  std::unique_lock lock(memo_mutex());
  if (held_.defined()) return held_;
  const std::shared_ptr<const Recipe> recipe = recipe_;
  const bool will_be_stored = outlives_memory_;
  lock.unlock();
  if (!recipe) {
    fail<Error>(
        "backward: a value that it needs is written by a graph that was captured after the forward "
        "pass; run the forward pass again");
  }
  if (Tensor known = recomputed.find(*this); known.defined()) return known;

  Record record = recipe->record;
  std::vector<Tensor> inputs;  // Held until the record is queued.
  Recomputed own;              // Steps that were kept for other nodes would be stored with it.
  for (std::size_t i = 0; i < record.reads.size(); ++i) {
    inputs.push_back(recipe->inputs[i]->values(will_be_stored ? own : recomputed));
    record.reads[i].storage = region_of(inputs.back()).storage;
  }
  Tensor result = make_result(queue_, dtype_, {count_});
  record.writes[0].storage = region_of(result).storage;
  queue_.submit(std::move(record));
  recomputed.add(shared_from_this(), result);
  return result;
}

}  // namespace heddle::tensors
