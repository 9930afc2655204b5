// Checks a grouped product, and turns its offsets into a list of tiles.
#include "base/fail.h"
#include "base/math.h"
#include "libs/blas/walk.h"
#include "libs/checks.h"
#include "libs/pack.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr std::int64_t kMostGrouped = std::int64_t{1} << 30;

/// One block. It reports bad offsets, and repairs them so that no later kernel strays.
void trace_plan(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array offsets = inputs.array("offsets");
  const libs::Array plan = inputs.array("plan");
  const Value groups = inputs.scalar("groups");
  const Value total = inputs.scalar("total");
  const bool cuts = inputs.has("stretch");
  const Value listed = groups + (cuts ? 1 : 0);
  Variable reached = 0;
  Variable entries = 0;
  for (const Value first : range(0, listed, block_size())) {
    const Value group = first + thread_index();
    const Value given =
        select(group < groups, offsets.load({group}, 1, {.when = group < groups}), total);
    const Scan<Dynamic> ends = block_scan(clamp(given, 0, total), Combine::max);
    const Value begin = max(reached, ends.exclusive);
    const Value end = max(reached, ends.inclusive);
    assert_(given == end, "gemm_grouped: offset {} is {}, and must be from {} to {}", group, given,
            begin, total);
    const Value stretch = cuts ? inputs.scalar("stretch") : end - begin;
    const Value own =
        select(group < listed, cuts ? (end - begin + stretch - 1) / stretch : Value(1), 0);
    const Scan<Dynamic> places = block_scan(own);
    for (const Value i : range(own)) {
      const Value row = entries + places.exclusive + i + 1;
      plan.store({row, 0}, group);
      plan.store({row, 1}, begin + i * stretch);
      plan.store({row, 2}, end);
    }
    reached = max(reached, ends.total);
    entries += places.total;
  }
  plan.store({0, 0}, entries, {.when = thread_index() == 0});
}

}  // namespace

View plan_groups(const Stream& stream, const View& offsets, std::int64_t total,
                 std::int64_t stretch) {
  static libs::Family<> family("gemm_groups", trace_plan);
  const std::int64_t groups = offsets.size(0);
  const std::int64_t most = stretch == 0 ? groups : std::min(total, total / stretch + groups + 1);
  const View plan = libs::scratch(stream, DType::i32, {1 + most, 3});
  libs::Arguments arguments;
  arguments.out("plan", plan).in("offsets", offsets);
  arguments.scalar("groups", DType::i32, groups).scalar("total", DType::i32, total);
  if (stretch > 0) arguments.scalar("stretch", DType::i32, stretch);
  family.launch(stream, {}, {.block = 128, .resident_blocks = 1}, {.blocks = 1}, arguments);
  return plan;
}

void gemm_grouped(const Stream& stream, const View& out, const View& a, const View& b,
                  const View& offsets, const Options& options) {
  const char* name = "gemm_grouped";
  const libs::Checks check(name, stream);
  Problem problem{.out = out, .a = a, .b = b, .options = options, .offsets = offsets};
  check_factors(name, stream, problem);
  check.array("the offsets", offsets, {libs::kAny}, {DType::i32});
  const std::int64_t groups = offsets.size(0);
  const auto fits = [&](const View& view) {
    return view.rank() == 2 || (view.rank() == 3 && view.size(0) == groups);
  };
  HEDDLE_REQUIRE(fits(a) && fits(b) && fits(out) && a.rank() + b.rank() + out.rank() == 7 &&
                     b.size(-2) == problem.k() && out.size(-2) == problem.m() &&
                     out.size(-1) == problem.n(),
                 "gemm_grouped: the shapes {}, {} and {} are not [M, K], [K, N] and [M, N], one of "
                 "them with a first axis for the {} groups",
                 to_string(a.shape()), to_string(b.shape()), to_string(out.shape()), groups);
  HEDDLE_REQUIRE(options.splits <= 1, "gemm_grouped: K cannot be split; leave `splits` at 0");
  check.writable("the output", out, {&a, &b, &offsets});
  if (a.rank() == 3) {
    problem.out = out.transpose(0, 1);
    problem.a = b.transpose(0, 1);
    problem.b = a.transpose(1, 2);
  }
  problem.grouping = out.rank() == 3 ? Grouping::depth : Grouping::rows;
  const std::int64_t total = out.rank() == 3 ? problem.k() : problem.m();
  HEDDLE_REQUIRE(std::max(total, groups) <= kMostGrouped,
                 "gemm_grouped: {} groups along an axis of {} are past the limit of 2^30", groups,
                 total);
  run(name, stream, std::move(problem));
}

}  // namespace heddle::blas
