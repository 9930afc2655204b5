// Each of these is a linear map across the ranks, so its derivative is another of them. A `Map` is
// one with the way to its adjoint, and works on the first axis.
#include <heddle/dist/differentiable.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "dist/job.h"
#include "dist/once.h"
#include "dist/weighted_pass.h"
#include "libs/views.h"
#include "tensor/call.h"
#include "tensor/checks.h"

namespace heddle::dist {
namespace {

using tensors::Backward;
using tensors::Gradients;

struct Map {
  Collective kind;
  /// Of the result on this rank.
  Shape shape;
  Reduce how = Reduce::sum;
  int root = 0;
  std::optional<int> destination = {};
  std::optional<int> source = {};
  Shape output_rows = {};
  Shape input_rows = {};
  std::map<int, std::int64_t> undoes = {};
  /// The axis that the caller named, which the ranks must agree on.
  std::optional<int> axis = {};
  bool is_weighted = false;
};

Shape resized(Shape shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

/// For an input of that shape. A mean's needs dividing too.
Map adjoint_of(Map map, const Shape& input) {
  constexpr std::array<std::pair<Collective, Collective>, 3> kDuals{
      {{Collective::broadcast, Collective::reduce},
       {Collective::all_gather, Collective::reduce_scatter},
       {Collective::gather, Collective::scatter}}};
  for (const auto& [one, other] : kDuals) {
    if (map.kind == one || map.kind == other) map.kind = map.kind == one ? other : one;
  }
  map.shape = input;
  map.how = Reduce::sum;
  map.is_weighted = false;
  std::swap(map.destination, map.source);
  std::swap(map.output_rows, map.input_rows);
  return map;
}

/// Gives `result` the tensor that the request leaves this rank with.
Request request_for(const Map& map, const Tensor& x, const Group& group, Tensor& result) {
  const Requests requests(group);
  const bool is_root = group.rank() == map.root;
  const TensorOptions like{x.dtype(), x.device()};
  const bool starts_from_x =
      map.kind == Collective::all_reduce ||
      (is_root && (map.kind == Collective::broadcast || map.kind == Collective::reduce));
  const bool gets_nothing = (map.kind == Collective::reduce && !is_root) ||
                            (map.kind == Collective::send_recv && !map.source);
  result = starts_from_x  ? empty(map.shape, like).copy_(x)
           : gets_nothing ? zeros(map.shape, like)
                          : empty(map.shape, like);
  switch (map.kind) {
    case Collective::broadcast:
      return requests.broadcast(result, map.root);
    case Collective::all_reduce:
      return requests.all_reduce(result, map.how);
    case Collective::reduce:
      return requests.reduce(is_root ? result : x, map.root, map.how);
    case Collective::all_gather:
      return requests.all_gather(result, x);
    case Collective::reduce_scatter:
      return requests.reduce_scatter(result, x, map.how);
    case Collective::gather:
      return requests.gather(result, x, map.root);
    case Collective::scatter:
      return requests.scatter(result, x, map.root);
    case Collective::all_to_all:
      return requests.all_to_all(result, x, map.output_rows, map.input_rows);
    default:
      return requests.send_recv(x, map.destination, result, map.source);
  }
}

Tensor apply(const char* name, const Map& map, const Tensor& x, const Group& group);

Tensor apply_to_gradient(const char* name, Map adjoint, const Tensor& grad, const Group& group) {
  // A pass that a checkpoint's function runs again is no part of the one that needs it.
  WeightedPass* pass = tensors::modes().enclosing_frame() ? nullptr : WeightedPass::current();
  if (pass == nullptr) return apply(name, adjoint, grad, group);
  pass->note_foreign_gradients();
  adjoint.is_weighted = true;
  const DType wide = libs::wide_dtype(grad.dtype());
  const Tensor unit = pass->unit().to(grad.device(), real_dtype(wide));
  return (apply(name, adjoint, grad.to(wide) * unit, group) / unit).to(grad.dtype());
}

Tensor apply(const char* name, const Map& map, const Tensor& x, const Group& group) {
  tensors::Primitive call(name, {x});
  Tensor result;
  Request request = request_for(map, x, group, result);
  request.undoes = map.undoes;
  if (map.axis) request.purpose = fmt::format(" along axis {}", *map.axis);
  if (map.is_weighted) request.purpose += " under a DataParallel";
  Map adjoint = adjoint_of(map, x.shape());
  if (call.is_recorded()) {
    request.purpose += " that requires a gradient";
    adjoint.undoes = once_in(tensors::modes().enclosing_frame(),
                             [&] { return Access::team(group).note_taped(request); });
  }
  Access::submit(group, std::move(request));
  return call.result(result, [name, adjoint, group, how = map.how](const Backward& back) {
    if (how == Reduce::prod) fail<UnsupportedError>("backward: {} with prod has no gradient", name);
    // Ranks agree on whether the adjoint is on the tape, though only some gradients may be.
    Tensor grad = back.grad();
    if (is_grad_enabled() && !grad.requires_grad()) grad = grad.detach().requires_grad_();
    const Tensor sum = apply_to_gradient(name, adjoint, grad, group);
    return Gradients{how == Reduce::mean ? sum / group.size() : sum};
  });
}

/// The same values, with the mean of the tied ranks' gradients.
Tensor extreme(const char* name, const Tensor& x, const Group& group, Reduce how,
               const std::function<Tensor(const Tensor&, Reduce)>& reduction) {
  if ((how != Reduce::min && how != Reduce::max) || !tensors::would_record({x}))
    return reduction(x, how);
  const Tensor best = apply(name, {Collective::all_reduce, x.shape(), how}, x.detach(), group);
  const Tensor wins = (x == best) | isnan(x);
  const Tensor ties = apply(name, {Collective::all_reduce, x.shape()}, wins.to(DType::i32), group);
  const autograd::Function share{
      name,
      [&](autograd::Context& context, const autograd::Tensors&) {
        context.save_for_backward({wins, ties});
        // Summed over the ranks, this is exactly the extreme.
        return autograd::Tensors{group.rank() == 0 ? best : zeros_like(best)};
      },
      [](autograd::Context& context, const autograd::Tensors& grads) {
        const autograd::Tensors& saved = context.saved_tensors();
        return autograd::Tensors{where(saved[0], grads[0] / saved[1], 0)};
      }};
  return reduction(share({x})[0], Reduce::sum);
}

Tensor axis_first(const char* name, const Tensor& x, int dim) {
  return x.movedim({tensors::existing_axis(name, x, dim)}, {0});
}

std::int64_t share_of(const char* name, const Tensor& rows, const Group& group) {
  HEDDLE_REQUIRE(rows.size(0) % group.size() == 0, "{}: a size of {} is not {} equal shares", name,
                 rows.size(0), group.size());
  return rows.size(0) / group.size();
}

/// Applies a map along `dim`, whose size becomes that.
Tensor along(const char* name, Map map, const Tensor& rows, const Group& group, int dim,
             std::int64_t size) {
  map.shape = resized(rows.shape(), size);
  map.axis = tensors::existing_axis(name, rows, dim);
  return apply(name, map, rows, group).movedim({0}, {dim}).contiguous();
}

}  // namespace

Tensor broadcast(const Tensor& x, const Group& group, int root) {
  return apply("broadcast", {.kind = Collective::broadcast, .shape = x.shape(), .root = root}, x,
               group);
}

Tensor all_reduce(const Tensor& x, const Group& group, Reduce how) {
  return extreme("all_reduce", x, group, how, [&](const Tensor& own, Reduce by) {
    return apply("all_reduce", {Collective::all_reduce, x.shape(), by}, own, group);
  });
}

Tensor reduce(const Tensor& x, const Group& group, int root, Reduce how) {
  return extreme("reduce", x, group, how, [&](const Tensor& own, Reduce by) {
    return apply("reduce", {Collective::reduce, x.shape(), by, root}, own, group);
  });
}

Tensor all_gather(const Tensor& x, const Group& group, int dim) {
  const Tensor rows = axis_first("all_gather", x, dim);
  return along("all_gather", {Collective::all_gather}, rows, group, dim,
               rows.size(0) * group.size());
}

Tensor reduce_scatter(const Tensor& x, const Group& group, int dim, Reduce how) {
  const char* name = "reduce_scatter";
  const Tensor rows = axis_first(name, x, dim);
  const std::int64_t share = share_of(name, rows, group);
  return extreme(name, rows, group, how, [&](const Tensor& own, Reduce by) {
    return along(name, {.kind = Collective::reduce_scatter, .how = by}, own, group, dim, share);
  });
}

Tensor gather(const Tensor& x, const Group& group, int root, int dim) {
  const Tensor rows = axis_first("gather", x, dim);
  return along("gather", {.kind = Collective::gather, .root = root}, rows, group, dim,
               group.rank() == root ? rows.size(0) * group.size() : 0);
}

Tensor scatter(const Tensor& x, const Group& group, int root, int dim) {
  const Tensor rows = axis_first("scatter", x, dim);
  // As `gather` leaves them, so that it is the adjoint.
  const Tensor given = group.rank() == root ? rows : rows.narrow(0, 0, 0);
  return along("scatter", {.kind = Collective::scatter, .root = root}, given, group, dim,
               share_of("scatter", rows, group));
}

Tensor all_to_all(const Tensor& x, const Group& group, int split_dim, int concat_dim) {
  const int split = tensors::existing_axis("all_to_all", x, split_dim);
  const int concat = tensors::existing_axis("all_to_all", x, concat_dim);
  const std::int64_t share = share_of("all_to_all", axis_first("all_to_all", x, split), group);
  const Tensor shares = x.unflatten(split, {group.size(), share}).movedim({split}, {0});
  const Tensor come =
      apply("all_to_all", {.kind = Collective::all_to_all, .shape = shares.shape(), .axis = split},
            shares, group);
  return come.movedim({0}, {concat}).flatten(concat, concat + 1).contiguous();
}

Tensor all_to_all_uneven(const Tensor& x, const Group& group, const Shape& output_sizes,
                         const Shape& input_sizes, int dim) {
  HEDDLE_REQUIRE(
      std::ssize(output_sizes) == group.size() && std::ssize(input_sizes) == group.size(),
      "all_to_all_uneven: {} and {} are not sizes for {} ranks", to_string(output_sizes),
      to_string(input_sizes), group.size());
  std::int64_t total = 0;
  for (const std::int64_t size : output_sizes) {
    HEDDLE_REQUIRE(size >= 0 && !__builtin_add_overflow(total, size, &total),
                   "all_to_all_uneven: {} are no sizes", to_string(output_sizes));
  }
  return along(
      "all_to_all",
      {.kind = Collective::all_to_all, .output_rows = output_sizes, .input_rows = input_sizes},
      axis_first("all_to_all_uneven", x, dim), group, dim, total);
}

Tensor send_recv(const Tensor& x, const Group& group, std::optional<int> destination,
                 std::optional<int> source) {
  return apply("send_recv",
               {.kind = Collective::send_recv,
                .shape = x.shape(),
                .destination = destination,
                .source = source},
               x, group);
}

}  // namespace heddle::dist
