// The modules that hold tensors. `heddle.nn` completes PyTorch's arguments.
#include <nanobind/stl/variant.h>

#include "constructing.h"

namespace heddle::python {
namespace {

void bind_plain_layers(nb::module_& module) {
  constructed(
      module_class<nn::Linear, nn::Layer>(module, "Linear"),
      +[](Made options, Count in, Count out, bool bias) {
        return nn::Linear(in, out, bias, options);
      },
      "in_features"_a, "out_features"_a, "bias"_a = true)
      .def_prop_ro("in_features", [](const nn::Linear& self) { return self.weight().size(1); })
      .def_prop_ro("out_features", [](const nn::Linear& self) { return self.weight().size(0); });
  constructed(
      without(module_class<nn::Embedding, nn::Layer>(module, "Embedding"),
              {"max_norm", "scale_grad_by_freq", "sparse"}),
      +[](Made options, Count count, Count size, std::optional<Count> padding) {
        return nn::Embedding(count, size, padding, options);
      },
      "num_embeddings"_a, "embedding_dim"_a, "padding_idx"_a = nb::none(), nb::kw_only())
      .def_prop_ro("num_embeddings",
                   [](const nn::Embedding& self) { return self.weight().size(0); })
      .def_prop_ro("embedding_dim", [](const nn::Embedding& self) { return self.weight().size(1); })
      .def_prop_ro("padding_idx", &nn::Embedding::padding_index);
  module_class<nn::Dropout, nn::Layer>(module, "Dropout")
      .def(
          "__init__",
          [](nn::Dropout* self, double p, bool /*inplace*/) { new (self) nn::Dropout(p); },
          "p"_a = 0.5, "inplace"_a = false)
      .def_prop_rw("p", &nn::Dropout::probability, &nn::Dropout::set_probability);
  constructed(
      module_class<nn::Convolution, nn::Layer>(module, "Convolution"),
      +[](Made options, int axes, bool transposed, Count in, Count out, Sizes kernel, Sizes stride,
          Sizes padding, Sizes dilation, Count groups, bool bias, std::string_view mode, bool same,
          Sizes output_padding) {
        const auto fill = parse_choice<PadMode>("padding mode", mode,
                                                {"zeros", "reflect", "replicate", "circular"});
        return nn::Convolution(
            axes, transposed, in, out, kernel,
            {stride, padding, dilation, groups, bias, fill, same, output_padding}, options);
      },
      "axes"_a, "transposed"_a, "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a,
      "padding"_a, "dilation"_a, "groups"_a, "bias"_a, "padding_mode"_a, "same"_a,
      "output_padding"_a);
}

Shape as_shape(const std::variant<Count, Shape>& sizes) {
  return sizes.index() == 0 ? Shape{std::get<0>(sizes)} : std::get<1>(sizes);
}

void bind_norm_layers(nb::module_& module) {
  using Normalized = const std::variant<Count, Shape>&;
  constructed(
      module_class<nn::RMSNorm, nn::Layer>(module, "RMSNorm"),
      +[](Made options, Normalized sizes, std::optional<double> epsilon, bool affine) {
        const Shape shape = as_shape(sizes);
        if (shape.size() != 1)
          throw UnsupportedError("RMSNorm: it takes one axis; flatten, or use functional.rms_norm");
        nn::RMSNorm norm(shape[0], epsilon, options);
        if (!affine) norm.set_tensor("weight", {});
        return norm;
      },
      "normalized_shape"_a, "eps"_a = nb::none(), "elementwise_affine"_a = true)
      .def_prop_ro("eps", &nn::RMSNorm::epsilon);
  nb::class_<nn::Norm, nn::Layer>(module, "Norm", nb::type_slots(module_slots()))
      .def_prop_ro("eps", &nn::Norm::epsilon);
  constructed(
      module_class<nn::LayerNorm, nn::Norm>(module, "LayerNorm"),
      +[](Made options, Normalized sizes, double epsilon, bool affine, bool bias) {
        return nn::LayerNorm(as_shape(sizes), {epsilon, affine, bias}, options);
      },
      "normalized_shape"_a, "eps"_a = 1e-5, "elementwise_affine"_a = true, "bias"_a = true)
      .def_prop_ro("normalized_shape",
                   [](const nn::LayerNorm& self) { return nb::tuple(nb::cast(self.shape())); });
  constructed(
      module_class<nn::GroupNorm, nn::Norm>(module, "GroupNorm"),
      +[](Made options, Count groups, Count channels, double epsilon, bool affine) {
        return nn::GroupNorm(groups, channels, {epsilon, affine}, options);
      },
      "num_groups"_a, "num_channels"_a, "eps"_a = 1e-5, "affine"_a = true)
      .def_prop_ro("num_groups", &nn::GroupNorm::groups);
  constructed(
      module_class<nn::BatchNorm, nn::Norm>(module, "BatchNorm"),
      +[](Made options, Count channels, double epsilon, std::optional<double> momentum, bool affine,
          bool tracks) {
        return nn::BatchNorm(channels, {epsilon, momentum, affine, tracks}, options);
      },
      "num_features"_a, "eps"_a = 1e-5, "momentum"_a.none() = 0.1, "affine"_a = true,
      "track_running_stats"_a = true)
      .def_prop_ro("affine", [](const nn::BatchNorm& self) { return self.weight().defined(); })
      .def_prop_ro("track_running_stats",
                   [](const nn::BatchNorm& self) { return self.running_mean().defined(); })
      .def_prop_rw("momentum", &nn::BatchNorm::momentum, &nn::BatchNorm::set_momentum,
                   nb::for_setter("value"_a.none()));
}

using Activation = const std::variant<std::string, nb::callable>&;

nn::Lambda::Function to_function(Activation activation) {
  if (activation.index() == 1) {
    return with_gil([&] {
      const nb::callable& function = std::get<1>(activation);
      if (nb::isinstance<nn::Module>(function)) {
        const auto& module = nb::cast<const nn::Module&>(function);
        HEDDLE_REQUIRE(
            module.state_dict().empty() && module.named_children().empty() &&
                !nb::hasattr(function, "p"),
            "the activation is not registered, so it cannot have state, parts or dropout");
      }
      return nb::cast<nn::Lambda::Function>(function);
    });
  }
  const std::array<nn::Lambda::Function, 3> known{nn::ReLU(), nn::GELU(), nn::SiLU()};
  return known.at(
      parse_choice<int>("activation", std::get<0>(activation), {"relu", "gelu", "silu"}));
}

template <class Block>
nb::class_<Block, nn::Module> bind_block(nb::module_& module, const char* name) {
  return constructed(
      without(module_class<Block>(module, name), {"activation"})
          .def_prop_ro("norm_first", [](const Block& self) { return self.norm_first(); }),
      +[](Made options, Count width, Count heads, Count inner, double dropout,
          Activation activation, double epsilon, bool batch_first, bool norm_first, bool bias) {
        return Block(
            width, heads,
            {inner, dropout, to_function(activation), epsilon, batch_first, norm_first, bias},
            options);
      },
      "d_model"_a, "nhead"_a, "dim_feedforward"_a = 2048, "dropout"_a = 0.1,
      "activation"_a = "relu", "layer_norm_eps"_a = 1e-5, "batch_first"_a = false,
      "norm_first"_a = false, "bias"_a = true);
}

std::pair<Tensor, std::optional<Tensor>> attend(const nn::MultiheadAttention& self, Self query,
                                                Self key, Self value, Optional padding,
                                                bool needs_weights, Optional mask, bool averages,
                                                bool causal) {
  const nn::AttentionMasks masks{or_undefined(mask), or_undefined(padding), causal};
  if (!needs_weights) return {self.forward(query, key, value, masks), std::nullopt};
  const auto [output, weights] = self.forward_with_weights(query, key, value, masks);
  return {output, averages ? mean(weights, {-3}) : weights};
}

void bind_transformers(nb::module_& module) {
  const auto none = [](const char* name) { return nb::arg(name) = nb::none(); };
  using Attention = nn::MultiheadAttention;
  constructed(
      without(module_class<Attention>(module, "MultiheadAttention"),
              {"add_zero_attn", "bias_k", "bias_v"}),
      +[](Made options, Count width, Count heads, double dropout, bool bias,
          std::optional<Count> keys, std::optional<Count> values, bool batch_first) {
        return Attention(width, heads, {dropout, bias, keys, values, batch_first}, options);
      },
      "embed_dim"_a, "num_heads"_a, "dropout"_a = 0.0, "bias"_a = true, nb::kw_only(), none("kdim"),
      none("vdim"), "batch_first"_a = false)
      .def("forward", attend, "query"_a, "key"_a, "value"_a, none("key_padding_mask"),
           "need_weights"_a = true, none("attn_mask"), "average_attn_weights"_a = true,
           "is_causal"_a = false, ReleaseGil())
      .def_prop_ro("embed_dim", &Attention::width)
      .def_prop_ro("dropout", &Attention::dropout_probability)
      .def_prop_ro("num_heads", &Attention::heads)
      .def_prop_ro("batch_first", &Attention::batch_first);
  bind_block<nn::TransformerEncoderLayer>(module, "TransformerEncoderLayer")
      .def(
          "forward",
          [](const nn::TransformerEncoderLayer& self, Self x, Optional mask, Optional padding,
             bool causal) {
            return self.forward(x, {or_undefined(mask), or_undefined(padding), causal});
          },
          "src"_a, none("src_mask"), none("src_key_padding_mask"), "is_causal"_a = false,
          ReleaseGil());
  bind_block<nn::TransformerDecoderLayer>(module, "TransformerDecoderLayer")
      .def(
          "forward",
          [](const nn::TransformerDecoderLayer& self, Self x, Self memory, Optional mask,
             Optional memory_mask, Optional padding, Optional memory_padding, bool causal,
             bool memory_causal) {
            return self.forward(
                x, memory, {or_undefined(mask), or_undefined(padding), causal},
                {or_undefined(memory_mask), or_undefined(memory_padding), memory_causal});
          },
          "tgt"_a, "memory"_a, none("tgt_mask"), none("memory_mask"), none("tgt_key_padding_mask"),
          none("memory_key_padding_mask"), "tgt_is_causal"_a = false, "memory_is_causal"_a = false,
          ReleaseGil());
  constructed(
      without(module_class<nn::MoE, nn::Layer>(module, "MoE"),
              {"scoring", "groups", "kept_groups", "normalize", "scale"})
          .def_prop_ro("top_k", &nn::MoE::top_k),
      +[](Made options, Count width, Count inner, Count experts, Count top_k,
          std::string_view scoring, int groups, int kept_groups, bool normalize, double scale) {
        const auto how = parse_choice<dnn::Scoring>("scoring", scoring, {"softmax", "sigmoid"});
        return nn::MoE(width, inner, experts, top_k,
                       {how, {}, groups, kept_groups, normalize, scale}, options);
      },
      "hidden_size"_a, "intermediate_size"_a, "num_experts"_a, "top_k"_a, nb::kw_only(),
      "scoring"_a = "softmax", "groups"_a = 1, "kept_groups"_a = 1, "normalize"_a = true,
      "scale"_a = 1.0)
      .def(
          "forward_with_loss",
          [](const nn::MoE& self, Self x) {
            const auto [output, loss] = self.forward_with_loss(x);
            return std::pair(output, loss);
          },
          "input"_a, ReleaseGil());
}

}  // namespace

void bind_nn_layers(nb::module_& module) {
  nb::class_<nn::Layer, nn::Module>(module, "Layer", nb::type_slots(module_slots()))
      .def("forward", &nn::Layer::forward, "input"_a, ReleaseGil());
  bind_plain_layers(module);
  bind_norm_layers(module);
  bind_transformers(module);
}

}  // namespace heddle::python
