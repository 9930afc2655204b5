// What Hopper's forward and backward kernels share.
//
// Blocks stay resident. In each, one thread takes tasks from a counter and fetches their tiles by
// tensor copies, while two or three warpgroups compute 64 rows each.
#pragma once

#include "libs/dnn/flash/pass.h"
#include "libs/pipeline.h"
#include "libs/staging.h"

namespace heddle::dnn::flash {

struct HopperTiling {
  int warpgroups;
  int columns;  ///< In one step.

  int rows() const { return 64 * warpgroups; }
  int consumers() const { return 4 * warpgroups; }
  std::string name() const;
  friend bool operator==(const HopperTiling&, const HopperTiling&) = default;
};

struct HopperConfig {
  HopperTiling tiling;
  int row_stages;
  int column_stages;
  int output_buffers;

  friend bool operator==(const HopperConfig&, const HopperConfig&) = default;
};

/// A head's size in whole swizzled rows. Tensor copies pad it with zeros.
int padded_size(std::int64_t size);

/// The deepest rings that fit; nothing where two stages of columns do not, or where a thread lacks
/// the `registers` for its matrices.
std::optional<HopperConfig> fit_stages(const Target& target, const Pass& pass,
                                       const HopperTiling& tiling, int registers);

/// Adds what a `HopperBlock` needs to `arguments`, and launches.
void launch_hopper(libs::Family<HopperConfig>& family, const Stream& stream, const Pass& pass,
                   const HopperConfig& config, libs::Arguments& arguments);

class HopperBlock {
 public:
  HopperBlock(const HopperConfig& config, const libs::Inputs& inputs);

  const Scores& scores() const { return scores_; }

  /// The stages for the tiles of a tensor map.
  kernel::SharedTile make_stages(std::string_view name, int stages) const;
  void fetch(std::string_view name, const kernel::SharedTile& tile, const kernel::Value& batch,
             const kernel::Value& head, const kernel::Value& row,
             const kernel::MBarrier& full) const;

  /// A task has at least one step, so that every ring moves on.
  struct Steps {
    kernel::Value first_column;
    kernel::Value count;
  };
  /// The producer is given a function that fetches the task's rows, to call once.
  using Produce = std::function<void(const Task&, const Steps&, const std::function<void()>&)>;
  using Consume = std::function<void(const Task&, const Steps&)>;
  /// The whole of a kernel's body. A consumer starts with its rows in place.
  void trace(const Produce& produce, const Consume& consume);

  /// Starts the product of the consumer's own 64 rows of "x" or "x2", and `columns` transposed.
  void start_scores(const kernel::Accumulator& scores, std::string_view rows,
                    const kernel::SharedTile& columns) const;
  /// For a consumer, once in each task, when it has last read those.
  void release_rows();
  kernel::Value first_row_of_subgroup(const Task& task) const;

  /// Stores a warpgroup's sums to "out" or "out2".
  void store(std::string_view name, const Task& task, int registers,
             const libs::Staging::Pair& pair) const;

 private:
  Steps steps_of(const Task& task) const;
  void run_producer(const Produce& produce);
  void run_consumer(const Consume& consume);

  const HopperConfig& config_;
  const libs::Inputs& inputs_;
  const HopperTiling& tiling_;
  Scores scores_;
  kernel::SharedTile x_;
  std::optional<kernel::SharedTile> x2_;
  libs::Staging staging_;
  /// The one stage of `tasks_`.
  kernel::Shared<std::int32_t> next_task_;
  libs::Pipeline tasks_;
  libs::Pipeline rows_;
};

}  // namespace heddle::dnn::flash
