#include "llm/engine/runner.h"

#include <algorithm>

#include "base/math.h"
#include "libs/decoding/decoding.h"
#include "runtime/capture_aside.h"
#include "tensor/indexing/embedding.h"

namespace heddle::llm {

Runner::Runner(const CausalModel& model, const Limits& limits)
    : model_(model),
      limits_(limits),
      cache_(model.geometry(), limits.sequences, {model.dtype(), model.device()}),
      sampler_(model.device(), limits.sequences, model.info().vocabulary_size) {}

void Runner::grow_cache(std::int64_t pages) {
  graphs_.clear();
  cache_.grow(pages);
}

std::int64_t Runner::padded(std::int64_t rows) const {
  if (!pads_ || rows <= 4) return rows;
  return std::min(round_up(rows, rows <= 64 ? 8 : 16), limits_.sequences);
}

std::vector<AnyBuffer> Runner::run(const Step& step, const Packet& packet) const {
  Batch batch = step.rows.unpack(packet, cache_);
  const Tensor given = std::exchange(batch.ids, empty_like(batch.ids));
  libs::resolve_tokens(stream_, batch.ids.buffer_view(), given.buffer_view(),
                       sampler_.chosen().buffer_view());
  Tensor hidden = model_.hidden_states(batch);
  if (step.draws.size() == 0) return {};
  if (step.draws.size() < step.rows.rows())
    hidden = tensors::embed_tokens(packet["draw_rows"], hidden);
  return sampler_.draw(model_.head(hidden), packet, step.draws.needs());
}

std::vector<AnyBuffer> Runner::replay(Step& step) {
  GraphKey key{padded(step.rows.rows()), 1024 / kPageSize, step.draws.needs()};
  // Attention takes the table's width for the length of the context, and chooses a schedule by it.
  while (key.pages < step.rows.widest()) key.pages *= 4;
  key.pages = std::min(key.pages, ceil_div(limits_.context_length, kPageSize));
  while (step.rows.rows() < key.rows) {
    step.draws.add(step.rows.rows(), nullptr);
    step.rows.pad(1);
  }
  Packet packet;
  step.rows.pack(packet, key.pages);
  step.draws.pack(packet);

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

Readback Runner::launch(Step step) {
  sampler_.prepare(step.draws);
  if (step.draws.size() == step.rows.rows() && !step.rows.has_splices())
    return stream_.read_async(replay(step));
  Packet packet;
  step.rows.pack(packet, step.rows.widest());
  step.draws.pack(packet);
  Tensor place;
  packet.send(place, model_.device());
  return stream_.read_async(run(step, packet));
}

void Runner::warm_up() {
  const auto run_padding = [&](std::int64_t decoding, std::int64_t prompt,
                               const Draws::Needs& needs) {
    Step step;
    for (std::int64_t i = 0; i < decoding; ++i) {
      step.draws.add(i, nullptr);
      step.rows.pad(1);
    }
    if (prompt > 0) step.rows.pad(prompt);
    step.draws.need(needs);
    launch(std::move(step)).wait();
  };
  run_padding(1, 0, {true, true, true, true});
  const Sampling usual{model_.info().sampling};
  const Draws::Needs needs{.penalties = usual.has_penalties(), .truncation = usual.truncates()};
  for (std::int64_t rows = limits_.sequences; rows > 0; --rows) {
    if (pads_ ? padded(rows) == rows : rows <= 5) run_padding(rows, 0, needs);
  }
  // A GPU's tiles follow the number of rows, and a CPU's do not.
  const std::int64_t most = std::min<std::int64_t>(limits_.step_tokens, pads_ ? 4096 : 32);
  for (std::int64_t rows = 2; rows <= most; rows += std::clamp<std::int64_t>(rows / 2, 1, 64))
    run_padding(1, rows - 1, needs);
}

}  // namespace heddle::llm
