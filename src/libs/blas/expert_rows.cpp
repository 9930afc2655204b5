#include "libs/blas/expert_rows.h"

#include "base/fail.h"
#include "libs/blas/decoder.h"
#include "libs/blas/walk.h"
#include "libs/checks.h"

namespace heddle::blas {

using namespace kernel;

void gemm_experts(const Stream& stream, const View& out, const View& a,
                  const QuantizedWeights& weights, const View& offsets, const Options& options) {
  const char* name = "swiglu_experts";
  const std::int64_t k = check_weights(name, stream, weights);
  const libs::Checks check(name, stream);
  check.floats("a", a, {libs::kAny, k});
  check.array("the offsets", offsets, {libs::kAny}, {DType::i32});
  const std::int64_t groups = offsets.size(0);
  HEDDLE_REQUIRE(groups > 0 && weights.codes.size(0) % groups == 0,
                 "{}: {} rows of weights are not those of {} experts", name, weights.codes.size(0),
                 groups);
  const std::int64_t n = weights.codes.size(0) / groups;
  check.floats("the output", out, {a.size(0), n});
  check.writable("the output", out,
                 {&a, &weights.codes, &weights.scales, &weights.zeros, &offsets});
  const View b(weights.codes.buffer().reinterpret(a.dtype()), {groups, k, n}, {0, 0, 0});
  run(name, stream,
      {.out = out,
       .a = a,
       .b = b,
       .options = options,
       .grouping = Grouping::rows,
       .offsets = offsets,
       .weights = weights});
}

void ExpertRows::bind(const Stream& stream, libs::Arguments& arguments, const Problem& problem) {
  if (problem.grouping == Grouping::none) return;
  arguments.in("row_groups", plan_groups(stream, problem.offsets, problem.m(), 1))
      .count("groups", problem.offsets.size(0));
}

void ExpertRows::await_before_weights(const libs::Inputs& inputs) {
  if (!is_bound(inputs)) return;
  release_next();
  await_previous();
}

void ExpertRows::await_after_weights(const libs::Inputs& inputs) {
  if (is_bound(inputs)) return;
  release_next();
  await_previous();
}

Value ExpertRows::first_weight(const libs::Inputs& inputs, const Value& row) {
  if (!is_bound(inputs)) return 0;
  return first_weight(inputs, std::vector{inputs.array("row_groups").load({row + 1, 0})});
}

Value ExpertRows::first_weight(const libs::Inputs& inputs, const std::vector<Value>& matrix) {
  if (!is_bound(inputs)) return 0;
  return min(matrix.at(0), inputs.scalar("groups") - 1) * cast(inputs.scalar("n"), DType::i32);
}

}  // namespace heddle::blas
