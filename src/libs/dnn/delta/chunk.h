// What the kernels that take 64 tokens at once on `mma` share.
//
// Within a chunk, c is the running sum of the decays' logarithms, and D[i, j] = exp(c[i] - c[j]).
// With L the part of K * K^T * D below the diagonal, and P that of scale * Q * K^T * D with it:
//
//     r = M * (V - exp(c) * K * S)      for M = (I + L * rate)^-1
//     out = scale * exp(c) * Q * S + P * (rate * r)
//     S = exp(c[63]) * S + K^T * (exp(c[63] - c) * rate * r)
//
// M and P need no state, so all chunks get theirs at once. Only the rest goes in order.
#pragma once

#include "libs/dnn/delta/problem.h"
#include "libs/fragments.h"

namespace heddle::dnn::delta {

inline constexpr int kChunkThreads = kChunk / libs::kWarpRows * libs::kWarp;

/// The head sizes, padded to whole panels.
struct ChunkConfig {
  int key_size;
  int value_size;

  static ChunkConfig of(const Problem& problem);
  friend bool operator==(const ChunkConfig&, const ChunkConfig&) = default;
};

/// The rows of a chunk's f32 table, which has a column for each token.
enum class Token : std::uint8_t { sum, rise, fall, rate };
inline constexpr int kTableRows = 4;

/// [slots, H, 2, 64, 64] of M and P in the inputs' dtype, and the tables [slots, H, 4 * 64].
struct Prepared {
  View matrices;
  View tables;
};
/// For the sweep backwards, M is `(I + rate * L)^-1`.
Prepared prepare_chunks(const Stream& stream, const Problem& problem, bool backwards);

/// The gradients of all but the values. The states are [slots, H, V, K], from each chunk's start
/// for S and from its end for G.
struct Swept {
  View r;
  View du;
  View states;
  View state_gradients;
  View tables;
};
void finish_chunks(const Stream& stream, const Problem& problem, const Backward& backward,
                   const Swept& swept);
int finish_bytes(const ChunkConfig& config);

/// [heads, T, size], as `fetch_tokens` takes it.
inline View by_head(const View& tokens) { return tokens.transpose(0, 1); }
/// Adds "queries", "keys" and "values" so, "key_size", "value_size", and what `Problem::bind` does.
void bind_chunks(libs::Arguments& arguments, const Problem& problem);

// The rest are for kernels.

/// The whole of a kernel that has a block for each head of each slot. `end` is the sequence's.
using ChunkBody = std::function<void(const kernel::Value& slot, const kernel::Value& first,
                                     const kernel::Value& end)>;
void with_own_chunk(const libs::Inputs& inputs, const ChunkBody& body);

/// Starts copying a chunk of one head from that column, with zeros past the
/// ends.
void fetch_tokens(const kernel::SharedTile& tile, const libs::Array& array,
                  const kernel::Value& head, const libs::Corner& begin, const libs::Corner& end);
void fetch_table(const kernel::InOut<kernel::Dynamic>& table, const kernel::Value& start,
                 const libs::Inputs& inputs, const kernel::Value& slot, const kernel::Value& head);

/// The left operands of a product: a subgroup's 16 places of the side, for each 16 of the depth.
std::vector<kernel::Value> left_operands(const libs::FactorTile& factor,
                                         const kernel::Value& first);
/// Adds `left` times the factor, whose side is the columns of the sums.
void add_products(const kernel::Registers& sums, const std::vector<kernel::Value>& left,
                  const libs::FactorTile& right);
kernel::Registers products(int columns, const std::vector<kernel::Value>& left,
                           const libs::FactorTile& right);

}  // namespace heddle::dnn::delta
