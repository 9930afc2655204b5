#pragma once

#include <list>

#include "llm/adapters/bank.h"
#include "llm/engine/limits.h"
#include "llm/engine/sampler.h"

namespace heddle::llm {

/// Steps are captured and replayed, so they must not depend on the modes of whoever runs them.
struct StepModes {
  NoGrad untaped;
  Autocast exact{std::nullopt};
};

/// One pass through the model.
struct Step {
  /// A row's id may be `-1 - draw`, for a token of the step before that the host has not read.
  BatchRows rows;
  Draws draws;
  /// As `Sequence::adapter`, for each row and each draw that does not pad.
  std::vector<std::int32_t> row_adapters;
  std::vector<std::int32_t> draw_adapters;
  /// The runner sets this.
  AdapterUse use = AdapterUse::none;

  /// With a page table of that width.
  Packet pack(std::int64_t pages) const;
  bool only_decodes() const { return draws.size() == rows.rows() && !rows.has_splices(); }
};

/// Queues steps on the device. All that varies comes in one packet, so a step in which every row
/// decodes is the replay of a graph for its size.
class Runner {
 public:
  Runner(const CausalModel& model, const Limits& limits);

  Sampler& sampler() { return sampler_; }
  void grow_cache(std::int64_t pages);
  /// Follows writes to the model's own LoRA, and changes of its scale.
  void reread_lora() { bank_.reread(); }

  /// Gives the results of the draws, on their way to the host.
  Readback launch(Step step);
  /// Compiles for steps of many sizes, and captures those that decode.
  void warm_up();

 private:
  struct GraphKey {
    std::int64_t rows;
    std::int64_t pages;
    Draws::Needs needs;
    AdapterUse use;
    friend bool operator==(const GraphKey&, const GraphKey&) = default;
  };
  struct Captured {
    GraphKey key;
    Tensor packet;
    Graph graph;
  };

  /// Shows the bank a pass through the model, and has it fill its matrices.
  void fill_bank();
  /// The size of the graph that serves that many rows.
  std::int64_t padded(std::int64_t rows) const;
  /// The width of its page table.
  std::int64_t graph_pages(const Step& step) const;
  std::vector<AnyBuffer> run(const Step& step, const Packet& packet);
  std::vector<AnyBuffer> run_once(const Step& step, std::int64_t pages);
  std::vector<AnyBuffer> replay(Step& step);
  /// Compiles their kernels side by side.
  void rehearse(const std::vector<Step>& steps);

  const CausalModel& model_;
  const Limits limits_;
  const Stream stream_ = model_.device().stream();
  /// A CPU pays for every row.
  const bool pads_ = !model_.device().target().has(Feature::serial_blocks);
  KvCache cache_;
  Sampler sampler_;
  AdapterBank bank_;
  /// The latest used comes first.
  std::list<Captured> graphs_;
  bool has_rehearsed_ = false;
};

}  // namespace heddle::llm
