// From a step's logits to its tokens, on the device.
#pragma once

#include "llm/engine/sequence.h"

namespace heddle::llm {

/// The rows of a step that draw a token.
class Draws {
 public:
  /// The optional kernels that they need.
  struct Needs {
    bool penalties = false;
    bool masks = false;
    bool truncation = false;
    bool logprobs = false;
    friend auto operator<=>(const Needs&, const Needs&) = default;
  };

  /// The token after that row of the step. A null sequence only pads.
  void add(std::int64_t row, const Sequence* sequence);

  std::int64_t size() const { return std::ssize(rows_); }
  const Needs& needs() const { return needs_; }
  void need(const Needs& needs) { needs_ = needs; }
  /// The masks of those that have one, end to end.
  const std::vector<std::uint32_t>& mask_bits() const { return mask_bits_; }
  /// Among its fields is "draw_rows".
  void pack(Packet& packet) const;

 private:
  Needs needs_;
  std::vector<std::int32_t> rows_;
  std::vector<float> temperatures_;
  std::vector<std::int64_t> seeds_;
  std::vector<std::int32_t> numbers_;
  std::vector<std::int32_t> top_k_;
  std::vector<float> top_p_;
  std::vector<float> min_p_;
  std::vector<std::int32_t> seats_;
  std::vector<float> repetition_;
  std::vector<float> presence_;
  std::vector<float> frequency_;
  std::vector<std::int32_t> masks_;
  std::vector<std::uint32_t> mask_bits_;
};

/// Keeps what drawing needs between steps, at addresses that never change.
class Sampler {
 public:
  /// For up to `rows` draws a step, and as many seats.
  Sampler(const Device& device, std::int64_t rows, std::int64_t vocabulary_size);

  /// i32: the latest step's tokens, by draw.
  const Tensor& chosen() const { return chosen_; }

  /// Readies the seat that a sequence has just been given.
  void seat(const Sequence& sequence);
  /// Comes before each step, and outside any capture.
  void prepare(const Draws& draws);
  /// Queues the draws, which change `logits`. Gives the buffers that `read_token` takes.
  std::vector<AnyBuffer> draw(const Tensor& logits, const Packet& packet,
                              const Draws::Needs& needs) const;

  /// It has no text yet. Its id is -1 where the logits were NaN.
  static Token read_token(const Readback& results, std::int64_t draw, std::optional<int> logprobs);

 private:
  void make_penalty_tables();

  Device device_;
  std::int64_t vocabulary_size_;
  Tensor chosen_;
  // These are made when they are first needed; see `libs::Penalties` and `libs::TokenMasks`.
  Tensor counts_;
  Tensor biases_;
  Tensor mask_bits_;
};

}  // namespace heddle::llm
