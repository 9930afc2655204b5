#include "llm/engine/runner.h"

#include <algorithm>

#include "base/math.h"
#include "kernel/rehearsal.h"
#include "libs/decoding/decoding.h"
#include "runtime/capture_aside.h"
#include "tensor/indexing/embedding.h"

namespace heddle::llm {
namespace {

Step padding_step(std::int64_t decoding, std::int64_t prompt, const Draws::Needs& needs,
                  AdapterUse use) {
  Step step;
  step.use = use;
  for (std::int64_t i = 0; i < decoding; ++i) {
    step.draws.add(i, nullptr);
    step.rows.pad(1);
  }
  if (prompt > 0) step.rows.pad(prompt);
  step.draws.need(needs);
  return step;
}

}  // namespace

Packet Step::pack(std::int64_t pages) const {
  Packet packet;
  rows.pack(packet, pages);
  draws.pack(packet);
  const auto add_adapters = [&](const char* name, std::vector<std::int32_t> own,
                                std::int64_t size) {
    own.resize(use == AdapterUse::mixed ? size : 0, -1);
    packet.add(name, own);
  };
  add_adapters("row_adapters", row_adapters, rows.rows());
  add_adapters("draw_adapters", draw_adapters, draws.size());
  return packet;
}

Runner::Runner(const CausalModel& model, const Limits& limits)
    : model_(model),
      limits_(limits),
      cache_(model.geometry(), limits.sequences, {model.dtype(), model.device()}),
      sampler_(model.device(), limits.sequences, model.info().vocabulary_size),
      bank_(model, limits.adapters) {
  if (!bank_.is_surveyed()) fill_bank();
}

void Runner::fill_bank() {
  const StepModes modes;
  cache_.grow(1);
  const Step step = padding_step(1, 0, {}, bank_.uses().back());
  const auto pass = [&] { run_once(step, graph_pages(step)); };
  kernel::rehearse(stream_, pass);
  // A rehearsal keeps its failure to itself.
  if (!bank_.is_surveyed()) pass();
  bank_.fill();
}

void Runner::grow_cache(std::int64_t pages) {
  graphs_.clear();
  cache_.grow(pages);
}

std::int64_t Runner::padded(std::int64_t rows) const {
  if (!pads_ || rows <= 4) return rows;
  return std::min(round_up(rows, rows <= 64 ? 8 : 16), limits_.sequences);
}

std::int64_t Runner::graph_pages(const Step& step) const {
  // Attention takes the table's width for the length of the context, and chooses a schedule by it.
  std::int64_t pages = 1024 / kPageSize;
  while (pages < step.rows.widest()) pages *= 4;
  return std::min(pages, ceil_div(limits_.context_length, kPageSize));
}

std::vector<AnyBuffer> Runner::run(const Step& step, const Packet& packet) {
  Batch batch = step.rows.unpack(packet, cache_);
  const Tensor given = std::exchange(batch.ids, empty_like(batch.ids));
  libs::resolve_tokens(stream_, batch.ids.buffer_view(), given.buffer_view(),
                       sampler_.chosen().buffer_view());
  const nn::LoraScope for_rows = bank_.scope(step.use, packet["row_adapters"]);
  Tensor hidden = model_.hidden_states(batch);
  if (step.draws.size() == 0) return {};
  if (step.draws.size() < step.rows.rows())
    hidden = tensors::embed_tokens(packet["draw_rows"], hidden);
  const nn::LoraScope for_draws = bank_.scope(step.use, packet["draw_adapters"]);
  return sampler_.draw(model_.head(hidden), packet, step.draws.needs());
}

std::vector<AnyBuffer> Runner::replay(Step& step) {
  const GraphKey key{padded(step.rows.rows()), graph_pages(step), step.draws.needs(), step.use};
  while (step.rows.rows() < key.rows) {
    step.draws.add(step.rows.rows(), nullptr);
    step.rows.pad(1);
  }
  Packet packet = step.pack(key.pages);

  if (const auto found = std::ranges::find(graphs_, key, &Captured::key); found != graphs_.end()) {
    graphs_.splice(graphs_.begin(), graphs_, found);
    packet.send(found->packet, model_.device());
  } else {
    std::int64_t rows = key.rows;
    graphs_.remove_if(
        [&](const Captured& one) { return (rows += one.key.rows) > limits_.captured_rows(); });
    Tensor place;
    packet.send(place, model_.device());
    const Graph graph = runtime::capture_aside(stream_, [&] { return run(step, packet); });
    graphs_.push_front({key, place, graph});
  }
  return graphs_.front().graph.launch(stream_, GraphOutputs::fixed);
}

std::vector<AnyBuffer> Runner::run_once(const Step& step, std::int64_t pages) {
  Packet packet = step.pack(pages);
  Tensor place;
  packet.send(place, model_.device());
  return run(step, packet);
}

void Runner::rehearse(const std::vector<Step>& steps) {
  for (const Step& step : steps) sampler_.prepare(step.draws);
  kernel::rehearse(stream_, [&] {
    for (const Step& step : steps)
      run_once(step, step.only_decodes() ? graph_pages(step) : step.rows.widest());
  });
  has_rehearsed_ = true;
}

Readback Runner::launch(Step step) {
  step.use = bank_.use_for(step.row_adapters);
  if (!has_rehearsed_) rehearse({step, padding_step(1, 0, step.draws.needs(), step.use)});
  sampler_.prepare(step.draws);
  return stream_.read_async(step.only_decodes() ? replay(step)
                                                : run_once(step, step.rows.widest()));
}

void Runner::warm_up() {
  const Sampling usual{model_.info().sampling};
  const Draws::Needs needs{.penalties = usual.has_penalties(), .truncation = usual.truncates()};
  const std::vector<AdapterUse> uses = bank_.uses();
  std::vector<Step> steps;
  for (std::int64_t rows = limits_.sequences; rows > 0; --rows) {
    if (pads_ ? padded(rows) == rows : rows <= 5)
      steps.push_back(padding_step(rows, 0, needs, uses[0]));
  }
  const std::vector<Step> decoding = steps;
  // A GPU's tiles follow the number of rows, and a CPU's do not.
  const std::int64_t most =
      pads_ ? limits_.step_tokens : std::min<std::int64_t>(limits_.step_tokens, 32);
  for (std::int64_t rows = 2; rows <= most;
       rows += std::clamp<std::int64_t>(rows / 2, 1, std::max<std::int64_t>(rows / 32, 64)))
    steps.push_back(padding_step(1, rows - 1, needs, uses[0]));
  const std::size_t sizes = steps.size();
  for (std::size_t i = sizes; i < sizes * uses.size(); ++i) {
    Step adapted = steps[i % sizes];
    adapted.use = uses[i / sizes];
    steps.push_back(std::move(adapted));
  }
  for (const bool penalties : {false, true}) {
    for (const bool masks : {false, true})
      steps.push_back(padding_step(1, 0, {penalties, masks, true, true}, uses[0]));
  }
  rehearse(steps);
  for (const Step& step : decoding) launch(step).wait();
}

}  // namespace heddle::llm
