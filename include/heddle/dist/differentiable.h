// Collectives that give new tensors, and have derivatives of every order.
//
// A gradient is that of the sum of all the ranks' losses. The backward pass communicates, so every
// rank must reach each of these in it, and `x` must require a gradient on all ranks or on none.
// Anything else is a `DistError`. `x` has one shape on all ranks, unless that is said otherwise.
//
// An `autograd::checkpoint` keeps what its first run received, from these and from a group's own
// calls, and does not communicate when it runs again.
#pragma once

#include <optional>

#include <heddle/dist/group.h>

namespace heddle::dist {

/// The root's `x`.
Tensor broadcast(const Tensor& x, const Group& group, int root);
/// Ranks that tie in `min` or `max` share the gradient evenly. `prod` has none.
Tensor all_reduce(const Tensor& x, const Group& group, Reduce how = Reduce::sum);
/// The other ranks get zeros.
Tensor reduce(const Tensor& x, const Group& group, int root, Reduce how = Reduce::sum);

/// Every rank's `x`, joined along `dim`.
Tensor all_gather(const Tensor& x, const Group& group, int dim = 0);
/// This rank's equal share along `dim` of what `all_reduce` gives.
Tensor reduce_scatter(const Tensor& x, const Group& group, int dim = 0, Reduce how = Reduce::sum);
/// The other ranks get a tensor whose size along `dim` is 0.
Tensor gather(const Tensor& x, const Group& group, int root, int dim = 0);
/// This rank's equal share along `dim` of the root's `x`.
Tensor scatter(const Tensor& x, const Group& group, int root, int dim = 0);

/// Deals `x` out in equal shares along `split_dim`, and joins those that come along `concat_dim`.
Tensor all_to_all(const Tensor& x, const Group& group, int split_dim = 0, int concat_dim = 0);
/// The same along one axis, with the size that comes from each rank and the size that goes to it.
Tensor all_to_all_uneven(const Tensor& x, const Group& group, const Shape& output_sizes,
                         const Shape& input_sizes, int dim = 0);

/// Sends `x`, and gives what `source` sends, or zeros without one. Only the ranks that are named
/// take part.
Tensor send_recv(const Tensor& x, const Group& group, std::optional<int> destination,
                 std::optional<int> source);

}  // namespace heddle::dist
