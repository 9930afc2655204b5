#include <heddle/nn/norms.h>

#include "nn/hybrid/pass.h"
#include "nn/parameters.h"
#include "nn/registry.h"
#include "tensor/call.h"

namespace heddle::nn {

using tensors::KeyTensors;

Compressor::Compressor(std::int64_t width, std::int64_t size, const CompressorOptions& compressor,
                       const ModuleOptions& options)
    : width_(width), own_(compressor) {
  const char* name = "Compressor";
  require_size(name, "the width", width);
  require_size(name, "the ratio", own_.ratio, kLargestRatio);
  require_head(name, "the size", size, own_.rotary, own_.epsilon);
  const std::int64_t channels = own_.overlap ? 2 * size : size;
  add_parameter(*this, "position_bias", Shape{own_.ratio, channels}, in_f32(options),
                filled_with(0));
  const PackedLinear both(*this, width, {{"kv_proj", channels}, {"gate_proj", channels}}, false,
                          options);
  register_module("kv_norm", RMSNorm(size, own_.epsilon, options));
  add_frequencies(*this, own_.rotary, options);
}

CompressedEntries Compressor::forward(const Tensor& x, const Tensor& mask) const {
  const char* name = "Compressor";
  require_tokens(name, x, width_);
  tensors::batch_tokens(name, x, mask);
  const Shape shape{x.size(0), x.size(1) / own_.ratio};
  const auto whole = [&](const Tensor& all) {
    return all.defined() ? all.narrow(1, 0, shape[1] * own_.ratio) : all;
  };
  const KeyTensors tokens = tensors::batch_tokens(name, whole(x), whole(mask));
  const auto [rows, valid] =
      CompressedPass(tokens, x.size(1)).compress(*this, token_rows(whole(x), tokens.valid));
  return {rows.unflatten(0, shape), valid.defined() ? valid.view(shape) : valid};
}

void CompressedPass::require_ratio(const Compressor& compressor, std::int64_t ratio) {
  HEDDLE_REQUIRE(compressor.own_.ratio == ratio,
                 "CompressedAttention: its ratio is {}, and its compressor's {}", ratio,
                 compressor.own_.ratio);
}

KeyTensors CompressedPass::with_ring(const Tensor& rows, std::int64_t window, const Tensor& ring,
                                     const Tensor& flags) const {
  KeyTensors keys = tokens_;
  keys.local = rows;
  keys.reach.window = window;
  if (!ring.defined()) return keys;
  HEDDLE_REQUIRE(
      ring.dtype() == rows.dtype() && ring.device() == rows.device(),
      "CompressedAttention: the cache holds {} on {}, and the layer now gives {} on {}; make "
      "the cache after any conversion, and under the same autocast",
      ring.dtype(), ring.device().name(), rows.dtype(), rows.device().name());
  HEDDLE_REQUIRE(ring.size(1) == window && ring.size(2) == rows.size(1),
                 "CompressedAttention: the layer's sizes have changed since its cache was made");
  keys.ring = ring.flatten(0, 1);
  if (flags.defined()) keys.ring_valid = flags.flatten();
  return keys;
}

CompressedPass::Entries CompressedPass::compress(const Compressor& compressor, const Tensor& x,
                                                 bool is_index) {
  const CompressorOptions& own = compressor.own_;
  const auto stream_of = [&](CompressedTables<Tensor> CompressedMemory::* part) {
    return memory_ == nullptr ? CompressedTables<Tensor>::Stream()
           : is_index         ? (memory_->*part).index
                              : (memory_->*part).main;
  };
  const auto tables = stream_of(&CompressedMemory::tables);
  const auto flags = stream_of(&CompressedMemory::flags);
  const Tensor both = Registry::pack(compressor, {"kv_proj", "gate_proj"}).forward(x);
  const Tensor& bias = compressor.get_tensor("position_bias");
  require_parameter("Compressor", "position_bias", bias, {own.ratio, both.size(1) / 2});
  KeyTensors keys =
      with_ring(both, own.overlap ? 2 * own.ratio : own.ratio, tables.pending, flags.pending);
  keys.reach.ratio = own.ratio;
  const tensors::PooledRows pooled = tensors::compress_rows(keys, bias);
  const Tensor normalized = Registry::child<Layer>(compressor, "kv_norm").forward(pooled.means);
  const Tensor entries = tensors::turn_pairs(normalized.unsqueeze(1),
                                             angles_at(compressor, own.rotary, pooled.positions),
                                             {.dtype = both.dtype()})
                             .squeeze(1);
  if (memory_ == nullptr) return {entries, pooled.valid};
  to_rings_.push_back(keys);
  keys.local = entries;
  keys.valid = pooled.valid;
  keys.entries = tables.entries.flatten(0, 1);
  if (flags.entries.defined()) keys.entries_valid = flags.entries.flatten();
  keys.page_table = memory_->page_table;
  keys.reach.page_positions = memory_->page_positions;
  tensors::store_entries(keys);
  return {keys.entries, keys.entries_valid};
}

}  // namespace heddle::nn
