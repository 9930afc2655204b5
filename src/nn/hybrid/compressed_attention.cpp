#include <heddle/nn/norms.h>

#include "base/math.h"
#include "nn/hybrid/pass.h"
#include "nn/parameters.h"
#include "nn/registry.h"
#include "tensor/call.h"

namespace heddle::nn {

using tensors::KeyTensors;

CompressedOptions checked_options(const char* name, Compression kind, CompressedOptions options) {
  require_size(name, "the number of heads", options.heads, kMostHeads);
  require_head(name, "the head size", options.head_size, options.rotary, options.epsilon);
  require_size(name, "the query rank", options.query_rank);
  require_size(name, "the number of groups", options.groups);
  require_size(name, "the output rank", options.output_rank);
  require_size(name, "the window", options.window);
  HEDDLE_REQUIRE(options.heads * options.head_size % options.groups == 0,
                 "{}: {} heads of {} do not form {} equal groups", name, options.heads,
                 options.head_size, options.groups);
  if (kind == Compression::sliding) {
    HEDDLE_REQUIRE(!options.ratio, "{}: a layer without compression has no ratio", name);
    return options;
  }
  options.ratio = options.ratio.value_or(kind == Compression::csa ? 4 : 128);
  require_size(name, "the ratio", *options.ratio, kLargestRatio);
  if (kind == Compression::hca) return options;
  require_size(name, "top_k", options.top_k, dnn::compressed::kMostChosen);
  require_size(name, "the number of index heads", options.index_heads, kMostHeads);
  require_head(name, "the index head size", options.index_head_size, options.rotary,
               options.epsilon);
  return options;
}

CompressedTables<Shape> table_shapes(Compression kind, const CompressedOptions& options,
                                     std::int64_t page_positions) {
  const std::int64_t ratio = options.ratio.value_or(1);
  const std::int64_t blocks = kind == Compression::csa ? 2 : 1;
  const auto stream = [&](std::int64_t size) -> CompressedTables<Shape>::Stream {
    return {{ceil_div(page_positions, ratio), size}, {blocks * ratio, 2 * blocks * size}};
  };
  CompressedTables<Shape> shapes{.recent = {options.window, options.head_size}};
  if (kind != Compression::sliding) shapes.main = stream(options.head_size);
  if (kind == Compression::csa) shapes.index = stream(options.index_head_size);
  return shapes;
}

CompressedAttention::CompressedAttention(std::int64_t width, Compression kind,
                                         const CompressedOptions& attention,
                                         const ModuleOptions& options)
    : width_(width), kind_(kind), own_(checked_options("CompressedAttention", kind, attention)) {
  require_size("CompressedAttention", "the width", width);
  const std::int64_t channels = own_.heads * own_.head_size;
  add_parameter(*this, "sinks", Shape{own_.heads}, in_f32(options), filled_with(0));
  const PackedLinear first(
      *this, width, {{"q_a_proj", own_.query_rank}, {"kv_proj", own_.head_size}}, false, options);
  register_module("q_a_norm", RMSNorm(own_.query_rank, own_.epsilon, options));
  register_module("q_b_proj", Linear(own_.query_rank, channels, false, options));
  register_module("kv_norm", RMSNorm(own_.head_size, own_.epsilon, options));
  // It is no `Linear`, as each group of its rows has inputs of its own.
  add_parameter(*register_module("o_a_proj", Module()), "weight",
                Shape{own_.groups * own_.output_rank, channels / own_.groups}, options,
                uniform_for(channels / own_.groups));
  register_module("o_b_proj", Linear(own_.groups * own_.output_rank, width, false, options));
  add_frequencies(*this, own_.rotary, options);
  if (kind == Compression::sliding) return;
  const CompressorOptions pooling{own_.ratio.value(), kind == Compression::csa, own_.rotary,
                                  own_.epsilon};
  const auto compressor =
      register_module("compressor", Compressor(width, own_.head_size, pooling, options));
  if (kind == Compression::hca) return;
  const auto indexer = compressor->register_module(
      "indexer", Compressor(width, own_.index_head_size, pooling, options));
  indexer->register_module(
      "q_b_proj", Linear(own_.query_rank, own_.index_heads * own_.index_head_size, false, options));
  indexer->register_module("scorer", Module())
      ->register_module("weights_proj", Linear(width, own_.index_heads, false, options));
}

Tensor CompressedAttention::forward(const Tensor& x, const Tensor& mask) const {
  return CompressedPass::attend_whole(*this, x, mask, CompressedPass::Loss::none).output;
}

IndexedAttention CompressedAttention::forward_with_loss(const Tensor& x, const Tensor& mask,
                                                        bool dense) const {
  using Loss = CompressedPass::Loss;
  IndexedAttention result =
      CompressedPass::attend_whole(*this, x, mask, dense ? Loss::dense : Loss::sparse);
  if (!result.indexer_loss.defined()) result.indexer_loss = zeros({}, {DType::f32, x.device()});
  return result;
}

IndexedAttention CompressedPass::attend_whole(const CompressedAttention& layer, const Tensor& x,
                                              const Tensor& mask, Loss loss) {
  const char* name = "CompressedAttention";
  require_tokens(name, x, layer.width_);
  const KeyTensors tokens = tensors::batch_tokens(name, x, mask);
  IndexedAttention result =
      CompressedPass(tokens, x.size(1)).attend(layer, token_rows(x, tokens.valid), loss);
  result.output = result.output.unflatten(0, {x.size(0), x.size(1)});
  return result;
}

IndexerInputs CompressedPass::index(const CompressedAttention& layer, const Tensor& x,
                                    const Tensor& latent, const Tensor& angles) {
  const CompressedOptions& own = layer.own_;
  const auto& indexer =
      Registry::child<Compressor>(Registry::child<Module>(layer, "compressor"), "indexer");
  const auto& scorer = Registry::child<Module>(indexer, "scorer");
  const Tensor heads = Registry::child<Layer>(indexer, "q_b_proj").forward(latent.detach());
  const Tensor queries =
      tensors::turn_pairs(heads.unflatten(1, {own.index_heads, own.index_head_size}), angles);
  require_ratio(indexer, own.ratio.value());
  const Tensor keys = compress(indexer, x.detach(), true).rows;
  require_rows(keys, queries);
  return {queries, keys,
          index_weights(Registry::child<Layer>(scorer, "weights_proj"), x.detach(), own.index_heads,
                        own.index_head_size)};
}

void CompressedPass::add_entries(KeyTensors& keys, const CompressedAttention& layer,
                                 const Tensor& x) {
  const auto& compressor = Registry::child<Compressor>(layer, "compressor");
  const std::int64_t ratio = layer.own_.ratio.value();
  require_ratio(compressor, ratio);
  const auto [rows, valid] = compress(compressor, x);
  keys.entries = rows;
  keys.entries_valid = valid;
  keys.reach.ratio = ratio;
  keys.reach.most = std::max<std::int64_t>(longest_ / ratio, 1);
  if (memory_ != nullptr) {
    keys.page_table = memory_->page_table;
    keys.reach.page_positions = memory_->page_positions;
    return;
  }
  const Tensor starts = arange(x.size(0), {DType::i32, x.device()}) - keys.positions;
  keys.firsts = floor_divide(starts + (ratio - 1), ratio);
}

IndexedAttention CompressedPass::attend(const CompressedAttention& layer, const Tensor& x,
                                        Loss loss) {
  const char* name = "CompressedAttention";
  const CompressedOptions& own = layer.own_;
  if (memory_ != nullptr && is_grad_enabled() &&
      (x.requires_grad() || std::ranges::any_of(layer.parameters(), &Tensor::requires_grad)))
    fail<UnsupportedError>("{}: a write to a cache has no gradient; turn gradients off", name);
  const auto apply = [&](std::string_view child, const Tensor& input) {
    return Registry::child<Layer>(layer, child).forward(input);
  };
  const Tensor angles = angles_at(layer, own.rotary, tokens_.positions);
  const auto parts = Registry::pack(layer, {"q_a_proj", "kv_proj"})
                         .forward(x)
                         .split_with_sizes({own.query_rank, own.head_size}, 1);
  const Tensor latent = apply("q_a_norm", parts[0]);
  const Tensor queries =
      tensors::turn_pairs(apply("q_b_proj", latent).unflatten(1, {own.heads, own.head_size}),
                          angles, {.epsilon = static_cast<float>(own.epsilon)});
  const Tensor local = tensors::turn_pairs(apply("kv_norm", parts[1]).unsqueeze(1), angles,
                                           {.dtype = queries.dtype()})
                           .squeeze(1);
  require_rows(local, queries);
  KeyTensors keys = memory_ == nullptr ? with_ring(local, own.window, {}, {})
                                       : with_ring(local, own.window, memory_->tables.recent,
                                                   memory_->flags.recent);
  if (memory_ != nullptr) to_rings_.push_back(keys);
  if (layer.kind_ != Compression::sliding) {
    add_entries(keys, layer, x);
    require_rows(keys.entries, queries);
  }

  IndexerInputs indexer;
  // Where no query sees more entries than it may choose, it has them all.
  const bool selects = loss != Loss::dense && keys.reach.most > own.top_k;
  if (layer.kind_ == Compression::csa && (selects || loss != Loss::none || memory_ != nullptr)) {
    std::optional<NoGrad> untaped;
    if (loss == Loss::none) untaped.emplace();
    indexer = index(layer, x, latent, angles);
    if (selects) keys.chosen = tensors::select_rows(indexer, keys, own.top_k);
    keys.reach.is_selection = true;
  }

  const Tensor& sinks = layer.get_tensor("sinks");
  require_parameter(name, "sinks", sinks, {own.heads});
  const tensors::Attending how{.value_size = own.head_size,
                               .scale = 1 / std::sqrt(static_cast<float>(own.head_size)),
                               .keeps_totals = loss != Loss::none && indexer.queries.defined()};
  const tensors::Attended attended = tensors::attend_rows(queries, keys, sinks, how);
  const Tensor groups = tensors::turn_pairs(attended.output, angles, {.backwards = true})
                            .flatten(1)
                            .unflatten(1, {own.groups, own.heads * own.head_size / own.groups});
  const Tensor weight =
      tensors::autocast("linear", Registry::child<Module>(layer, "o_a_proj").get_tensor("weight"));
  require_parameter(name, "o_a_proj.weight", weight,
                    {own.groups * own.output_rank, groups.size(2)});
  const Tensor joined =
      tensors::grouped_linear(groups, weight.unflatten(0, {own.groups, own.output_rank}));
  IndexedAttention result{apply("o_b_proj", joined.flatten(1)), {}};
  if (how.keeps_totals)
    result.indexer_loss = tensors::indexer_loss(indexer, queries, keys, attended.log_totals, how);
  for (const KeyTensors& each : to_rings_) tensors::store_recent(each);
  return result;
}

}  // namespace heddle::nn
