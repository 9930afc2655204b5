// The operators of compressed attention on flat rows, which trust their callers' shapes. See
// libs/dnn/compressed/compressed.h for what the arguments hold.
#pragma once

#include <heddle/tensor.h>

#include "libs/dnn/compressed/compressed.h"
#include "tensor/operators/library.h"

namespace heddle::tensors {

using KeyTensors = dnn::compressed::KeysOf<Tensor>;

/// The positions and flags of a batch of whole sequences, with an optional `mask` [batch, tokens].
KeyTensors batch_tokens(const char* name, const Tensor& batch, const Tensor& mask,
                        std::int64_t first_position = 0);

/// `run_library` for a call that reads keys too.
void run_on_keys(
    const char* name, std::initializer_list<Tensor> writes, KeyTensors keys,
    std::initializer_list<Tensor> reads,
    std::function<void(const Stream&, Views writes, const dnn::compressed::Keys&, Views reads)>
        call);

struct Attending {
  std::int64_t value_size;
  float scale;
  Schedule schedule = Schedule::automatic;
  /// Whether the result has its `log_totals` even without gradients.
  bool keeps_totals = false;
};

struct Attended {
  Tensor output;
  Tensor log_totals;
};

/// The queries, entries, local rows and sinks have gradients, unless there is a cache.
Attended attend_rows(const Tensor& queries, const KeyTensors& keys, const Tensor& sinks,
                     const Attending& how);

// For these two, the indexer's tensors have no batch axis, and its keys lie as the entries do.

Tensor select_rows(const IndexerInputs& indexer, KeyTensors keys, std::int64_t count,
                   bool best_first = false, Schedule schedule = Schedule::automatic);
Tensor indexer_loss(const IndexerInputs& indexer, const Tensor& queries, const KeyTensors& keys,
                    const Tensor& log_totals, const Attending& how);

struct PooledRows {
  Tensor means;
  Tensor positions;
  /// Undefined unless the keys have flags.
  Tensor valid;
};

/// The local rows and the bias have gradients, unless there is a cache.
PooledRows compress_rows(const KeyTensors& keys, const Tensor& bias);

/// Appends the local rows to the keys' ring.
void store_recent(const KeyTensors& keys);
/// Appends those that end a block to the keys' entries.
void store_entries(const KeyTensors& keys);

struct PairTurning {
  bool backwards = false;
  std::optional<float> epsilon = {};
  std::optional<DType> dtype = {};
};

/// For `x` [T, H, D], which alone has a gradient.
Tensor turn_pairs(const Tensor& x, const Tensor& angles, const PairTurning& how = {});

/// [T, G, N] for `x` [T, G, K] and `weight` [G, N, K]. Unlike `bmm`, it needs no copy to bring each
/// token's groups together.
Tensor grouped_linear(const Tensor& x, const Tensor& weight);

}  // namespace heddle::tensors
