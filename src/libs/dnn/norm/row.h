// A team of threads takes a row, and reads it from memory once where it can hold it: in registers,
// or in shared memory, which leaves room for more loads in flight. On Hopper a team may be a whole
// cluster. A longer row is read again for each pass.
#pragma once

#include "libs/dnn/norm/summary.h"
#include "libs/map.h"

namespace heddle::dnn {

struct RowTeam {
  int threads;  ///< In each block.
  int cluster;
  int lanes;
  int chunks;      ///< The vectors that a thread holds at once.
  bool resident;   ///< Whether those are all of its vectors.
  int staged = 0;  ///< Or else how many times as many it has in shared memory.

  /// For `x` [..., K], which has a leading axis or more.
  static RowTeam of(const Target& target, const View& x);

  /// Adds "x", and what `Row` needs.
  kernel::LaunchOptions bind(libs::Arguments& arguments, const Target& target, const View& x) const;
  kernel::KernelOptions options(const Target& target) const;

  friend bool operator==(const RowTeam&, const RowTeam&) = default;
};

class Row {
 public:
  /// Neighbouring elements, in f32 or f64. They are zeros where `inside` is false.
  struct Piece {
    kernel::Value column;
    kernel::Value inside;
    kernel::Value values;

    kernel::Access access() const { return {.when = inside, .aligned = true}; }
    /// The same columns of a vector.
    kernel::Value load(const libs::Array& vector) const {
      return cast(vector.load({column}, values.lanes(), access()), values.dtype());
    }
  };
  using Pieces = std::vector<Piece>;

  /// It opens the kernel.
  Row(const RowTeam& team, const libs::Inputs& inputs);

  DType dtype() const { return dtype_; }
  /// The part of an array that belongs to this row.
  libs::Array of(std::string_view name) const { return inputs_.array(name).select(at_); }
  /// False in the teams past the last row, which must access nothing of it.
  const kernel::Value& exists() const { return exists_; }
  /// True in one thread of each row.
  kernel::Value leads() const { return exists_ & (member_ == 0); }

  void each(const std::function<void(const Piece&)>& visit) const;

  // Every thread calls these, and gets the whole row's.

  Summary moments() const;
  Summary exponentials();
  /// The sums of two terms of each piece.
  Summary sums(const std::function<std::array<kernel::Value, 2>(const Piece&)>& terms) const;

  /// A piece's softmax, for the result of `exponentials`.
  kernel::Value softmax(const Piece& piece, const Summary& whole) const;

 private:
  kernel::Value column_of(const kernel::Value& batch, int chunk) const;
  kernel::Value staged_place(const kernel::Value& batch, int chunk) const;
  Pieces load(const kernel::Value& batch) const;
  void each_batch(const std::function<void(const Pieces&)>& visit) const;
  Summary summarize_own(Statistic statistic, const std::function<Summary(const Pieces&)>& of) const;
  Summary share(Statistic statistic, const Summary& own) const;

  const RowTeam& team_;
  const libs::Inputs& inputs_;
  DType dtype_;
  kernel::Value index_;
  kernel::Value member_;
  kernel::Value exists_;
  libs::Coordinates at_;
  std::optional<kernel::Shared<kernel::Dynamic>> stage_;
  Pieces held_;
  std::optional<kernel::Value> own_largest_;
};

}  // namespace heddle::dnn
