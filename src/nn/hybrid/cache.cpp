// A compressed cache's pages, and how its forks share them.
#include <heddle/nn/layers.h>

#include <algorithm>
#include <mutex>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/math.h"
#include "nn/hybrid/pass.h"
#include "runtime/program.h"

namespace heddle::nn {
namespace {

constexpr std::int64_t kPageEntries = 64;
constexpr std::int64_t kMostCachedRows = 1 << 29;

/// The tensors of that kind in a memory's tables and flags.
template <class Kind>
std::vector<Tensor*> tensors_of(CompressedMemory& memory, Kind kind) {
  std::vector<Tensor*> all;
  for (CompressedTables<Tensor>* part : {&memory.tables, &memory.flags})
    std::ranges::copy_if((part->*kind)(), std::back_inserter(all), &Tensor::defined);
  return all;
}
std::vector<Tensor*> paged_in(CompressedMemory& memory) {
  return tensors_of(memory, &CompressedTables<Tensor>::paged);
}
std::vector<Tensor*> rings_in(CompressedMemory& memory) {
  return tensors_of(memory, &CompressedTables<Tensor>::rings);
}

void refuse_capture(const char* name) {
  if (runtime::is_capturing_any())
    fail<UnsupportedError>(
        "{}: a cache keeps its counts on the host, so a graph cannot capture its use", name);
}

/// Of one page, or of one sequence.
std::int64_t bytes_of_each(const std::vector<Tensor*>& tables) {
  std::int64_t bytes = 0;
  for (const Tensor* table : tables)
    bytes +=
        element_count({table->shape().begin() + 1, table->shape().end()}) * size_of(table->dtype());
  return bytes;
}

}  // namespace

/// The pages of a cache and its forks. Its users hold the mutex.
class PagePool {
 public:
  /// It takes the paged tables, which have no pages yet.
  explicit PagePool(CompressedMemory memory) : memory_(std::move(memory)) {
    for (Tensor* ring : rings_in(memory_)) *ring = {};
  }

  std::recursive_mutex mutex;

  /// Puts its tables in a memory.
  void lend(CompressedMemory& memory) {
    for (int i = 0; i < 2; ++i) {
      *memory.tables.paged().at(i) = *memory_.tables.paged().at(i);
      *memory.flags.paged().at(i) = *memory_.flags.paged().at(i);
    }
  }
  std::int64_t page_bytes() { return bytes_of_each(paged_in(memory_)); }
  bool is_shared(std::int32_t page) const { return users_[page] > 1; }

  /// Sees that it has that many free pages. Where it grows, it at least doubles if it `doubles`.
  void provide(std::int64_t count, bool doubles) {
    const std::int64_t before = std::ssize(users_);
    if (count <= std::ssize(free_)) return;
    const std::int64_t pages =
        std::max(before + count - std::ssize(free_), doubles ? 2 * before : 0);
    HEDDLE_REQUIRE(pages <= kMostCachedRows / kPageEntries,
                   "CompressedCache: it cannot have more than 2^29 entries");
    for (Tensor* table : paged_in(memory_)) {
      Shape shape = table->shape();
      shape[0] = pages;
      const Tensor larger = zeros(shape, {table->dtype(), table->device()});
      larger.narrow(0, 0, before).copy_(table->narrow(0, 0, before));
      *table = larger;
    }
    users_.resize(pages);
    for (std::int64_t page = pages; page > before;)
      free_.push_back(static_cast<std::int32_t>(--page));
  }

  /// A free page, with the content of `source` if there is one.
  std::int32_t take(std::optional<std::int32_t> source = {}) {
    const std::int32_t page = free_.back();
    for (const Tensor* table : paged_in(memory_)) {
      if (source) (*table)[page].copy_((*table)[*source]);
    }
    free_.pop_back();
    users_[page] = 1;
    return page;
  }
  void share(std::int32_t page) { ++users_[page]; }
  void release(std::int32_t page) {
    if (--users_[page] == 0) free_.push_back(page);
  }

 private:
  CompressedMemory memory_;
  std::vector<std::int32_t> users_;
  std::vector<std::int32_t> free_;
};

class CompressedCache::State {
 public:
  State(const std::shared_ptr<Module>& owner, CompressedMemory memory, std::int64_t batch)
      : owner_(owner),
        pool_(std::make_shared<PagePool>(memory)),
        memory_(std::move(memory)),
        pages_(batch) {
    for (Tensor* table : paged_in(memory_)) *table = {};
  }

  /// Those of another's sequences.
  State(const State& other, const std::vector<std::int64_t>& sequences)
      : owner_(other.owner_), pool_(other.pool_), memory_(other.memory_), length_(other.length_) {
    const Tensor order = tensor(sequences, {.device = memory_.tables.recent.device()});
    for (Tensor* ring : rings_in(memory_)) *ring = index_select(*ring, 0, order);
    memory_.page_table = {};
    for (const std::int64_t sequence : sequences) pages_.push_back(other.pages_[sequence]);
    each_page([&](std::int32_t page) { pool_->share(page); });
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    const auto turn = lock();
    each_page([&](std::int32_t page) { pool_->release(page); });
  }

  /// The rest needs this, and so does making a state from this one.
  std::unique_lock<std::recursive_mutex> lock() const { return std::unique_lock(pool_->mutex); }

  void reorder(const std::vector<std::int64_t>& sequences) {
    State next(*this, sequences);
    std::swap(memory_, next.memory_);
    std::swap(pages_, next.pages_);
  }

  std::int64_t batch() const { return std::ssize(pages_); }
  std::int64_t length() const { return length_; }
  bool belongs_to(const std::shared_ptr<Module>& owner) const { return owner_.lock() == owner; }
  Device device() const { return memory_.tables.recent.device(); }

  std::int64_t bytes() {
    std::set<std::int32_t> pages;
    each_page([&](std::int32_t page) { pages.insert(page); });
    return std::ssize(pages) * pool_->page_bytes() + batch() * bytes_of_each(rings_in(memory_));
  }

  void reserve(std::int64_t length, bool doubles) {
    HEDDLE_REQUIRE(length >= 0 && length <= kMostCachedRows,
                   "CompressedCache: a length must be from 0 to 2^29, not {}", length);
    std::int64_t needed = 0;
    for (const auto& pages : pages_)
      needed += std::max<std::int64_t>(pages_for(length) - std::ssize(pages), 0) +
                (must_copy(pages, length) ? 1 : 0);
    pool_->provide(needed, doubles);
  }

  /// Calls `run` with a memory that has room for that many more tokens, and then counts them.
  Tensor append(std::int64_t tokens, const std::function<Tensor(const CompressedMemory&)>& run) {
    const std::int64_t length = length_ + tokens;
    reserve(length, true);
    try {
      take_pages(length);
      CompressedMemory memory = memory_;
      pool_->lend(memory);
      Tensor result = run(memory);
      length_ = length;
      return result;
    } catch (...) {
      drop_unused_pages();
      throw;
    }
  }

 private:
  std::int64_t entries_for(std::int64_t length) const {
    return memory_.page_positions == 0 ? 0 : length / (memory_.page_positions / kPageEntries);
  }
  std::int64_t pages_for(std::int64_t length) const {
    return ceil_div(entries_for(length), kPageEntries);
  }

  /// Whether reaching that length writes to a page that others have too.
  bool must_copy(const std::vector<std::int32_t>& pages, std::int64_t length) const {
    const std::int64_t entries = entries_for(length_);
    return entries_for(length) > entries && entries % kPageEntries != 0 &&
           pool_->is_shared(pages[entries / kPageEntries]);
  }

  void take_pages(std::int64_t length) {
    for (auto& pages : pages_) {
      if (must_copy(pages, length)) {
        std::int32_t& open = pages[length_ / memory_.page_positions];
        pool_->release(std::exchange(open, pool_->take(open)));
        memory_.page_table = {};
      }
      while (std::ssize(pages) < pages_for(length)) {
        pages.push_back(pool_->take());
        memory_.page_table = {};
      }
    }
    if (!memory_.page_table.defined()) memory_.page_table = upload_pages();
  }

  /// A fork would share a page past the length, and never copy it.
  void drop_unused_pages() {
    memory_.page_table = {};
    for (auto& pages : pages_) {
      for (; std::ssize(pages) > pages_for(length_); pages.pop_back()) pool_->release(pages.back());
    }
  }

  Tensor upload_pages() const {
    // Its rows stay multiples of 16 bytes, so every size is in one argument class.
    const std::int64_t width = round_up(std::ssize(pages_[0]) + 1, 4);
    std::vector<std::int32_t> table(batch() * width);
    for (std::int64_t i = 0; i < batch(); ++i)
      std::ranges::copy(pages_[i], table.begin() + i * width);
    return tensor(table, {.device = device()}).view({batch(), width});
  }

  template <class Visit>
  void each_page(const Visit& visit) const {
    for (const auto& pages : pages_) std::ranges::for_each(pages, visit);
  }

  /// A part of the layer, which a deep copy of it does not share.
  std::weak_ptr<Module> owner_;
  std::shared_ptr<PagePool> pool_;
  /// Without the paged tables, and with a page table only while it is up to date.
  CompressedMemory memory_;
  std::vector<std::vector<std::int32_t>> pages_;
  std::int64_t length_ = 0;
};

CompressedCache::CompressedCache(std::unique_ptr<State> state) : state_(std::move(state)) {}
CompressedCache::CompressedCache(CompressedCache&&) noexcept = default;
CompressedCache& CompressedCache::operator=(CompressedCache&&) noexcept = default;
CompressedCache::~CompressedCache() = default;

CompressedCache::State& CompressedCache::state() const {
  HEDDLE_REQUIRE(state_, "CompressedCache: it has been moved from");
  return *state_;
}

std::int64_t CompressedCache::batch() const {
  const auto turn = state().lock();
  return state().batch();
}

std::int64_t CompressedCache::length() const {
  const auto turn = state().lock();
  return state().length();
}

std::int64_t CompressedCache::bytes() const {
  const auto turn = state().lock();
  return state().bytes();
}

void CompressedCache::reserve(std::int64_t length) {
  refuse_capture("reserve");
  const auto turn = state().lock();
  state().reserve(length, false);
}

CompressedCache CompressedCache::fork() const {
  refuse_capture("fork");
  const auto turn = state().lock();
  std::vector<std::int64_t> all(batch());
  std::iota(all.begin(), all.end(), 0);
  return CompressedCache(std::make_unique<State>(state(), all));
}

void CompressedCache::reorder(const std::vector<std::int64_t>& sequences) {
  refuse_capture("reorder");
  const auto turn = state().lock();
  require_size("CompressedCache", "the batch", std::ssize(sequences));
  for (const std::int64_t sequence : sequences) {
    if (sequence < 0 || sequence >= batch())
      fail<IndexError>("CompressedCache: there is no sequence {} in a batch of {}", sequence,
                       batch());
  }
  state().reorder(sequences);
}

CompressedCache CompressedAttention::make_cache(std::int64_t batch) const {
  refuse_capture("make_cache");
  require_size("make_cache", "the batch", batch);
  const Device device = get_tensor("sinks").device();
  const DType dtype =
      autocast_dtype(device.target().backend).value_or(child<Linear>("kv_proj").dtype());
  tensors::require_library_dtype("make_cache", dtype);
  CompressedMemory memory{.page_positions = kPageEntries * own_.ratio.value_or(0)};
  CompressedTables<Shape> shapes = table_shapes(kind_, own_, memory.page_positions);
  const auto make = [&](auto kind_of_shapes, auto kind_of_tensors, std::int64_t count) {
    for (std::size_t i = 0; const Shape* shape : (shapes.*kind_of_shapes)()) {
      if (!shape->empty()) {
        HEDDLE_REQUIRE(count * shape->at(0) <= kMostCachedRows,
                       "make_cache: {} sequences of {} rows are more than 2^29", count,
                       shape->at(0));
        *(memory.tables.*kind_of_tensors)().at(i) =
            zeros(tensors::joined({count}, *shape), {dtype, device});
        *(memory.flags.*kind_of_tensors)().at(i) =
            zeros({count, shape->at(0)}, {DType::boolean, device});
      }
      ++i;
    }
  };
  make(&CompressedTables<Shape>::paged, &CompressedTables<Tensor>::paged, 0);
  make(&CompressedTables<Shape>::rings, &CompressedTables<Tensor>::rings, batch);
  // An index key is valid where its entry is.
  memory.flags.index.entries = {};
  return CompressedCache(std::make_unique<CompressedCache::State>(named_children().at(0).second,
                                                                  std::move(memory), batch));
}

Tensor CompressedAttention::forward(const Tensor& x, CompressedCache& cache,
                                    const Tensor& mask) const {
  const char* name = "CompressedAttention";
  require_tokens(name, x, width_);
  CompressedCache::State& state = cache.state();
  const auto turn = state.lock();
  HEDDLE_REQUIRE(state.belongs_to(named_children().at(0).second),
                 "{}: the cache is another layer's; each layer needs one from its own make_cache",
                 name);
  HEDDLE_REQUIRE(state.batch() == x.size(0),
                 "{}: the cache has a batch of {}, and the input one of {}", name, state.batch(),
                 x.size(0));
  refuse_capture(name);
  const TensorOptions numbers{DType::i32, x.device()};
  tensors::KeyTensors tokens = tensors::batch_tokens(name, x, mask, state.length());
  tokens.states = arange(x.size(0), numbers);
  tokens.sequences = tokens.states.unsqueeze(1).expand({x.size(0), x.size(1)}).flatten();
  tokens.offsets = arange(x.size(0) + 1, numbers) * x.size(1);
  return state.append(x.size(1), [&](const CompressedMemory& memory) {
    CompressedPass pass(tokens, state.length() + x.size(1), &memory);
    return pass.attend(*this, token_rows(x, tokens.valid), CompressedPass::Loss::none)
        .output.unflatten(0, {x.size(0), x.size(1)});
  });
}

}  // namespace heddle::nn
