// A checked call of the gated delta rule, and the schedules that can run it.
//
// With r = value - key * S before a token's update, G the gradient of the state after it, and
// du = key * G, the gradients are
//
//     value: rate * du          query: scale * S * dy
//     rate:  du . r             key:   rate * (G * r - S * du), for S before the update
//
// r comes from a sweep forwards and du from one backwards, and each column of V can go alone.
#pragma once

#include <heddle/dnn/delta.h>

#include "libs/family.h"

namespace heddle::dnn::delta {

inline constexpr int kChunk = 64;

struct Problem {
  DeltaInputs inputs;
  DeltaOptions options;

  std::int64_t tokens() const { return inputs.values.size(0); }
  std::int64_t heads() const { return inputs.values.size(1); }
  std::int64_t sequences() const { return options.offsets.size(0) - 1; }
  int key_size() const { return static_cast<int>(inputs.keys.size(2)); }
  int value_size() const { return static_cast<int>(inputs.values.size(2)); }
  /// Enough places for every chunk of every sequence; see `Stretch::slot`.
  std::int64_t slots() const { return tokens() / kChunk + sequences(); }

  /// Adds "log_decays", "rates", "offsets", the f32 "scale", and the i32 "tokens",
  /// "sequences", "heads" and "group".
  void bind(libs::Arguments& arguments) const;
};

/// Where a sweep's states come from and go to. Any of them may be undefined.
struct Ends {
  View from;
  View to;
  View from_rows = {};
  View to_rows = {};

  void bind(libs::Arguments& arguments) const;
};

struct Backward {
  /// Those of the queries and the keys have a head for each head of the values.
  DeltaInputs gradients;
  View out_gradient;
  /// From the final states' gradient to the initial ones'.
  Ends ends;
};

/// One sequence's tokens, inside a kernel. All its values are i32.
class Stretch {
 public:
  Stretch(const libs::Inputs& inputs, const kernel::Value& sequence);
  /// The one that has that slot.
  static Stretch of_slot(const libs::Inputs& inputs, const kernel::Value& slot);

  kernel::Value chunks() const { return (end - begin + (kChunk - 1)) / kChunk; }
  /// A place of its own for each chunk, which needs no table.
  kernel::Value slot(const kernel::Operand<>& chunk) const;
  /// Its row of "from" or "to"; negative where it has none.
  kernel::Value row_of(bool from) const;

  const kernel::Value sequence;
  const kernel::Value begin;
  const kernel::Value end;

 private:
  const libs::Inputs& inputs_;
};

// Token by token, on any device.
void run_steps(const Stream& stream, const Problem& problem, const View& out, const Ends& ends);
void run_steps_backward(const Stream& stream, const Problem& problem, const Backward& backward);

// Chunk by chunk, on tensor cores.
std::string chunks_objection(const Target& target, const Problem& problem, bool is_backward);
void run_chunks(const Stream& stream, const Problem& problem, const View& out, const Ends& ends);
void run_chunks_backward(const Stream& stream, const Problem& problem, const Backward& backward);

}  // namespace heddle::dnn::delta
