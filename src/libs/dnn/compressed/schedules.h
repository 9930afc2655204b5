// The three kernels that each schedule has. Every one is given arguments that hold the pass under
// its members' names, with the i32 "heads", and those that its comment names.
#pragma once

#include "libs/dnn/compressed/selector.h"
#include "libs/dnn/softmax.h"

namespace heddle::dnn::compressed {

/// What is asked of a schedule, beyond the pass.
struct Job {
  const Stream& stream;
  const Pass& pass;
  /// For attention: the channels that are values.
  int value_size = 0;
  /// Blocks along y, or for a backward pass the copies of the keys' gradient.
  int parts = 1;
  /// Shared memory that a `Selector` takes.
  int other_bytes = 0;
  /// Whether to multiply with `wgmma`.
  bool by_warpgroups = false;

  const Target& target() const { return stream.device().target(); }
  std::int64_t queries() const { return pass.queries.size(0); }
};

struct GatheringKernel {
  /// Whether it has the shared memory and the registers.
  bool (*fits)(const Job&);
  void (*launch)(const Job&, libs::Arguments&);
};

// Those of `Parts`, and the optional "sinks" and "whole_log_totals".
extern const GatheringKernel kGeneralAttend;
extern const GatheringKernel kPlainAttend;

// Those of a `ScoreSink`.
extern const GatheringKernel kGeneralScores;
extern const GatheringKernel kPlainScores;

// "query_gradient" and "key_gradient"; and "out_gradient" and "means", or for an indexer "slopes"
// and "weight_gradient".
extern const GatheringKernel kGeneralBackward;
extern const GatheringKernel kPlainBackward;

/// A head's sink, which only the first part counts; minus infinity where there is none.
kernel::Value sink_of(const libs::Inputs& inputs, const kernel::Value& head);
/// For the parts' merging, or else for the backward pass.
void store_log_total(const libs::Inputs& inputs, const kernel::Value& query,
                     const kernel::Value& head, const LogTotal& log_total,
                     const kernel::Value& when);

/// What a head weighs its keys by, inside a kernel. A head past the last gives every key 0.
class HeadWeight {
 public:
  HeadWeight(const libs::Inputs& inputs, const kernel::Value& query, const kernel::Value& head);

  kernel::Value of(const kernel::Value& product) const;
  /// The product's gradient. `slope` is that of the weight.
  kernel::Value gradient(const kernel::Value& product, const kernel::Value& slope) const;

 private:
  const libs::Inputs& inputs_;
  /// An indexer's weight, or the binary logarithm of attention's total.
  kernel::Value own_;
  std::optional<kernel::Value> mean_;
};

}  // namespace heddle::dnn::compressed
