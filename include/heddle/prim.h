// Parallel primitives on views of buffers, with any strides. Each queues its work on the stream,
// waits for nothing, and throws `ValueError` where the arguments do not fit. A negative axis counts
// from the end. docs/prim.md has the methods.
#pragma once

#include <functional>
#include <memory>

#include <heddle/kernel/math.h>
#include <heddle/runtime.h>

namespace heddle::prim {

/// An associative operator. It need not be commutative.
class Operator {
 public:
  /// Traces the operator on two scalars of the output's dtype, or of f32 for a narrower float.
  using Function =
      std::function<kernel::Value(const kernel::Value& earlier, const kernel::Value& later)>;

  /// `min` and `max` give a NaN that they meet.
  Operator(kernel::Combine how);
  /// `identity` is the host number that changes nothing. Make an operator once: its kernels, and so
  /// the function, last as long as the process.
  Operator(Function combine, const kernel::Operand<>& identity);

  kernel::Value operator()(const kernel::Value& earlier, const kernel::Value& later) const;
  kernel::Value identity(DType dtype) const;

  /// Copies are equal, and share their kernels.
  friend bool operator==(const Operator&, const Operator&) = default;

 private:
  struct Own;
  kernel::Combine how_ = kernel::Combine::add;
  std::shared_ptr<const Own> own_;
};

// Reductions and scans take linear time, and give the same bits in every run on one device. `x` is
// converted to the dtype of `out`, which is an integer or a float of 16 bits or more.

/// `out` has the shape of `x` without the axis. An empty axis gives the identity.
void reduce(const Stream& stream, const View& out, const View& x, int axis,
            const Operator& op = kernel::Combine::add);

/// Each element of `out` combines those of `x` up to its own. `out` may be `x`.
void inclusive_scan(const Stream& stream, const View& out, const View& x, int axis,
                    const Operator& op = kernel::Combine::add);
/// The same, of those before its own.
void exclusive_scan(const Stream& stream, const View& out, const View& x, int axis,
                    const Operator& op = kernel::Combine::add);

/// Place `s` of `out` along the axis combines those of `x` from `offsets[s]` to before
/// `offsets[s + 1]`. If i32 or i64 `offsets` [S + 1] fall, or leave the axis, the next wait for the
/// stream throws `KernelError`.
void segment_reduce(const Stream& stream, const View& out, const View& x, const View& offsets,
                    int axis, const Operator& op = kernel::Combine::add);

// Keys are bools, integers, or floats of 16 bits or more. A NaN is the largest, and -0 equals 0.
// A line has fewer than 2^31 of them.

/// A stable sort along the axis. `values` takes the keys, and i32 or i64 `indices` their former
/// places. Either may be left out.
void sort(const Stream& stream, const View& values, const View& indices, const View& keys, int axis,
          bool descending = false);

/// The start of that sort, for outputs that have K places along the axis: the K largest, or the K
/// smallest. Among equals the lower index comes first.
void topk(const Stream& stream, const View& values, const View& indices, const View& keys, int axis,
          bool largest = true);

/// For each of `values` [..., M], the first place in `sorted` [..., N] whose key is not less; or
/// with `right`, is greater. They have one dtype, and `out` has i32 or i64.
void searchsorted(const Stream& stream, const View& out, const View& sorted, const View& values,
                  bool right = false);

/// What `unique` writes, for `keys` [N]. Each may be left out. Places past the total are left as
/// they were.
struct Unique {
  View values;   ///< [N]: the distinct keys.
  View counts;   ///< i64 [N]: how often each occurs.
  View inverse;  ///< i64 [N]: which of them each key is.
  View total;    ///< i64 without axes: how many there are.
};

/// The distinct keys, in rising order. Every NaN is distinct.
void unique(const Stream& stream, const Unique& out, const View& keys);
/// The same of each run of equal neighbours, in their own order.
void unique_consecutive(const Stream& stream, const Unique& out, const View& keys);

// `counts` [B] holds i32 or i64. With `weights` [N] it holds f32 or f64, and takes their sums,
// which a GPU adds in any order.

/// Counts `values` [N] from `edges[b]` to before `edges[b + 1]`. The last bin has its upper edge
/// too. Other values count nowhere. `edges` [B + 1] have the dtype of the values. If they
/// fall, the next wait for the stream throws `KernelError`.
void histogram(const Stream& stream, const View& counts, const View& values, const View& edges,
               const View& weights = {});
/// Counts the integer `ids` [N] that equal `b`. Others count nowhere.
void bincount(const Stream& stream, const View& counts, const View& ids, const View& weights = {});

// `flags` has any shape and any dtype that is not complex. A flag is set where it is not zero, as a
// NaN is not. Results are in the row-major order of the flags.

/// Writes how many flags are set to `count`, an i64 view without axes.
void count_nonzero(const Stream& stream, const View& count, const View& flags);

/// Writes the coordinates of the set flags to i64 `out` [N, the rank of `flags`].
///
/// N is any capacity: flags past the first N are dropped, and rows past the last flag are left as
/// they were. The optional `count` is as for `count_nonzero`, and counts the dropped ones too.
void nonzero(const Stream& stream, const View& out, const View& flags, const View& count = {});

/// Copies the `values` whose flags are set to `out` [N]. They have the shape of `flags`, and the
/// dtype of `out`, which is not complex. N and `count` are as for `nonzero`.
void compact(const Stream& stream, const View& out, const View& values, const View& flags,
             const View& count = {});

}  // namespace heddle::prim
