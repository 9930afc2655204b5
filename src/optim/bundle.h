// One launch over the elements of many tensors.
//
// The tensors are the kernel's arguments, so their addresses may change at each step. A block
// serves a stretch of one of them, and finds its argument by a tree of branches that holds only the
// loads or the stores: the arithmetic is not repeated for each.
#pragma once

#include <functional>
#include <span>

#include <heddle/tensor.h>

#include "libs/family.h"

namespace heddle::optim {

/// Where tensors of one dtype lie among a launch's blocks, and in flat arrays of state.
class Bundle {
 public:
  struct Member {
    std::int64_t count;
    std::int64_t offset;  ///< In a flat array.
    std::int64_t first_block;
  };

  /// Whether a launch on that device could take one more tensor of that many elements.
  bool has_room(const Target& target, std::int64_t count) const;
  void add(const Target& target, std::int64_t count);

  const std::vector<Member>& members() const { return members_; }
  std::int64_t blocks() const { return blocks_; }
  /// Of a flat array.
  std::int64_t length() const { return length_; }

 private:
  std::vector<Member> members_;
  std::int64_t blocks_ = 0;
  std::int64_t length_ = 0;
};

/// A launch's side on the host. Names are string literals.
class Sweep {
 public:
  Sweep(libs::Family<>& family, const Bundle& bundle) : family_(family), bundle_(bundle) {}

  /// A tensor without gaps for each member, seen in the order of memory. A member whose tensor is
  /// undefined is inactive; at least one is not.
  Sweep& members(const char* name, std::span<const Tensor> tensors, bool writes);
  /// A contiguous tensor, seen as flat. An undefined one adds nothing.
  Sweep& in(const char* name, const Tensor& tensor) { return array(name, tensor, false); }
  Sweep& out(const char* name, const Tensor& tensor) { return array(name, tensor, true); }
  /// For scalars and choices.
  libs::Arguments& arguments() { return arguments_; }
  std::int64_t blocks() const { return bundle_.blocks(); }

  void run();

 private:
  struct Operand {
    const char* name;
    Tensor tensor;
    bool writes;
  };

  Sweep& array(const char* name, const Tensor& tensor, bool writes);

  libs::Family<>& family_;
  const Bundle& bundle_;
  std::vector<Operand> operands_;
  std::uint64_t inactive_ = 0;
  libs::Arguments arguments_;
};

/// A block's side in the kernel.
class Stretch {
 public:
  /// The elements that a thread has at one time: a vector, or one of those left over at the end.
  /// Nothing is masked, as ptxas would work out every branch's masks before it takes one.
  class Piece {
   public:
    Piece(const Stretch& stretch, const kernel::Value& index, int lanes)
        : stretch_(stretch), index_(index), lanes_(lanes) {}

    /// From this block's tensor of those that `Sweep::members` gave that name.
    kernel::Value load_member(const char* name, DType dtype) const;
    void store_member(const char* name, const kernel::Value& value) const;
    /// The same in one of the flat arrays that lie end to end in a tensor.
    kernel::Value load(const char* name, int array = 0) const;
    void store(const char* name, const kernel::Value& value, int array = 0) const;

   private:
    kernel::Value flat_index(int array) const;

    const Stretch& stretch_;
    kernel::Value index_;
    int lanes_;
  };

  /// Of what each of a block's pieces adds.
  class Sum {
   public:
    explicit Sum(DType dtype);
    void add(const kernel::Value& terms) { (terms.lanes() == 1 ? singles_ : vectors_) += terms; }
    /// Every thread calls it.
    kernel::Value total() const { return block_reduce(reduce_lanes(vectors_) + singles_); }

   private:
    kernel::Variable singles_;
    kernel::Variable vectors_;
  };

  explicit Stretch(const libs::Inputs& inputs);

  /// The place of its tensor in the bundle.
  kernel::Value member() const { return member_; }
  kernel::Value is_active() const;

  /// `visit` is traced for both kinds of piece.
  void for_each_piece(const std::function<void(const Piece&)>& visit) const;

 private:
  /// Calls `leaf` for each member, in the branch that only that member's blocks take.
  void branch(const std::function<void(int)>& leaf) const;

  const libs::Inputs& inputs_;
  std::vector<kernel::Value> first_blocks_ = inputs_.scalars("first_block");
  kernel::Variable member_ = kernel::constant(DType::i32, 0);
  kernel::Variable count_ = kernel::constant(DType::i64, 0);
  kernel::Variable offset_ = count_;
  kernel::Variable start_ = count_;
};

}  // namespace heddle::optim
