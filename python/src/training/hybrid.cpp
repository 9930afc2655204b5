// Hyper-connections, and compressed and sparse attention, as modules.
#include <heddle/nn/compressed.h>
#include <heddle/nn/hyper.h>
#include <nanobind/stl/tuple.h>

#include "constructing.h"

namespace heddle::python {
namespace {

void bind_hyper_layers(nb::module_& module) {
  const HyperOptions usual;
  constructed(
      without(module_class<nn::HyperConnection>(module, "HyperConnection"),
              {"streams", "rounds", "eps", "norm_eps"}),
      +[](Made options, Count width, Count streams, Count rounds, double epsilon,
          double norm_epsilon) {
        return nn::HyperConnection(width, streams, {rounds, epsilon, norm_epsilon}, options);
      },
      "width"_a, "streams"_a = 4, nb::kw_only(), "rounds"_a = usual.rounds, "eps"_a = usual.epsilon,
      "norm_eps"_a = usual.norm_epsilon)
      .def("forward", &nn::HyperConnection::forward, "streams"_a, "sublayer"_a, ReleaseGil())
      .def("read", &nn::HyperConnection::read, "streams"_a, ReleaseGil());
  constructed(
      without(module_class<nn::HyperHead, nn::Layer>(module, "HyperHead"),
              {"streams", "eps", "norm_eps"}),
      +[](Made options, Count width, Count streams, double epsilon, double norm_epsilon) {
        return nn::HyperHead(width, streams, {.epsilon = epsilon, .norm_epsilon = norm_epsilon},
                             options);
      },
      "width"_a, "streams"_a = 4, nb::kw_only(), "eps"_a = usual.epsilon,
      "norm_eps"_a = usual.norm_epsilon);
}

void bind_rotary(nb::module_& module) {
  const nn::Rotary usual;
  nb::class_<nn::Rotary>(module, "Rotary", "RoPE on a part of each head.")
      .def(nb::init<Count, double, std::vector<float>, double>(), "size"_a = usual.size,
           "theta"_a = usual.theta, nb::kw_only(), "frequencies"_a = usual.frequencies,
           "gain"_a = usual.gain)
      .def_ro("size", &nn::Rotary::size)
      .def_ro("theta", &nn::Rotary::theta)
      .def_ro("frequencies", &nn::Rotary::frequencies)
      .def_ro("gain", &nn::Rotary::gain);
}

using Turned = const std::optional<nn::Rotary>&;

void bind_compressor(nb::module_& module) {
  const nn::CompressorOptions usual;
  constructed(
      without(module_class<nn::Compressor>(module, "Compressor"),
              {"ratio", "overlap", "rotary", "eps"}),
      +[](Made options, Count width, Count size, Count ratio, bool overlap, Turned rotary,
          double epsilon) {
        return nn::Compressor(width, size, {ratio, overlap, rotary.value_or(nn::Rotary()), epsilon},
                              options);
      },
      "width"_a, "size"_a, "ratio"_a = usual.ratio, nb::kw_only(), "overlap"_a = false,
      "rotary"_a = nb::none(), "eps"_a = usual.epsilon)
      .def(
          "forward",
          [](const nn::Compressor& self, Self x, Optional mask) {
            const auto [entries, valid] = self.forward(x, or_undefined(mask));
            return std::pair(entries, valid.defined() ? std::optional(valid) : std::nullopt);
          },
          "input"_a, "mask"_a = nb::none(), ReleaseGil());
}

void bind_indexer(nb::module_& module) {
  const nn::IndexerOptions usual;
  const auto none = nb::none();
  auto type = constructed(
      without(module_class<nn::Indexer>(module, "Indexer"),
              {"heads", "head_size", "rotary", "eps"}),
      +[](Made options, Count width, Count heads, Count head_size, Count top_k,
          std::optional<Count> latent_width, bool makes_keys, Turned rotary, bool turns_neighbours,
          double epsilon) {
        return nn::Indexer(width,
                           {heads, head_size, top_k, latent_width, makes_keys,
                            rotary.value_or(nn::Rotary()), turns_neighbours, epsilon},
                           options);
      },
      "width"_a, nb::kw_only(), "heads"_a = usual.heads, "head_size"_a = usual.head_size,
      "top_k"_a = usual.top_k, "latent_width"_a = none, "makes_keys"_a = true, "rotary"_a = none,
      "turns_neighbours"_a = false, "eps"_a = usual.epsilon);
  const auto def_with_context = [&](const char* name, auto call) {
    type.def(
        name,
        [call](const nn::Indexer& self, Self x, Optional latent, Optional keys, Count ratio,
               Count first_position, Optional mask, Optional entry_mask) {
          return call(self, x,
                      nn::IndexerContext{
                          or_undefined(latent),
                          or_undefined(keys),
                          {ratio, first_position, or_undefined(mask), or_undefined(entry_mask)}});
        },
        "input"_a, "latent"_a = none, nb::kw_only(), "keys"_a = none, "ratio"_a = 1,
        "first_position"_a = 0, "mask"_a = none, "entry_mask"_a = none, ReleaseGil());
  };
  def_with_context("forward", std::mem_fn(&nn::Indexer::forward));
  def_with_context("project",
                   [](const nn::Indexer& self, Self x, const nn::IndexerContext& context) {
                     const auto [queries, keys, weights] = self.project(x, context);
                     return std::tuple(queries, keys, weights);
                   });
  type.def_prop_ro("top_k", &nn::Indexer::top_k);
}

void bind_compressed_attention(nb::module_& module) {
  using nn::CompressedAttention;
  using nn::CompressedCache;
  nb::class_<CompressedCache>(module, "CompressedCache", "What one layer remembers of a batch.")
      .def_prop_ro("batch", &CompressedCache::batch, ReleaseGil())
      .def_prop_ro("length", &CompressedCache::length, ReleaseGil())
      .def_prop_ro("nbytes", &CompressedCache::bytes, ReleaseGil())
      .def("reserve", &CompressedCache::reserve, "length"_a, ReleaseGil())
      .def("fork", &CompressedCache::fork, ReleaseGil())
      .def("__copy__", &CompressedCache::fork, ReleaseGil())
      .def(
          "__deepcopy__",
          [](const CompressedCache& self, nb::handle /*memo*/) {
            return without_gil([&] { return self.fork(); });
          },
          "memo"_a)
      .def("reorder", &CompressedCache::reorder, "sequences"_a, ReleaseGil());
  const nn::CompressedOptions usual;
  constructed(
      without(
          module_class<CompressedAttention>(module, "CompressedAttention"),
          {"kind", "heads", "head_size", "groups", "window", "ratio", "top_k", "rotary", "eps"}),
      +[](Made options, Count width, std::string_view kind, Count heads, Count head_size,
          Count query_rank, Count groups, Count output_rank, Count window,
          std::optional<Count> ratio, Count top_k, Count index_heads, Count index_head_size,
          Turned rotary, double epsilon) {
        return CompressedAttention(
            width, parse_choice<nn::Compression>("kind", kind, {"csa", "hca", "sliding"}),
            {heads, head_size, query_rank, groups, output_rank, window, ratio, top_k, index_heads,
             index_head_size, rotary.value_or(nn::Rotary()), epsilon},
            options);
      },
      "width"_a, "kind"_a, nb::kw_only(), "heads"_a = usual.heads, "head_size"_a = usual.head_size,
      "query_rank"_a = usual.query_rank, "groups"_a = usual.groups,
      "output_rank"_a = usual.output_rank, "window"_a = usual.window, "ratio"_a = nb::none(),
      "top_k"_a = usual.top_k, "index_heads"_a = usual.index_heads,
      "index_head_size"_a = usual.index_head_size, "rotary"_a = nb::none(), "eps"_a = usual.epsilon)
      .def(
          "forward",
          [](const CompressedAttention& self, Self x, Optional mask, CompressedCache* cache) {
            return cache != nullptr ? self.forward(x, *cache, or_undefined(mask))
                                    : self.forward(x, or_undefined(mask));
          },
          "input"_a, "mask"_a = nb::none(), nb::kw_only(), "cache"_a.none() = nb::none(),
          ReleaseGil())
      .def(
          "forward_with_loss",
          [](const CompressedAttention& self, Self x, Optional mask, bool dense) {
            const auto [output, loss] = self.forward_with_loss(x, or_undefined(mask), dense);
            return std::pair(output, loss);
          },
          "input"_a, "mask"_a = nb::none(), nb::kw_only(), "dense"_a = false, ReleaseGil())
      .def("make_cache", &CompressedAttention::make_cache, "batch"_a = 1, ReleaseGil());
}

}  // namespace

void bind_hybrid_layers(nb::module_& module) {
  bind_hyper_layers(module);
  bind_rotary(module);
  bind_compressor(module);
  bind_indexer(module);
  bind_compressed_attention(module);
}

}  // namespace heddle::python
