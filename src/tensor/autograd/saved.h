#pragma once

#include "tensor/autograd/memo.h"

namespace heddle::tensors {

struct Deferred;

/// A tensor that a derivative needs, as it was when it was saved.
class Saved {
 public:
  /// No tensor.
  Saved() = default;
  /// Inside a `checkpoint`, the values are not kept.
  Saved(const Tensor& tensor, Edge edge, Keeping how);
  /// For an output of the node that saves it, to which it can have no edge.
  static Saved output(const Tensor& tensor, int index, Keeping how);

  bool defined() const { return memo_ != nullptr || deferred_ != nullptr; }
  /// With its place on the tape. Throws where it has been overwritten since.
  Tensor restore(const char* operation, const std::shared_ptr<Node>& owner,
                 Recomputed& recomputed) const;
  /// Drops what a `checkpoint` has computed again for it.
  void forget() const;

 private:
  friend class Frame;

  std::shared_ptr<Memo> memo_;
  std::shared_ptr<Deferred> deferred_;
  Region region_;  // Without storage, which only the memo may keep alive.
  std::shared_ptr<const std::atomic<std::int64_t>> version_;
  std::int64_t saved_version_ = 0;
  Edge edge_;
  bool is_output_ = false;
};

}  // namespace heddle::tensors
