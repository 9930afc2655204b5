// How the tape keeps values: in memory, or as the pointwise calls that would compute them again.
// Were it to hold every tensor that a derivative uses, no forward pass could fuse.
#pragma once

#include <deque>
#include <memory>
#include <span>

#include "tensor/record.h"

namespace heddle::tensors {

enum class Keeping : std::uint8_t {
  stored,
  /// A value that is computed again may differ in its last bit, as other operators fuse with it.
  recomputed_if_cheap,
  /// The same even if it gets memory meanwhile, where what it comes from is on the tape already.
  recomputed_to_free,
};

/// What one backward pass has computed again lately, so that neighbouring nodes share it.
class Recomputed {
 public:
  Tensor find(const Memo& memo) const;
  void add(const std::shared_ptr<Memo>& memo, const Tensor& values);
  /// A result that is still held when the queue runs would have to be stored.
  void drop_unneeded();

 private:
  std::deque<std::pair<std::weak_ptr<Memo>, Tensor>> entries_;
};

/// The values that a whole storage had at one time.
class Memo : public std::enable_shared_from_this<Memo> {
 public:
  /// For the present values of storage that the caller holds.
  static std::shared_ptr<Memo> of(const std::shared_ptr<Storage>& storage, Keeping how);
  /// Call it before the storage may change. Recipes that start from it get a copy.
  static void before_write(const std::shared_ptr<Storage>& storage);
  /// Storage that gets memory after all needs no recipe, nor what that keeps alive, unless it was
  /// kept as `recomputed_to_free`.
  static void note_stored(Storage& storage);

  /// A tensor on storage that has those values.
  Tensor values(Recomputed& recomputed);

  explicit Memo(const std::shared_ptr<Storage>& storage);

 private:
  /// The record that wrote the storage, without any storage in its regions.
  struct Recipe {
    Record record;
    std::vector<std::shared_ptr<Memo>> inputs;  ///< One for each read.
    int calls = 1;                              ///< With those of its inputs.
  };
  class Search;

  static std::shared_ptr<Memo> attach(const std::shared_ptr<Storage>& storage,
                                      std::shared_ptr<const Recipe> recipe);
  /// Gives back the recipe, to be dropped once the lock is.
  std::shared_ptr<const Recipe> hold();

  const std::weak_ptr<Storage> storage_;
  Queue& queue_;
  const DType dtype_;
  const std::int64_t count_;
  const std::shared_ptr<runtime::CaptureFate> capture_;
  // It has one of these two, or neither once a capture has overwritten it.
  Tensor held_;
  std::shared_ptr<const Recipe> recipe_;
  bool starts_recipe_ = false;
  bool outlives_memory_ = false;
};

}  // namespace heddle::tensors
