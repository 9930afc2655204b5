// Each collective's checks of its arguments, and what it tells the other ranks.
#pragma once

#include <heddle/dist/group.h>

#include "dist/engines/transfer.h"

namespace heddle::dist {

struct Request {
  const char* operation;
  /// For people, as `Call::text`.
  std::string text;
  /// Without its buffers.
  Transfer transfer;
  /// Undefined where this rank gives or gets nothing.
  Tensor input = {};
  Tensor output = {};
  /// By rank in the group: what the two must agree on. Where there are none, all agree on `text`.
  std::optional<std::map<int, std::string>> keys = {};
  /// What the call is for, such as a bucket of gradients. The ranks agree on it too.
  std::string purpose = {};
  /// By rank: for the backward pass of a call, that call's number among those on the two's tapes.
  std::map<int, std::int64_t> undoes = {};
  /// As `Call::advice`.
  const char* advice = "";
  /// Whether nothing else uses the tensors until the call has ended, so that it need not copy them.
  bool has_sole_use = false;
};

/// `Group` has their contracts. They throw `ValueError`.
class Requests {
 public:
  explicit Requests(const Group& group) : rank_(group.rank()), size_(group.size()) {}

  Request broadcast(const Tensor& tensor, int root) const;
  Request all_reduce(const Tensor& tensor, Reduce how) const;
  Request reduce(const Tensor& tensor, int root, Reduce how) const;
  Request all_gather(const Tensor& whole, const Tensor& part) const;
  Request reduce_scatter(const Tensor& part, const Tensor& whole, Reduce how) const;
  Request gather(const Tensor& whole, const Tensor& part, int root) const;
  Request scatter(const Tensor& part, const Tensor& whole, int root) const;
  Request all_to_all(const Tensor& output, const Tensor& input, const Shape& output_rows,
                     const Shape& input_rows) const;
  /// A side without a rank is left out.
  Request send_recv(const Tensor& sent, std::optional<int> destination, const Tensor& received,
                    std::optional<int> source) const;

 private:
  void require_rank(const char* operation, int rank) const;
  void require_whole(const char* operation, const Tensor& whole, const Tensor& part) const;
  Shape shares(const char* name, const Tensor& tensor, const Shape& rows) const;

  int rank_;
  int size_;
};

}  // namespace heddle::dist
