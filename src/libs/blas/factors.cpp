#include "libs/blas/factors.h"

#include <algorithm>

#include "base/fail.h"
#include "libs/family.h"
#include "libs/pack.h"

namespace heddle::blas {
namespace {

// Rows, columns and depths are counted in i32.
constexpr std::int64_t kLargestSide = 1 << 30;
// Hopper's schedule cuts a group's last stage from a window that must fit twice along the axis.
constexpr std::int64_t kShortestGroupedDepth = 128;

bool is_fp8(DType dtype) { return is_floating(dtype) && size_of(dtype) == 1; }

bool can_transpose(DType dtype) { return size_of(dtype) == 2 || dtype == DType::f64; }

bool can_read(const View& view, Schedule schedule) {
  if (multiplied_dtype(view.dtype(), schedule) != view.dtype()) return false;
  return schedule == Schedule::hopper ? kernel::TiledView::accepts(libs::without_repeats(view))
                                      : libs::has_whole_vectors(view);
}

/// `factor` is [..., side, K].
Factor laid_out(const Stream& stream, const View& factor, bool transposed, Schedule schedule) {
  const View stored = transposed ? factor.transpose(-2, -1) : factor;
  if (can_read(stored, schedule)) return {stored, transposed};
  return {libs::pack(stream, stored, multiplied_dtype(factor.dtype(), schedule)), transposed};
}

/// `factor` is [..., side, K]. A group starts anywhere, so the axis that it cuts cannot be the
/// last.
Factor prepare_one(const Stream& stream, const View& factor, std::int64_t other_side,
                   Schedule schedule, Grouping cut) {
  const DType dtype = multiplied_dtype(factor.dtype(), schedule);
  const bool by_columns = factor.stride(-2) == 1 && factor.stride(-1) != 1;
  // Very short rows are slow to fetch, so a copy turns them; and a large product repays a copy.
  constexpr std::int64_t kShortRow = 32;
  constexpr std::int64_t kLargeFactor = 1 << 22;
  const bool turns = factor.size(-2) < kShortRow && (other_side * factor.size(-1) >= kLargeFactor ||
                                                     !can_read(factor.transpose(-2, -1), schedule));
  const bool transposed =
      cut == Grouping::none ? by_columns && can_transpose(dtype) && !turns : cut == Grouping::depth;
  return laid_out(stream, factor, transposed, schedule);
}

}  // namespace

DType multiplied_dtype(DType factor, Schedule schedule) {
  return schedule == Schedule::general && is_fp8(factor) ? DType::f16 : factor;
}

std::string tensor_core_objection(const Problem& problem, Schedule schedule) {
  const DType a = problem.a.dtype();
  const DType b = problem.b.dtype();
  const bool hopper = schedule == Schedule::hopper;
  if (a != b && !(is_fp8(a) && is_fp8(b))) return fmt::format("cannot multiply {} by {}", a, b);
  if (a == DType::f32 && !problem.options.tf32) return "takes f32 only with `tf32`";
  if ((is_integer(a) && a != DType::i8) || (hopper && a == DType::f64) ||
      (problem.weights && a == DType::f32))
    return fmt::format("does not take {}", a);
  if (std::max({problem.m(), problem.n(), problem.k()}) > kLargestSide)
    return "takes sizes up to 2^30";
  if (problem.grouping != Grouping::depth) return {};
  if (!can_transpose(multiplied_dtype(a, schedule)))
    return fmt::format("takes no groups along K of {}", a);
  if (hopper && problem.k() < kShortestGroupedDepth)
    return fmt::format("takes groups along a K of at least {}", kShortestGroupedDepth);
  return {};
}

bool repays_tensor_cores(const Problem& problem) {
  constexpr std::int64_t kLargestTinySide = 16;
  constexpr double kFewestProductsForCopies = 0x1p20;
  if (std::max(problem.m(), problem.n()) <= kLargestTinySide && problem.matrices() > 1)
    return false;
  const auto is_dense = [](const View& view) {
    return libs::has_whole_vectors(view) || libs::has_whole_vectors(view.transpose(-2, -1));
  };
  const double products = static_cast<double>(problem.matrices() * problem.m() * problem.n()) *
                          static_cast<double>(problem.k());
  return products >= kFewestProductsForCopies || (is_dense(problem.a) && is_dense(problem.b));
}

Factors Factors::prepare(const Stream& stream, const Problem& problem, Schedule schedule) {
  const Grouping cut = problem.grouping;
  return {prepare_one(stream, problem.a, problem.n(), schedule, cut),
          prepare_one(stream, problem.b.transpose(-2, -1), problem.m(), schedule,
                      cut == Grouping::depth ? cut : Grouping::none)};
}

Factors Factors::low_rank(const Stream& stream, const Problem& problem, Schedule schedule) const {
  const LowRank& thin = problem.fusion.low_rank;
  if (!thin.a.defined()) return {};
  return {laid_out(stream, thin.a, a.transposed, schedule),
          laid_out(stream, thin.b.transpose(0, 1), b.transposed, schedule)};
}

bool continues_depth(const Problem& problem) {
  const LowRank& thin = problem.fusion.low_rank;
  const DType dtype = problem.a.dtype();
  return thin.a.defined() && thin.a.dtype() == dtype && thin.b.dtype() == dtype &&
         thin.a.size(1) > 0 && thin.a.size(1) <= kLargestSide - problem.k();
}

}  // namespace heddle::blas
