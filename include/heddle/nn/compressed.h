// Compressed and sparse attention as modules, on <heddle/tensor/compressed.h>. Their inputs are
// [batch, tokens, width]. A mask is bool [batch, tokens], and false for padding, which takes its
// positions but has no other effect.
#pragma once

#include <heddle/nn/module.h>
#include <heddle/tensor/compressed.h>

namespace heddle::nn {

/// RoPE on a part of each head.
struct Rotary {
  /// How many channels turn: an even number above 0.
  std::int64_t size = 64;
  double theta = 10000;
  /// `size / 2` of them, in place of those that `theta` gives.
  std::vector<float> frequencies = {};
  /// Scales the cosines and the sines.
  double gain = 1;
};

struct CompressorOptions {
  /// The tokens of a block, from 1 to 65,536.
  std::int64_t ratio = 4;
  /// See `CompressOptions`.
  bool overlap = false;
  /// It turns neighbours among an entry's last channels, to the position of its block's first
  /// token.
  Rotary rotary = {};
  double epsilon = 1e-6;
};

/// Makes an entry of `size` channels from each whole block of tokens: pooled, normalised and
/// turned.
class Compressor : public Module {
 public:
  Compressor(std::int64_t width, std::int64_t size, const CompressorOptions& compressor = {},
             const ModuleOptions& options = {});

  CompressedEntries forward(const Tensor& x, const Tensor& mask = {}) const;

 private:
  friend class CompressedPass;

  std::int64_t width_;
  CompressorOptions own_;
};

struct IndexerOptions {
  std::int64_t heads = 64;
  std::int64_t head_size = 128;
  std::int64_t top_k = 512;
  /// That of the latent that the queries are made from, if it is not the input.
  std::optional<std::int64_t> latent_width = {};
  /// Whether it makes a key from each token. If not, each call is given keys.
  bool makes_keys = true;
  /// It turns the two halves of a head's first channels, as in DeepSeek-V3.2.
  Rotary rotary = {};
  /// Or else neighbours among its last channels, as a `Compressor` does.
  bool turns_neighbours = false;
  double epsilon = 1e-6;
};

/// What an `Indexer` is given beside its input.
struct IndexerContext {
  /// [batch, tokens, latent width].
  Tensor latent = {};
  /// [batch, entries, head size], in place of its own. Unlike its other inputs, they keep their
  /// gradient.
  Tensor keys = {};
  Visibility visibility = {};
};

/// DeepSeek's sparse attention (DSA) chooses each query's entries with this. Its parameters have
/// the names of transformers' `deepseek_v32`. It detaches its input and its latent, and learns only
/// from the loss of `sparse_attention_with_loss`.
class Indexer : public Module {
 public:
  explicit Indexer(std::int64_t width, const IndexerOptions& indexer = {},
                   const ModuleOptions& options = {});

  /// `select_entries` of `project`. With a first position above 0 it needs keys, as its own would
  /// lack the earlier ones.
  Tensor forward(const Tensor& x, const IndexerContext& context = {}) const;
  IndexerInputs project(const Tensor& x, const IndexerContext& context = {}) const;

  std::int64_t top_k() const { return own_.top_k; }

 private:
  Tensor turn(const Tensor& heads, const Tensor& angles) const;

  std::int64_t width_;
  IndexerOptions own_;
};

/// What a query sees beside its window.
enum class Compression : std::uint8_t {
  /// Compressed sparse attention: the overlapping entries that an indexer chooses.
  csa,
  /// Heavily compressed attention: every entry so far.
  hca,
  /// Nothing.
  sliding,
};

/// The defaults are DeepSeek-V4-Flash's, but for `rotary`.
struct CompressedOptions {
  std::int64_t heads = 64;
  /// An even number, up to 1,024.
  std::int64_t head_size = 512;
  /// The width of the latent that the queries are made from.
  std::int64_t query_rank = 1024;
  /// The heads' channels form this many groups, each projected to `output_rank` before they join.
  std::int64_t groups = 8;
  std::int64_t output_rank = 1024;
  /// The last tokens that a query sees, itself included.
  std::int64_t window = 128;
  /// The tokens of a block: where it is left out, 4 for CSA and 128 for HCA.
  std::optional<std::int64_t> ratio = {};
  // These three are for CSA.
  std::int64_t top_k = 512;
  std::int64_t index_heads = 64;
  std::int64_t index_head_size = 128;
  /// It turns neighbours among the last channels of every head, the indexer's too.
  Rotary rotary = {};
  double epsilon = 1e-6;
};

/// What one `CompressedAttention` remembers of a batch of sequences, all of one length.
///
/// Entries lie in pages, so an append writes only what is new, and forks share their past. The
/// pages come from a pool that doubles when it runs out, which copies it; `reserve` prevents that.
/// Each sequence also has its window and its unfinished blocks, whose size is fixed. Threads take
/// turns on a cache and its forks.
class CompressedCache {
 public:
  CompressedCache(CompressedCache&&) noexcept;
  CompressedCache& operator=(CompressedCache&&) noexcept;
  ~CompressedCache();

  std::int64_t batch() const;
  /// The tokens so far, padding included.
  std::int64_t length() const;
  /// Of its sequences' pages, each counted once, and of their parts of fixed size. The pool's free
  /// pages are not counted.
  std::int64_t bytes() const;

  /// Makes the pool large enough for each sequence to reach that length. Forks share the
  /// pool, and may take that room.
  void reserve(std::int64_t length);
  /// One that goes on by itself from the same past.
  CompressedCache fork() const;
  /// Makes sequence `i` what `sequences[i]` was, as beam search does. They may repeat, and their
  /// count is the new batch. Throws `IndexError`.
  void reorder(const std::vector<std::int64_t>& sequences);

 private:
  friend class CompressedAttention;
  class State;

  explicit CompressedCache(std::unique_ptr<State> state);
  State& state() const;

  std::unique_ptr<State> state_;
};

/// DeepSeek-V4's attention, with the parameters' names of transformers' `deepseek_v4`. Its sinks
/// and position biases are made in f32 whatever the options' dtype. Padding gives zeros.
class CompressedAttention : public Module {
 public:
  CompressedAttention(std::int64_t width, Compression kind, const CompressedOptions& attention = {},
                      const ModuleOptions& options = {});

  Tensor forward(const Tensor& x, const Tensor& mask = {}) const;
  /// With its indexer's loss, which is 0 unless it is CSA. For a `dense` warm-up, a query attends
  /// to every entry that it sees.
  IndexedAttention forward_with_loss(const Tensor& x, const Tensor& mask = {},
                                     bool dense = false) const;

  /// An empty one, for this layer alone, on its device and in its dtype or that of autocast.
  CompressedCache make_cache(std::int64_t batch) const;
  /// Takes the sequences' next tokens, and appends them to the cache. However a sequence is cut,
  /// the result is that of `forward` on all of it. It has no gradient and cannot be captured, and
  /// throws `UnsupportedError` for either; and `ValueError` for another layer's or batch's cache.
  Tensor forward(const Tensor& x, CompressedCache& cache, const Tensor& mask = {}) const;

  Compression kind() const { return kind_; }

 private:
  friend class CompressedPass;

  std::int64_t width_;
  Compression kind_;
  /// With its ratio, unless it has no compression.
  CompressedOptions own_;
};

}  // namespace heddle::nn
