#include "libs/fft/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "base/math.h"
#include "libs/fft/butterfly.h"
#include "libs/views.h"
#include "runtime/program.h"

namespace heddle::fft {
namespace {

constexpr std::array kSmallPrimes{13, 11, 7, 5, 3, 2};
// A pass of a long transform reads columns, and a block takes this many so that it uses whole
// sectors.
constexpr int kFewestColumns = 8;
constexpr std::size_t kMostPlans = 64;
constexpr std::int64_t kMostPlanBytes = 256 << 20;

using Table = std::vector<std::complex<double>>;

/// Few and even factors of at most `largest`, or else primes, in falling order. None for a number
/// that is not smooth.
std::vector<int> even_factors(std::int64_t n, int largest) {
  std::vector<int> primes;
  for (const int prime : kSmallPrimes) {
    for (; n % prime == 0; n /= prime) primes.push_back(prime);
  }
  if (n > 1) return {};
  for (std::size_t count = 1;; ++count) {
    std::vector<std::int64_t> factors(count, 1);
    for (const int prime : primes) *std::ranges::min_element(factors) *= prime;
    std::ranges::sort(factors, std::greater());
    const auto fits = [&](std::int64_t factor) {
      return factor <= largest || std::ranges::count(kSmallPrimes, factor) > 0;
    };
    if (std::ranges::all_of(factors, fits)) return {factors.begin(), factors.end()};
  }
}

std::vector<int> pass_lengths(std::int64_t size, const Capacity& capacity) {
  return even_factors(size,
                      size <= capacity.points ? capacity.points : capacity.points / kFewestColumns);
}

/// The smooth size that holds a convolution of that length at the least cost.
std::int64_t convolution_size(std::int64_t length, const Capacity& capacity, int largest_radix) {
  std::vector<std::int64_t> sizes{1};
  const std::int64_t least = 2 * length - 1;
  for (const int prime : {2, 3, 5, 7}) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] * prime < 2 * least) sizes.push_back(sizes[i] * prime);
    }
  }
  std::erase_if(sizes, [&](std::int64_t size) { return size < least; });
  return std::ranges::min(sizes, {}, [&](std::int64_t size) {
    double cost = 0;
    for (const int pass : pass_lengths(size, capacity)) {
      // Uneven radices leave threads idle.
      const std::vector<int> radices = even_factors(pass, largest_radix);
      cost += size > capacity.points ? 4 : 1;
      for (const int radix : radices) cost += 0.5 + 0.5 * radices.front() / radix;
    }
    return cost * static_cast<double>(size);
  });
}

View upload(const Stream& stream, DType real, const Table& table) {
  View view = libs::scratch(stream, real, {std::ssize(table), 2});
  if (real == DType::f64) {
    stream.write(view.buffer(), table.data());
  } else {
    const std::vector<std::complex<float>> rounded(table.begin(), table.end());
    stream.write(view.buffer(), rounded.data());
  }
  return view;
}

Table roots(std::int64_t count, std::int64_t step, std::int64_t n) {
  Table table(count);
  for (std::int64_t k = 0; k < count; ++k) table[k] = root_of_unity(k * step, n);
  return table;
}

Pass make_pass(const Stream& stream, DType real, int length, int largest_radix, bool convolves) {
  const std::vector<int> radices = even_factors(length, largest_radix);
  Table table;
  const auto add_stages = [&](const std::vector<int>& order) {
    for (int done = 1; const int radix : order) {
      for (int j = 1; j < radix && done > 1; ++j)
        std::ranges::copy(roots(done, j, std::int64_t{done} * radix), std::back_inserter(table));
      done *= radix;
    }
  };
  add_stages(radices);
  if (convolves) add_stages({radices.rbegin(), radices.rend()});
  return {length, radices, table.empty() ? View() : upload(stream, real, table)};
}

Plan make_plan(const Stream& stream, DType real, std::int64_t length, int largest_radix) {
  const Capacity capacity(stream.device().target(), real);
  const bool convolves = even_factors(length, largest_radix).empty();
  const std::int64_t size = convolves ? convolution_size(length, capacity, largest_radix) : length;
  Plan plan{size, size};
  const std::vector<int> lengths = pass_lengths(size, capacity);
  for (const int each : lengths)
    plan.passes.push_back(
        make_pass(stream, real, each, largest_radix, convolves && lengths.size() == 1));
  if (lengths.size() > 1) {
    constexpr std::int64_t kFine = 1 << Plan::kFineBits;
    plan.coarse = upload(stream, real, roots(ceil_div(size, kFine), kFine, size));
    plan.fine = upload(stream, real, roots(kFine, 1, size));
  }
  if (!convolves) return plan;

  // j * k = (j^2 + k^2 - (k - j)^2) / 2, so the transform is a convolution between two chirps.
  Table chirp(length);
  Table kernel(size);
  for (std::int64_t k = 0; k < length; ++k) {
    chirp[k] = root_of_unity(k * k, 2 * length);
    kernel[k] = kernel[(size - k) % size] = std::conj(chirp[k]);
  }
  const View spectrum = upload(stream, real, kernel);
  const View line = libs::with_axis(spectrum, 0);
  run_plan(stream, plan, {.out = line, .x = line, .scale = 1 / static_cast<double>(size)},
           {largest_radix});
  plan.length = length;
  plan.chirp = upload(stream, real, chirp);
  plan.spectrum = spectrum;
  return plan;
}

class PlanCache {
 public:
  struct Key {
    Device device;
    DType real;
    std::int64_t length;
    int largest_radix;

    friend bool operator==(const Key&, const Key&) = default;
  };

  /// It is never destroyed, as the devices may close first.
  static PlanCache& instance() {
    static auto& cache = *new PlanCache;
    return cache;
  }

  std::shared_ptr<const Plan> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = std::ranges::find(entries_, key, &Entry::first);
    if (entry == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->second;
  }

  void add(const Key& key, std::shared_ptr<const Plan> plan) {
    // Freeing memory can call a listener, so these go after the lock.
    std::list<Entry> dropped;
    const std::scoped_lock lock(mutex_);
    entries_.emplace_front(key, std::move(plan));
    std::int64_t bytes = 0;
    std::size_t count = 0;
    auto end = entries_.begin();
    for (; end != entries_.end(); ++end) {
      const Plan& kept = *end->second;
      bytes += kept.chirp.buffer().bytes() + kept.spectrum.buffer().bytes() +
               kept.coarse.buffer().bytes();
      ++count;
      if (count > 1 && (count > kMostPlans || bytes > kMostPlanBytes)) break;
    }
    dropped.splice(dropped.end(), entries_, end, entries_.end());
  }

  std::size_t size() {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
  }

  void clear() {
    std::list<Entry> dropped;
    const std::scoped_lock lock(mutex_);
    dropped.swap(entries_);
  }

 private:
  using Entry = std::pair<Key, std::shared_ptr<const Plan>>;

  std::mutex mutex_;
  std::list<Entry> entries_;  // The latest first.
};

}  // namespace

std::string Tiling::name() const {
  return fmt::format("radix_{}_lines_{}", largest_radix, line_halves / 2.0);
}

Capacity::Capacity(const Target& target, DType real)
    : threads(std::min(target.max_block_threads, 512)),
      // Half of 128 registers. A core's compiler takes too long over more code.
      thread_points(target.has(Feature::serial_blocks) ? 8 : 128 / size_of(real)),
      // A quarter of the shared memory is left for padding.
      points(std::min(threads * thread_points, target.shared_bytes * 3 / 8 / size_of(real))) {}

std::shared_ptr<const Plan> find_plan(const Stream& stream, DType real, std::int64_t length,
                                      int largest_radix) {
  const PlanCache::Key key{stream.device(), real, length, largest_radix};
  if (auto plan = PlanCache::instance().find(key)) return plan;
  // A capture must record none of this, and the plan must be ready for any stream.
  const Stream own = runtime::is_capturing_any() ? Stream(stream.device()) : stream;
  auto plan = std::make_shared<const Plan>(make_plan(own, real, length, largest_radix));
  own.synchronize();
  PlanCache::instance().add(key, plan);
  return plan;
}

std::size_t cached_plans() { return PlanCache::instance().size(); }
void clear_plans() { PlanCache::instance().clear(); }

}  // namespace heddle::fft
