// Tensor copies, their barriers, warpgroup matrix multiplication and clusters.
#pragma once

#include <vector>

#include <heddle/kernel/matrix.h>

namespace heddle::kernel {

/// A barrier in shared memory that counts arrivals and copied bytes. It goes through phases, of
/// parity 0, 1, 0 and so on. Needs `Feature::tensor_copy`, as do the copies below.
class MBarrier {
 public:
  /// Allocates `count` barriers; this is the first.
  explicit MBarrier(int count = 1, Location at = {});
  MBarrier operator[](const Operand<>& index) const;

  /// One thread calls this, and a `barrier` or `cluster_barrier` follows.
  void init(int arrivals, Location at = {}) const;
  void arrive(Location at = {}) const;
  /// Arrives at the same barrier in the cluster's block of that rank. That orders accesses to
  /// shared memory, but does not publish writes to a buffer.
  void arrive_in(const Operand<>& rank) const;
  /// Arrives, and makes the phase wait for that many copied bytes too.
  void arrive_expecting(const Operand<>& bytes) const;
  /// Waits for the end of the phase with that parity. A new barrier counts as having ended a
  /// phase 1.
  void wait(const Operand<>& parity) const;
  /// Stores a 32-bit scalar in the shared memory of the cluster's block of that rank, and counts
  /// its bytes on this barrier there.
  void send(const Operand<>& rank, const InOut<Dynamic>& shared, const Operand<>& index,
            const Operand<>& value) const;

 private:
  friend class TensorMap;
  MBarrier(const InOut<Dynamic>& memory, const Value& index) : memory_(memory), index_(index) {}

  InOut<Dynamic> memory_;
  Value index_;
};

/// A kernel parameter through which one thread copies whole tiles; its argument is a `TiledView`.
/// `corner` is the tile's first element in the view, outermost axis first, as i32.
class TensorMap {
 public:
  TensorMap(detail::Handle handle, const TileLayout& layout, int rank)
      : handle_(handle), layout_(layout), rank_(rank) {}

  const TileLayout& layout() const { return layout_; }
  int rank() const { return rank_; }

  /// Starts a load, with zeros past the view's edges. It counts `layout().bytes()` on `done`.
  /// With a mask of `blocks`, it goes to the same tile and barrier in each of those in the cluster.
  void load(const SharedTile& tile, const std::vector<Value>& corner, const MBarrier& done,
            int blocks = 0, Location at = {}) const;
  /// Starts a store, cut at the view's edges. The threads that wrote the tile call `fence_async`
  /// first.
  void store(const SharedTile& tile, const std::vector<Value>& corner, Location at = {}) const;

 private:
  void copy(const SharedTile& tile, const std::vector<Value>& corner, const MBarrier* done,
            int blocks, Location at) const;

  detail::Anchor anchor_;
  detail::Handle handle_;
  TileLayout layout_;
  int rank_;
};

/// A `TensorMap` that may be stored through.
class OutTensorMap : public TensorMap {
 public:
  using TensorMap::TensorMap;
};

/// Makes a group of this thread's tensor stores since the last one.
void tensor_store_commit(Location at = {});
/// Waits until at most `pending` of its latest groups still read shared memory.
void tensor_store_wait(int pending = 0, Location at = {});
/// Orders this thread's writes to shared memory before tensor copies and wgmma that read it.
void fence_async(Location at = {});

/// Which operands of `wgmma` have the summed axis running down their rows.
struct Transposed {
  bool a = false;  ///< The tile is K x 64 rather than 64 x K.
  bool b = false;  ///< The tile is K x N rather than N x K.

  friend bool operator==(const Transposed&, const Transposed&) = default;
};

/// A 64 x N matrix of sums, spread over the registers of a warpgroup (four subgroups, the first of
/// them a multiple of four). Needs `Feature::warpgroup_matrix`.
///
/// Call `fence`, then `wgmma` any number of times, `commit` and `wait`. Nothing may touch the
/// registers between a `wgmma` and the `wait` that ends it.
class Accumulator : public Registers {
 public:
  /// N is a multiple of 8, up to 256. For products of i8 the dtype is i32, and an N past 32 is a
  /// multiple of 16.
  explicit Accumulator(int columns, DType dtype = DType::f32, Location at = {});

  /// The place of register `index` in the matrix. Registers `2i` and `2i + 1` are neighbours in a
  /// row.
  static Value row(int index);
  static Value column(int index);

  void fence(Location at = {}) const;
  /// Starts adding the product of two swizzled tiles, whose K is a multiple of 32 bytes. Unless
  /// `accumulate`, the product replaces what was there. They hold f16 or bf16, which alone can be
  /// transposed; f32, taken as in `mma`; i8; or fp8, whose sums keep only about 14 bits.
  void wgmma(const SharedTile& a, const SharedTile& b, const Operand<>& accumulate = true,
             Transposed transposed = {}) const;
  /// The same with each subgroup's 16 rows of `a` in registers: an `mma` fragment for each 32 bytes
  /// of K.
  void wgmma(const std::vector<Value>& a, const SharedTile& b, const Operand<>& accumulate = true,
             bool b_transposed = false) const;
  /// Makes a group of the `wgmma` since the last one.
  static void commit(Location at = {});
  /// Waits until at most `pending` of the latest groups are unfinished.
  void wait(int pending = 0, Location at = {}) const;
};

/// Change the registers that each thread of this warpgroup has, to a multiple of 8 from 24 to 256.
/// The kernel needs `resident_blocks`, and each warpgroup's role must be one branch of an `if_`.
void grow_registers(int count, Location at = {});
void shrink_registers(int count, Location at = {});

// These need `Feature::clusters`.
Val<std::int32_t> cluster_rank(Location at = {});
/// A `barrier` for all the blocks of the cluster.
void cluster_barrier(Location at = {});

}  // namespace heddle::kernel
