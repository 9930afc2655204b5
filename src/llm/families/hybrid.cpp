// Heddle's own hybrid models, as `make_hybrid` makes them and `save` writes them.
#include "base/fail.h"
#include "llm/hybrid/stack.h"

namespace heddle::llm {
namespace {

/// It takes on the children of its one part, whose names are the checkpoint's.
template <class Part>
class Adopting : public StackMlp {
 protected:
  explicit Adopting(Part part) : part_(std::move(part)) {
    for (const auto& [name, child] : part_.named_children()) register_module(name, child);
  }
  const Part& part() const { return part_; }

 private:
  Part part_;
};

struct DenseStackMlp : Adopting<SwigluMlp> {
  explicit DenseStackMlp(SwigluMlp mlp) : Adopting(std::move(mlp)) {}

  Sublayer forward(const Tensor& x, const nn::RMSNorm& norm, const Batch& /*batch*/,
                   bool /*wants_loss*/) const override {
    return {part().after(x, norm.before(), {})};
  }
};

struct SparseStackMlp : Adopting<nn::MoE> {
  explicit SparseStackMlp(nn::MoE mixture) : Adopting(std::move(mixture)) {}

  Sublayer forward(const Tensor& x, const nn::RMSNorm& norm, const Batch& /*batch*/,
                   bool wants_loss) const override {
    if (!wants_loss) return {part().forward(norm(x))};
    const auto [output, loss] = part().forward_with_loss(norm(x));
    return {output, loss};
  }
};

}  // namespace

StackSettings read_hybrid(const Config& config) {
  const std::int64_t version = config.size("format_version");
  if (version > kHybridVersion)
    config.refuse("format_version", std::to_string(version), std::to_string(kHybridVersion));
  // No weight's shape would show that DeepSeek-V4's default had taken the place of one of these.
  for (const char* key : {"sliding_window", "index_topk", "max_position_embeddings"})
    config.size(key, {}, 1 << 29);
  StackSettings s(config);
  const std::int64_t layers = config.size("num_hidden_layers", {}, 1024);
  const nn::Rotary rotary{config.size("qk_rope_head_dim"), config.real("rope_theta")};
  for (const int type : read_types(config, "layer_types", layers, kMixerTypes))
    s.add_layer(static_cast<Mixer>(type), rotary);
  const std::vector<int> mlps = read_types(config, "mlp_layer_types", layers, kHybridMlpTypes);
  const std::int64_t inner = config.size("intermediate_size");
  const std::int64_t expert_width = config.size("moe_intermediate_size");
  const std::int64_t experts = config.size("n_routed_experts", {}, dnn::kMostExperts);
  const std::int64_t chosen = config.size("num_experts_per_tok");
  s.mlp_columns = 2 * inner;
  if (std::ranges::count(mlps, static_cast<int>(Mlp::moe)) > 0) {
    HEDDLE_REQUIRE(chosen <= experts, "{}: a token cannot choose {} of {} experts", config.path(),
                   chosen, experts);
    s.mlp_columns = std::max(s.mlp_columns, chosen * (3 * expert_width + 2 * s.width));
  }
  s.make_mlp = [=, width = s.width](std::int64_t layer,
                                    const nn::ModuleOptions& options) -> std::shared_ptr<StackMlp> {
    if (static_cast<Mlp>(mlps[layer]) == Mlp::dense)
      return std::make_shared<DenseStackMlp>(SwigluMlp(width, inner, false, options));
    return std::make_shared<SparseStackMlp>(
        nn::MoE(width, expert_width, experts, chosen, {}, options));
  };
  return s;
}

constexpr Family kHybrid{
    "heddle_hybrid", "HeddleHybridForCausalLM",
    [](const ModelFiles& files) { return read_hybrid(files.config()).geometry(); },
    [](const Blueprint& own) { return make_stack(own, read_hybrid(own.config)); }};

}  // namespace heddle::llm
