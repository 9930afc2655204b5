// Choosing a schedule for each pass over the queries' keys.
#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "libs/dnn/compressed/schedules.h"
#include "libs/dnn/parts.h"
#include "libs/dnn/softmax.h"
#include "libs/map.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

/// `rows` are the further matrices that tensor cores would read or write.
const GatheringKernel& choose(const char* operation, Job& job, const GatheringKernel& general,
                              const GatheringKernel& plain, const View& rows = {}) {
  const Pass& pass = job.pass;
  const auto objection = [&](Schedule schedule) -> std::string {
    if (size_of(pass.queries.dtype()) != 2) return "takes f16 and bf16";
    for (const View& view :
         {pass.queries, pass.keys.entries, pass.keys.local, pass.keys.ring, rows}) {
      if (view.defined() && !libs::has_whole_vectors(view))
        return "takes heads of a multiple of 8, in rows that are aligned to 16 bytes";
    }
    job.by_warpgroups = schedule == Schedule::hopper;
    // `wgmma` has 64 rows, which fewer heads would leave mostly empty.
    const bool is_wasteful = job.by_warpgroups && job.value_size > 0 && pass.heads() <= 32;
    if (is_wasteful && pass.schedule == Schedule::automatic) return "is slower";
    return general.fits(job) ? "" : "lacks the shared memory or the registers for these heads";
  };
  const Schedule schedule =
      libs::choose_schedule(operation, job.target(), pass.schedule, objection);
  return schedule == Schedule::plain ? plain : general;
}

void bind_pass(libs::Arguments& arguments, const Pass& pass) {
  bind_keys(arguments, pass.keys);
  arguments.in("queries", pass.queries).in("weights", pass.weights).count("heads", pass.heads());
  arguments.scalar("scale", DType::f32, pass.scale);
}

void run_scores(const Job& job, const GatheringKernel& kernel, libs::Arguments& arguments) {
  bind_pass(arguments, job.pass);
  kernel.launch(job, arguments.in("log_totals", job.pass.log_totals));
}

void run_backward(const char* operation, Job job, const Gradients& gradients,
                  libs::Arguments& arguments, const View& out_gradient) {
  job.parts = static_cast<int>(gradients.keys.size(0));
  bind_pass(arguments, job.pass);
  arguments.in("log_totals", job.pass.log_totals).in("out_gradient", out_gradient);
  arguments.out("query_gradient", gradients.queries).out("key_gradient", gradients.keys);
  arguments.out("weight_gradient", gradients.weights);
  choose(operation, job, kGeneralBackward, kPlainBackward, out_gradient).launch(job, arguments);
}

Value head_number(const libs::Inputs& inputs, const Value& query, const Value& head) {
  const Value exists = head < inputs.scalar("heads");
  if (inputs.has("weights"))
    return inputs.array("weights").load({query, head}, 1, {.when = exists});
  const Value log_total = inputs.array("log_totals").load({query, head}, 1, {.when = exists});
  return select(exists, log_total * kLog2E, kInfinity);
}

}  // namespace

Value sink_of(const libs::Inputs& inputs, const Value& head) {
  if (!inputs.has("sinks")) return -kInfinity;
  const Value counts = (head < inputs.scalar("heads")) & (block_index(1) == 0);
  return select(counts, inputs.array("sinks").load_f32({head}, 1, {.when = counts}), -kInfinity);
}

void store_log_total(const libs::Inputs& inputs, const Value& query, const Value& head,
                     const LogTotal& log_total, const Value& when) {
  const Value whole = log_total.peak + log_total.rest;
  Parts(inputs).store_log_total(query, head, whole, when);
  if (inputs.has("whole_log_totals"))
    inputs.array("whole_log_totals").store({query, head}, whole, {.when = when});
}

HeadWeight::HeadWeight(const libs::Inputs& inputs, const Value& query, const Value& head)
    : inputs_(inputs), own_(head_number(inputs, query, head)) {
  if (inputs.has("means"))
    mean_.emplace(inputs.array("means").load({query, head}, 1, {head < inputs.scalar("heads")}));
}

Value HeadWeight::of(const Value& product) const {
  // `max` would drop a NaN.
  if (inputs_.has("weights")) return own_ * select(product < 0, 0, product);
  return fast::exp2(fma(product, inputs_.scalar("scale") * kLog2E, -own_));
}

Value HeadWeight::gradient(const Value& product, const Value& slope) const {
  if (inputs_.has("weights")) return select(product <= 0, 0, own_ * slope);
  return of(product) * (slope - mean_.value()) * inputs_.scalar("scale");
}

void attend(const Stream& stream, const View& out, const Pass& pass, const View& sinks) {
  Job job{stream, pass, static_cast<int>(out.size(2))};
  const GatheringKernel& kernel =
      choose("sparse_attention", job, kGeneralAttend, kPlainAttend, out);
  if (!pass.log_totals.defined()) {
    job.parts =
        Parts::choose(pass.keys.slots() + pass.keys.reach.window,
                      job.queries() * ceil_div(pass.heads(), 16), job.target().processors, 64);
  }
  Parts::run(stream, out, job.parts, [&](libs::Arguments& arguments) {
    bind_pass(arguments, pass);
    kernel.launch(job, arguments.in("sinks", sinks).out("whole_log_totals", pass.log_totals));
  });
}

void validate_chosen(const Stream& stream, const View& chosen, std::int64_t count) {
  static libs::Map map(
      "gathered_validate", [](const libs::Inputs& inputs, const libs::Coordinates& at) {
        const Value entry = libs::load_at(inputs.array("chosen"), at);
        const Value end = inputs.scalar("count");
        assert_((entry >= -1) & (entry < end), "the index {} of query {} is outside {} entries",
                entry, at[0], end);
      });
  map.launch(stream, chosen.shape(), libs::Arguments().in("chosen", chosen).count("count", count));
}

void score_entries(const Stream& stream, const View& out, const Pass& pass, float absent) {
  Job job{stream, pass};
  libs::Arguments arguments;
  arguments.out("scores", out).scalar("absent", DType::f32, absent);
  run_scores(job, choose("indexer_loss", job, kGeneralScores, kPlainScores), arguments);
}

void select_entries(const Stream& stream, const View& out, const Pass& pass, bool best_first) {
  Job job{stream, pass};
  job.other_bytes = Selector::shared_bytes(job.target(), out.size(1));
  // One block merges the parts, so it should have no more to do than each of them.
  const auto even = static_cast<std::int64_t>(
      std::sqrt(static_cast<double>(pass.keys.slots()) * static_cast<double>(out.size(1))) / 2);
  job.parts =
      Parts::choose(pass.keys.slots(), job.queries(), 4 * std::int64_t{job.target().processors},
                    std::max<std::int64_t>({even, out.size(1), 256}));
  const GatheringKernel& kernel = choose("select_entries", job, kGeneralScores, kPlainScores);
  Selector::run(stream, out, best_first, job.parts,
                [&](libs::Arguments& arguments) { run_scores(job, kernel, arguments); });
}

std::int64_t gradient_copies(const Target& target, std::int64_t queries) {
  constexpr std::int64_t kMostCopies = 32;
  if (!target.has(Feature::serial_blocks)) return 1;
  return std::clamp<std::int64_t>(std::min<std::int64_t>(target.processors, queries), 1,
                                  kMostCopies);
}

void attend_backward(const Stream& stream, const Gradients& gradients, const Pass& pass,
                     const View& out_gradient, const View& means) {
  libs::Arguments arguments;
  run_backward("sparse_attention", {stream, pass, static_cast<int>(out_gradient.size(2))},
               gradients, arguments.in("means", means), out_gradient);
}

void score_backward(const Stream& stream, const Gradients& gradients, const Pass& pass,
                    const View& slopes) {
  libs::Arguments arguments;
  run_backward("indexer_loss", {stream, pass}, gradients, arguments.in("slopes", slopes), {});
}

}  // namespace heddle::dnn::compressed
