// The kernels of compressed and sparse attention. They trust their callers' shapes.
//
// Tokens are flat rows: each sequence's lie together and in order. A query has a list of keys,
// which are rows of up to three tables. One block takes one query, and gathers those rows itself.
#pragma once

#include <heddle/libs/schedule.h>
#include <heddle/runtime.h>

#include <array>

namespace heddle::dnn::compressed {

inline constexpr std::int64_t kLargestHead = 1024;
inline constexpr std::int64_t kMostChosen = 8192;

struct Reach {
  /// Entry `i` ends at position `i * ratio + ratio - 1`, and is seen from there on. With 0, all
  /// are.
  std::int64_t ratio = 0;
  /// No sequence has more entries.
  std::int64_t most = 0;
  /// With a page table: an entry lies in the page of the position at which it ends.
  std::int64_t page_positions = 0;
  /// How many local rows a query sees, its own included; and those of each sequence's ring.
  std::int64_t window = 0;
  /// Whether a query's chosen entries all come first, and are distinct ones that it sees.
  bool is_selection = false;
};

/// Where each of T queries finds its keys. Flags hold bools, and where they are left out all rows
/// are valid. Numbers hold i32.
template <class Array>
struct KeysOf {
  /// [T]. A row with a negative position sees nothing, nor does one that is not `valid` [T].
  Array positions = {};
  Array valid = {};

  /// [S, D], with flags [S]. They may be left out.
  Array entries = {};
  Array entries_valid = {};
  /// [T]: the row of each query's entry 0. With a cache, `page_table` [sequences, pages] says.
  Array firsts = {};
  Array page_table = {};
  /// [T, K]: the entries that each query attends to, of those it sees; -1 is none.
  Array chosen = {};

  /// [T, D]: the tokens' own rows. They may be left out.
  Array local = {};

  // The rest is for a cache.

  /// [T]: each row's sequence.
  Array sequences = {};
  /// [sequences + 1]: where their rows start.
  Array offsets = {};
  /// [sequences]: which ring each has, or -1.
  Array states = {};
  /// [rings * window, D], with flags: earlier local rows, each at its position modulo the window.
  Array ring = {};
  Array ring_valid = {};

  Reach reach = {};

  static constexpr std::size_t kArrays = 13;
  std::array<Array*, kArrays> arrays() {
    return {&positions, &valid,     &entries, &entries_valid, &firsts, &page_table, &chosen,
            &local,     &sequences, &offsets, &states,        &ring,   &ring_valid};
  }
  /// The longest list of entries.
  std::int64_t slots() const {
    return !entries.defined() ? 0 : chosen.defined() ? chosen.size(1) : reach.most;
  }
};
using Keys = KeysOf<View>;

/// Queries [T, H, D] with their keys, all of one dtype, and how a product becomes a weight.
struct Pass {
  View queries;
  Keys keys;
  /// f32 [T, H]. For an indexer, a head weighs a key by this times the ReLU of their product.
  View weights = {};
  /// f32 [T, H]. For attention, by `exp(product * scale - log_total)`.
  View log_totals = {};
  float scale = 1;
  Schedule schedule = Schedule::automatic;

  int heads() const { return static_cast<int>(queries.size(1)); }
  int size() const { return static_cast<int>(queries.size(2)); }
};

/// Writes the weighted mean of the keys' first V channels to `out` [T, H, V], and the pass's
/// `log_totals` if it has them. f32 `sinks` [H] are optional.
void attend(const Stream& stream, const View& out, const Pass& pass, const View& sinks);

/// Makes the next wait throw `KernelError` unless each of `chosen` is from -1 to before `count`.
void validate_chosen(const Stream& stream, const View& chosen, std::int64_t count);

/// f32 `out` [T, slots]: each listed entry's weights, summed over the heads. A slot without one
/// gets `absent`.
void score_entries(const Stream& stream, const View& out, const Pass& pass, float absent);

/// i32 `out` [T, K]: the entries with the largest of those sums, the lower winning among equals,
/// and then -1. Unless the best come first, they are in rising order. The sums are never stored.
void select_entries(const Stream& stream, const View& out, const Pass& pass, bool best_first);

struct Gradients {
  /// Like the queries.
  View queries;
  /// f32 [copies, S + T, D]: that of the entries and then of any local rows is added to the copies.
  View keys;
  /// f32 [T, H], for an indexer. It is added to.
  View weights = {};
};
/// A CPU's threads each add to their own copy, where a GPU's use atomics.
std::int64_t gradient_copies(const Target& target, std::int64_t queries);

/// `means` is f32 [T, H]: the product of `attend`'s output and its gradient.
void attend_backward(const Stream& stream, const Gradients& gradients, const Pass& pass,
                     const View& out_gradient, const View& means);
/// For an indexer, from the f32 gradient [T, slots] of `score_entries`.
void score_backward(const Stream& stream, const Gradients& gradients, const Pass& pass,
                    const View& slopes);

/// What `compress` writes for each of S entries.
struct Pooled {
  View means;       ///< f32 [S, D].
  View log_totals;  ///< The same, and optional.
  View positions;   ///< i32 [S]: of each one's first token.
  View valid;       ///< Optional flags.
};

/// Pools blocks of `ratio` tokens. The local rows have the values and then the gates, each as wide
/// as `bias` [ratio, D]; or with a window of two blocks, [ratio, 2 * D]. The entry that ends at row
/// `t` is number `t / ratio`, or with a cache number `t`. Numbers without one get zeros.
void compress(const Stream& stream, const Pooled& out, const Keys& keys, const View& bias);
/// `gradient` is like the local rows. There is no cache.
void compress_backward(const Stream& stream, const View& gradient, const View& means_gradient,
                       const Pooled& out, const Keys& keys, const View& bias);

/// Copies each sequence's last local rows, and their flags, to `ring` and the optional
/// `ring_valid`.
void store_recent(const Stream& stream, const View& ring, const View& ring_valid, const Keys& keys);
/// Copies those of the local rows that end a block to their pages, likewise.
void store_entries(const Stream& stream, const View& entries, const View& entries_valid,
                   const Keys& keys);

struct Turning {
  /// f32 [T, R], from `rotary_angles`. They turn neighbours among the last R channels.
  View angles;
  bool backwards = false;
  /// With this, each head is first divided by its root mean square.
  std::optional<float> epsilon = {};
};

/// For `x` [T, H, D], where D is even.
void turn_pairs(const Stream& stream, const View& out, const View& x, const Turning& turning);
/// It needs `x` only for the norm.
void turn_pairs_backward(const Stream& stream, const View& gradient, const View& out_gradient,
                         const View& x, Turning turning);

}  // namespace heddle::dnn::compressed
