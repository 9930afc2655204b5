// What every schedule does with its sums.
#pragma once

#include <functional>

#include "libs/blas/problem.h"
#include "libs/family.h"

namespace heddle::blas {

/// The epilogue works on items: single columns, or for `swiglu` and `heads`, pairs of columns.
class Epilogue {
 public:
  /// Takes sums, one for each column of the item, and stores the result.
  using Finish = std::function<void(const std::vector<kernel::Value>& sums)>;

  /// Adds "out", the i64 sizes "m", "n" and "items", and what the fusion needs after the product.
  static void bind(libs::Arguments& arguments, const Problem& problem);
  /// The same for a schedule that calls `store_fragments` or `finish_pair`.
  static void bind_fragments(libs::Arguments& arguments, const Problem& problem);
  static std::int64_t count_items(const Problem& problem) {
    return problem.n() / (problem.paired() ? 2 : 1);
  }

  /// `batch` names the matrix of "out".
  explicit Epilogue(const libs::Inputs& inputs, std::vector<kernel::Value> batch = {})
      : inputs_(inputs), batch_(std::move(batch)) {}

  /// 1, or 2 for pairs.
  int columns_per_item() const { return inputs_.has("swiglu") || inputs_.has("angles") ? 2 : 1; }
  /// The product's column that is `part` (0 or 1) of the item.
  kernel::Value column(const kernel::Value& item, int part) const;

  /// Loads what `lanes` consecutive items of a row need, so that a schedule can do so before it has
  /// their sums. `access.when` must be false outside the matrix, and `access.aligned` promises that
  /// `item` is a multiple of `lanes`.
  Finish prepare(const kernel::Value& row, const kernel::Value& item, int lanes,
                 const kernel::Access& access = {}) const;

  /// Finishes a subgroup's 16 rows of sums, which start at that i32 row and column. With `swiglu`,
  /// the second half of the registers has the partners of the first.
  void store_fragments(const kernel::Registers& sums, const kernel::Value& row,
                       const kernel::Value& column, const kernel::Value& row_end) const;

  struct Pair {
    kernel::Value row;
    kernel::Value column;
    kernel::Access access;
    kernel::Value result;
  };
  /// Two of those registers, for a schedule that stores them by itself.
  Pair finish_pair(const kernel::Registers& sums, int index, const kernel::Value& row,
                   const kernel::Value& column, const kernel::Value& row_end) const;
  /// Likewise what SwiGLU takes from the left (0) or the right (1) half.
  kernel::Value half_of_pair(const kernel::Registers& sums, int index, int part,
                             const kernel::Value& row, const kernel::Value& first) const;

 private:
  struct PairPlace {
    kernel::Value row;
    kernel::Value column;
    /// Whether the columns exist.
    kernel::Value inside;
  };
  PairPlace place_pair(int index, const kernel::Value& row, const kernel::Value& column) const;

  using Compute = std::function<kernel::Value(const std::vector<kernel::Value>& sums)>;
  using Scale = std::function<kernel::Value(const kernel::Value& sums)>;

  /// The dtype that it computes in.
  DType dtype() const;
  /// Everything up to the activation.
  Scale prepare_scale(const kernel::Value& row, const kernel::Value& column, int lanes,
                      const kernel::Access& access) const;
  Compute prepare_result(const kernel::Value& row, const kernel::Value& item, int lanes,
                         const kernel::Access& access, const kernel::Access& along_row) const;
  /// For a vector of items, or for `lanes` of them from one on, which lie in one half of a head.
  Finish prepare_heads(const kernel::Value& row, const kernel::Value& items, int lanes,
                       const kernel::Value& valid) const;

  const libs::Inputs& inputs_;
  std::vector<kernel::Value> batch_;
};

}  // namespace heddle::blas
