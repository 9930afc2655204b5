// The operators of compressed and sparse attention, and of hyper-connections.
#include <heddle/tensor/compressed.h>
#include <heddle/tensor/hyper.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "operators.h"

namespace heddle::python {
namespace {

/// Binds a function that takes `first` and then a `SparseAttentionOptions`, as keywords.
template <class Result, class... First, class... Names>
void def_sparse_attention(Operators& bind, const char* name,
                          Result (*call)(const SparseAttentionOptions&, First...),
                          const Names&... first) {
  const auto none = nb::none();
  bind.layer(
      name,
      [call](First... given, Optional indices, std::int64_t ratio, std::int64_t first_position,
             Optional mask, Optional entry_mask, Optional local, std::int64_t window,
             Optional sinks, std::optional<double> scale, std::optional<std::int64_t> value_size,
             std::string_view schedule) {
        return call({or_undefined(indices),
                     {ratio, first_position, or_undefined(mask), or_undefined(entry_mask)},
                     or_undefined(local),
                     window,
                     or_undefined(sinks),
                     scale,
                     value_size,
                     parse_schedule(schedule)},
                    given...);
      },
      first..., "indices"_a = none, nb::kw_only(), "ratio"_a = 1, "first_position"_a = 0,
      "mask"_a = none, "entry_mask"_a = none, "local"_a = none,
      "window"_a = SparseAttentionOptions().window, "sinks"_a = none, "scale"_a = none,
      "value_size"_a = none, "schedule"_a = "automatic");
}

void bind_streams(Operators& bind, nb::module_& module) {
  const HyperOptions usual;
  nb::class_<StreamMixing>(module, "StreamMixing", "One sublayer's turn on the streams.")
      .def(
          "__init__",
          [](StreamMixing* self, Self streams, Self projection, Self bias, Self scales,
             std::int64_t rounds, double epsilon, double norm_epsilon) {
            new (self)
                StreamMixing(streams, {projection, bias, scales}, {rounds, epsilon, norm_epsilon});
          },
          "streams"_a, "projection"_a, "bias"_a, "scales"_a, nb::kw_only(),
          "rounds"_a = usual.rounds, "eps"_a = usual.epsilon, "norm_eps"_a = usual.norm_epsilon,
          ReleaseGil())
      .def_prop_ro("input", [](const StreamMixing& self) { return self.input(); })
      .def("write", &StreamMixing::write, "update"_a, ReleaseGil())
      .def("matrix", &StreamMixing::matrix, ReleaseGil());
  bind.layer(
      "merge_streams",
      [](Self streams, Self projection, Self bias, Self scales, double epsilon,
         double norm_epsilon) {
        return merge_streams(streams, {projection, bias, scales},
                             {.epsilon = epsilon, .norm_epsilon = norm_epsilon});
      },
      "streams"_a, "projection"_a, "bias"_a, "scales"_a, nb::kw_only(), "eps"_a = usual.epsilon,
      "norm_eps"_a = usual.norm_epsilon);
}

}  // namespace

void bind_compressed(Operators& bind, nb::module_& module) {
  const auto none = nb::none();
  bind_streams(bind, module);
  bind.layer(
      "compress",
      [](Self values, Self gates, Self position_bias, bool overlap, Optional mask) {
        const auto [entries, valid] =
            compress(values, gates, position_bias, {overlap, or_undefined(mask)});
        return std::pair(entries, valid.defined() ? std::optional(valid) : std::nullopt);
      },
      "values"_a, "gates"_a, "position_bias"_a, nb::kw_only(), "overlap"_a = false,
      "mask"_a = none);
  bind.layer(
      "select_entries",
      [](Self queries, Self keys, Self weights, std::int64_t count, std::int64_t ratio,
         std::int64_t first_position, Optional mask, Optional entry_mask,
         std::string_view schedule) {
        return select_entries({queries, keys, weights}, count,
                              {ratio, first_position, or_undefined(mask), or_undefined(entry_mask)},
                              parse_schedule(schedule));
      },
      "queries"_a, "keys"_a, "weights"_a, "k"_a, nb::kw_only(), "ratio"_a = 1,
      "first_position"_a = 0, "mask"_a = none, "entry_mask"_a = none, "schedule"_a = "automatic");
  def_sparse_attention(
      bind, "sparse_attention",
      +[](const SparseAttentionOptions& options, Self queries, Self entries) {
        return sparse_attention(queries, entries, options);
      },
      "queries"_a, "entries"_a);
  def_sparse_attention(
      bind, "sparse_attention_with_loss",
      +[](const SparseAttentionOptions& options, Self queries, Self entries,
          const std::tuple<Tensor, Tensor, Tensor>& indexer) {
        const auto& [own_queries, keys, weights] = indexer;
        const auto [output, loss] =
            sparse_attention_with_loss(queries, entries, {own_queries, keys, weights}, options);
        return std::pair(output, loss);
      },
      "queries"_a, "entries"_a, "indexer"_a);
}

}  // namespace heddle::python
