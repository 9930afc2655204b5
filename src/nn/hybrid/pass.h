// Compressed attention on flat rows, which the public calls and the language models share.
#pragma once

#include "nn/hybrid/shared.h"
#include "tensor/compressed/rows.h"

namespace heddle::nn {

/// One layer's part of a cache. Each table is [pages or sequences, rows, channels], and one that
/// the layer does not need is undefined. So are the flags, where no token is ever padding.
template <class Table>
struct CompressedTables {
  struct Stream {
    /// In pages.
    Table entries = {};
    /// For each sequence: its last values and gates.
    Table pending = {};
  };

  /// For each sequence: its last local rows.
  Table recent = {};
  Stream main = {};
  Stream index = {};

  std::array<Table*, 2> paged() { return {&main.entries, &index.entries}; }
  std::array<Table*, 3> rings() { return {&recent, &main.pending, &index.pending}; }
};

/// The [rows, channels] of each, or an empty shape.
CompressedTables<Shape> table_shapes(Compression kind, const CompressedOptions& options,
                                     std::int64_t page_positions);

/// Throws `ValueError` for an impossible layer, and gives the options with their ratio.
CompressedOptions checked_options(const char* name, Compression kind, CompressedOptions options);

struct CompressedMemory {
  CompressedTables<Tensor> tables = {};
  /// bool [pages or sequences, rows].
  CompressedTables<Tensor> flags = {};
  Tensor page_table = {};
  std::int64_t page_positions;
};

class CompressedPass {
 public:
  /// `tokens` has the positions and any flags; and with a `memory`, the sequences, their offsets
  /// and their states. Without one, each sequence is whole. None has more than `longest` tokens.
  CompressedPass(tensors::KeyTensors tokens, std::int64_t longest,
                 const CompressedMemory* memory = nullptr)
      : tokens_(std::move(tokens)), longest_(longest), memory_(memory) {}

  enum class Loss : std::uint8_t { none, sparse, dense };

  /// For `x` [rows, width]. The loss is undefined unless it is asked for and there is an indexer.
  IndexedAttention attend(const CompressedAttention& layer, const Tensor& x, Loss loss);
  /// The same for a batch of whole sequences, which it checks.
  static IndexedAttention attend_whole(const CompressedAttention& layer, const Tensor& x,
                                       const Tensor& mask, Loss loss);

  struct Entries {
    Tensor rows;
    Tensor valid;
  };
  /// Makes the entries, and with a memory puts them in one of its streams and gives all of that.
  Entries compress(const Compressor& compressor, const Tensor& x, bool is_index = false);

 private:
  static void require_ratio(const Compressor& compressor, std::int64_t ratio);
  void add_entries(tensors::KeyTensors& keys, const CompressedAttention& layer, const Tensor& x);
  IndexerInputs index(const CompressedAttention& layer, const Tensor& x, const Tensor& latent,
                      const Tensor& angles);
  tensors::KeyTensors with_ring(const Tensor& rows, std::int64_t window, const Tensor& ring,
                                const Tensor& flags) const;

  tensors::KeyTensors tokens_;
  std::int64_t longest_;
  const CompressedMemory* memory_;
  /// Writes to rings come last, so that a pass that fails has lost nothing.
  std::vector<tensors::KeyTensors> to_rings_;
};

}  // namespace heddle::nn
