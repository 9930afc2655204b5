// What a `Pattern` is, and the tables that it makes when an operation first needs them. Every
// operation works on those, so none but the first of them knows the formats.
#pragma once

#include <heddle/sparse.h>

#include <mutex>

#include "base/fail.h"
#include "libs/checks.h"
#include "libs/map.h"
#include "runtime/program.h"

namespace heddle::sparse {

inline constexpr std::int64_t kMostEntries = (1 << 30) - 1;

/// A slot is a value's row-major position. Indices here are i32 and count from 0.
struct Entries {
  /// [slots]. Both are -1 for the padding of ELL.
  View rows;
  View columns;
};

/// The entries by rows.
struct Compressed {
  View offsets;
  View columns;
  /// Each one's slot; undefined where that is its own place.
  View slots;
};

/// The entries by i64 keys, `row * columns + column`.
struct Sorted {
  View keys;
  View slots;
};

/// For a product with a vector, which cuts the entries evenly whatever their rows.
struct Marked {
  static constexpr int kGrain = 128;
  static constexpr int kLargestTile = 1024;

  /// Each row's last has the sign bit too. Zeros fill the last tile.
  View columns;
  /// i64: the rows that have entries.
  View rows;
  /// How many rows have ended before each multiple of the grain.
  View ended;
};

/// The rows that are cut into pieces, so that no thread takes too long.
struct LongRows {
  static constexpr int kPiece = 512;

  /// i64.
  View rows;
  /// For each of them, the pieces up to its end.
  View ends;
  std::int64_t pieces = 0;
};

/// Made by whichever threads first ask, of which one's is kept. No lock is held meanwhile, as the
/// making waits for a stream.
template <class Table>
class Lazy {
 public:
  template <class Make>
  const Table& get(const Stream& stream, const Make& make) const {
    if (const std::scoped_lock lock(mutex_); table_) return *table_;
    HEDDLE_REQUIRE(!runtime::is_capturing_any(),
                   "sparse: a capture cannot wait while a pattern makes its tables; run the same "
                   "call once before");
    Table made = make();
    // From here on it is ready for any stream.
    stream.synchronize();
    const std::scoped_lock lock(mutex_);
    return table_ ? *table_ : table_.emplace(std::move(made));
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<Table> table_;
};

class Structure {
 public:
  /// From arrays that are right, and that nothing else will write. It waits for the stream.
  static Pattern adopt(const Stream& stream, const Shape& shape, const Layout& layout,
                       const View& offsets, const View& indices);
  /// The transpose, for any format. Only its shape and the tables below may be asked for.
  static Pattern flipped(const Pattern& pattern, bool flips = true);

  static Entries entries(const Stream& stream, const Pattern& pattern);
  static const Compressed& compressed(const Stream& stream, const Pattern& pattern);
  static const Sorted& sorted(const Stream& stream, const Pattern& pattern);
  static bool has_repeats(const Stream& stream, const Pattern& pattern);
  static const Marked& marked(const Stream& stream, const Pattern& pattern);
  static const LongRows& long_rows(const Stream& stream, const Pattern& pattern);

 private:
  friend class Pattern;

  struct Side {
    Lazy<Compressed> compressed;
    Lazy<Sorted> sorted;
    Lazy<Marked> marked;
    Lazy<LongRows> long_rows;
  };
  static const Side& side(const Pattern& pattern) {
    return pattern.structure_->sides_.at(pattern.flipped_ ? 1 : 0);
  }

  Shape shape_;
  Layout layout_;
  View offsets_;
  View indices_;
  Lazy<Entries> entries_;
  Lazy<bool> has_repeats_;
  std::array<Side, 2> sides_;
};

/// Throws `ValueError` unless a matrix of that shape can have the layout.
void check_layout(std::string_view name, const Shape& shape, const Layout& layout);
/// Throws `ValueError` unless the values fit the pattern, and both are on the stream's device.
void check_matrix(std::string_view name, const Stream& stream, const Matrix& a);

/// Real values as [slots, 1], and complex ones as [slots, 2]. It copies where that takes it.
View by_slots(const Stream& stream, const View& values);
/// Calls `write` with such a view, and sees that the values get what it writes there.
void write_by_slots(const Stream& stream, const View& values,
                    const std::function<void(const View&)>& write);

/// Writes each entry's key, where a block counts as one element. The padding's comes after all
/// others.
void write_keys(const Stream& stream, const View& keys, const Entries& entries, const Shape& shape,
                const std::array<std::int64_t, 2>& block = {1, 1});

/// Sorted keys, less those from `end` on. It waits.
View without_padding(const Stream& stream, const View& keys, std::int64_t end);
/// Writes the columns of sorted keys, and their offsets and rows where those are given.
void split_keys(const Stream& stream, const View& offsets, const Entries& entries, const View& keys,
                std::int64_t pitch);
/// For each row, 0 up to the `shortest` length, and past it its number of pieces.
View count_pieces(const Stream& stream, const View& offsets, int shortest, int piece);
/// `prim::nonzero`. It waits.
View nonzero_places(const Stream& stream, const View& flags);

/// The places of all of these, in order and each once.
Pattern unite(const Stream& stream, const Shape& shape, const Layout& layout,
              const std::vector<Entries>& lists);
/// The same of two patterns, in the layout of the first.
Pattern pattern_of_sum(const Stream& stream, const Pattern& a, const Pattern& b);
/// The same of the elements of a matrix that are not zero.
Pattern pattern_of(const Stream& stream, const View& dense, const Layout& layout);

/// Gives each entry of `out` the sum of what the matrices have at its place, times their scales. It
/// is its own transpose, and so its own gradient.
void sample(const Stream& stream, const Matrix& out, const std::vector<Matrix>& terms,
            const std::vector<double>& scales = {});

/// Every product of an entry of `a` with one of `b`, as COO with repeats.
struct Products {
  Pattern pattern;
  View left_slots;
  View right_slots;
};
Products list_products(const Stream& stream, const Pattern& a, const Pattern& b);

}  // namespace heddle::sparse
