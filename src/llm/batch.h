// The tokens of one pass through a model, on the host and on the device.
#pragma once

#include <array>
#include <span>

#include "data/images/resize.h"
#include "llm/kv_cache.h"
#include "llm/packet.h"

namespace heddle::llm {

/// Where a token lies for multimodal RoPE: in time, height and width.
using Place = std::array<std::int32_t, 3>;

/// An image's way through an encoder, which can be left and taken up.
class ImageEncoding {
 public:
  ImageEncoding() = default;
  ImageEncoding(const ImageEncoding&) = delete;
  ImageEncoding& operator=(const ImageEncoding&) = delete;
  virtual ~ImageEncoding() = default;

  /// Queues about `work` multiplications, and takes them from it. Gives the embeddings [tokens,
  /// width] at the end, and before that an undefined tensor.
  virtual Tensor advance(double& work) = 0;
};

/// It has the pixels, at the size that the model takes, until it has the embeddings.
struct Image {
  data::images::Planes pixels;
  std::unique_ptr<ImageEncoding> encoding = {};
  Tensor embeddings = {};
};

/// The tokens that stand for an image. The answers to one prompt share it.
struct ImageInput {
  std::int64_t first = 0;
  std::int64_t tokens = 0;
  std::shared_ptr<Image> image;
};

struct PromptLimits {
  std::int64_t context_length = 1;
  std::int64_t image_pixels = 0;
};

/// A prompt as a model reads it.
struct Input {
  std::vector<std::int32_t> ids;
  /// Those of the first tokens. Each later one lies `later_shift` past its position on every axis.
  std::vector<Place> places = {};
  std::int32_t later_shift = 0;
  /// In order.
  std::vector<ImageInput> images = {};
};

/// Embeddings that take the place of the tokens' own, from that row on.
struct Splice {
  std::int64_t row;
  Tensor embeddings;
};

/// Each sequence's rows lie together and in order. A row that only pads has position -1. The
/// tensors hold i32.
struct Batch {
  /// Null where every sequence is whole and nothing is kept, which is how gradients are had. Then
  /// only the ids, the positions, the places and the offsets are defined.
  const KvCache* cache;
  // [rows] each.
  Tensor ids;
  Tensor sequences;
  Tensor positions;
  /// As `cache_slots` gives them.
  Tensor slots;
  /// [rows, 3].
  Tensor places;
  /// [sequences, pages].
  Tensor page_table;
  /// [sequences + 1]: where each one's rows start, and the last one's end.
  Tensor offsets;
  /// [sequences] each: the rows of the recurrent states, as `dnn::DeltaOptions` takes them.
  Tensor initial_rows;
  Tensor final_rows;
  std::vector<Splice> splices;
  /// No sequence reaches past this many positions.
  std::int64_t longest = 0;
  /// Whether the backward pass runs each layer again.
  bool recomputes = false;

  /// For whole sequences of text, none of them empty.
  static Batch without_cache(const std::vector<std::span<const std::int32_t>>& sequences,
                             const Device& device);

  PagedKeys keys(std::size_t layer) const {
    return {cache->layer(layer), page_table, sequences, positions};
  }

  /// `layer(x, batch)`. It may be called again later, so it captures by value.
  template <class Layer>
  Tensor run_layer(const Tensor& x, const Layer& layer) const {
    if (!recomputes) return layer(x, *this);
    return run_layer_for_all(x, [layer](const Tensor& y, const Batch& own) {
      return autograd::Tensors{layer(y, own)};
    })[0];
  }
  /// The same for one that gives several tensors.
  template <class Layer>
  autograd::Tensors run_layer_for_all(const Tensor& x, const Layer& layer) const {
    if (!recomputes) return layer(x, *this);
    return autograd::checkpoint(
        [layer, batch = *this](const autograd::Tensors& inputs) { return layer(inputs[0], batch); },
        {x});
  }
};

/// Gathers a `Batch` on the host.
class BatchRows {
 public:
  /// Adds a sequence's positions from `first` to before `end`. The last may lie just past the
  /// input's ids, and is then `next_id`. `pages` must last until `pack`.
  void add(const Input& input, std::int64_t first, std::int64_t end,
           std::span<const std::int32_t> pages, std::int32_t state, std::int32_t next_id = 0);
  /// Adds a sequence of that many rows, which change nothing.
  void pad(std::int64_t rows);

  std::int64_t rows() const { return std::ssize(ids_); }
  std::int64_t sequences() const { return std::ssize(final_rows_); }
  /// The most pages that a sequence has.
  std::int64_t widest() const;
  bool has_splices() const { return !splices_.empty(); }

  /// With a page table of that width.
  void pack(Packet& packet, std::int64_t pages) const;
  /// Once the packet has been sent.
  Batch unpack(const Packet& packet, const KvCache& cache) const;

 private:
  void add_row(std::int32_t id, std::int32_t position, std::int32_t slot, const Place& place);

  std::vector<std::int32_t> ids_;
  std::vector<std::int32_t> sequences_;
  std::vector<std::int32_t> positions_;
  std::vector<std::int32_t> slots_;
  std::vector<std::int32_t> places_;
  std::vector<std::int32_t> offsets_{0};
  std::vector<std::int32_t> initial_rows_;
  std::vector<std::int32_t> final_rows_;
  std::vector<std::span<const std::int32_t>> pages_;
  std::vector<Splice> splices_;
};

}  // namespace heddle::llm
