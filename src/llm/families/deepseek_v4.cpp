// DeepSeek-V4: compressed attention and clamped experts, inside hyper-connections.
#include <algorithm>

#include "base/fail.h"
#include "llm/families/deepseek_v4_names.h"
#include "llm/hybrid/stack.h"
#include "llm/weights/fill.h"
#include "nn/parameters.h"
#include "nn/registry.h"

namespace heddle::llm {
namespace {

struct ClampedSettings {
  explicit ClampedSettings(const Config& config)
      : experts(config.size("n_routed_experts", config.size("num_local_experts", 256),
                            dnn::kMostExperts)),
        chosen(config.size("num_experts_per_tok", 6)),
        inner(config.size("intermediate_size", config.size("moe_intermediate_size", 2048))),
        limit(config.real("swiglu_limit", 10)),
        scale(config.real("routed_scaling_factor", 1.5)),
        bias(config.flag("mlp_bias", false)),
        scoring(config.text("scoring_func", "sqrtsoftplus")) {
    HEDDLE_REQUIRE(chosen <= experts, "{}: a token cannot choose {} of {} experts", config.path(),
                   chosen, experts);
    if (scoring != "sqrtsoftplus" && scoring != "sigmoid")
      config.refuse("scoring_func", scoring, "sqrtsoftplus and sigmoid");
    if (!config.flag("norm_topk_prob", true)) config.refuse("norm_topk_prob", "false", "only true");
    if (const std::int64_t shared = config.count("n_shared_experts", 1); shared != 1)
      config.refuse("n_shared_experts", std::to_string(shared), "only 1");
  }

  std::int64_t experts;
  std::int64_t chosen;
  std::int64_t inner;
  double limit;
  double scale;
  bool bias;
  std::string scoring;
};

/// Routed experts and a shared one. In a hashed layer, a table gives each token id its experts.
class ClampedExperts : public StackMlp {
 public:
  ClampedExperts(const ClampedSettings& s, std::int64_t width,
                 std::optional<std::int64_t> hashed_ids, const nn::ModuleOptions& options)
      : s_(s),
        is_hashed_(hashed_ids.has_value()),
        gate_(register_module("gate", nn::Module())),
        experts_(register_module("experts", nn::Module())),
        shared_(register_module("shared_experts", nn::Module())),
        shared_gate_up_(*shared_, width, {{"gate_proj", s.inner}, {"up_proj", s.inner}}, s.bias,
                        options),
        shared_down_(
            shared_->register_module("down_proj", nn::Linear(s.inner, width, s.bias, options))) {
    nn::add_parameter(*gate_, "weight", Shape{s.experts, width}, options, {});
    gate_->register_buffer(choice_name(),
                           hashed_ids ? empty({*hashed_ids, s.chosen}, {DType::i64, options.device})
                                      : empty({s.experts}, {DType::f32, options.device}));
    nn::add_parameter(*experts_, "gate_up_proj", Shape{s.experts, 2 * s.inner, width}, options, {});
    nn::add_parameter(*experts_, "down_proj", Shape{s.experts, width, s.inner}, options, {});
  }

  Sublayer forward(const Tensor& given, const nn::RMSNorm& norm, const Batch& batch,
                   bool /*wants_loss*/) const override {
    const Tensor x = norm(given);
    const ExpertChoices choices = route(x, batch.ids);
    const ExpertDispatch plan(choices.experts, s_.experts);
    const auto product = [&](const Tensor& rows, const char* name) {
      return grouped_mm(rows, experts_->get_tensor(name).transpose(1, 2), plan.offsets());
    };
    const Tensor routed = product(gated(product(plan.dispatch(x), "gate_up_proj")), "down_proj");
    const Tensor combined = plan.combine(routed, choices.weights);
    const Tensor shared = gated(shared_gate_up_.forward(x));
    return {shared_down_->forward(shared, {.residual = combined})};
  }

 private:
  const char* choice_name() const { return is_hashed_ ? "tid2eid" : "e_score_correction_bias"; }

  ExpertChoices route(const Tensor& x, const Tensor& ids) const {
    const Autocast off(std::nullopt);
    const Tensor logits = linear(x.to(DType::f32), gate_->get_tensor("weight").to(DType::f32));
    const Tensor scores = s_.scoring == "sigmoid" ? sigmoid(logits) : sqrt(softplus(logits));
    const Tensor& table = gate_->get_tensor(choice_name());
    const Tensor experts = is_hashed_ ? index_select(table, 0, ids)
                                      : topk(scores.detach() + table, s_.chosen, 1).indices;
    const Tensor own = gather(scores, 1, experts);
    return {own / (sum(own, {1}, /*keepdim=*/true) + 1e-20) * s_.scale, experts};
  }

  Tensor gated(const Tensor& both) const {
    const std::vector<Tensor> halves = both.chunk(2, 1);
    return silu(clamp(halves[0], std::nullopt, s_.limit)) * clamp(halves[1], -s_.limit, s_.limit);
  }

  ClampedSettings s_;
  bool is_hashed_;
  std::shared_ptr<nn::Module> gate_;
  std::shared_ptr<nn::Module> experts_;
  std::shared_ptr<nn::Module> shared_;
  nn::PackedLinear shared_gate_up_;
  std::shared_ptr<nn::Linear> shared_down_;
};

/// Layers without compression have RoPE of their own. In the older form, it is never scaled.
nn::Rotary deepseek_rotary(const Config& config, std::int64_t head_size, bool compresses) {
  const Config all = Rope::settings(config);
  const bool is_nested = all.holds_object("main") && all.holds_object("compress");
  const Config own = is_nested    ? all.child(compresses ? "compress" : "main")
                     : compresses ? all
                                  : Config::empty(config.path());
  const double older = config.has("qk_rope_head_dim")
                           ? config.real("qk_rope_head_dim") / static_cast<double>(head_size)
                           : 0.125;
  const double part =
      is_nested ? own.real("partial_rotary_factor") : config.real("partial_rotary_factor", older);
  if (part > 1) config.refuse("partial_rotary_factor", fmt::to_string(part), "at most 1");
  const double theta = is_nested    ? own.real("rope_theta")
                       : compresses ? config.real("compress_rope_theta", 160000)
                                    : config.real("rope_theta", 10000);
  const auto size = static_cast<std::int64_t>(static_cast<double>(head_size) * part);
  const Rope rope(config, own, size, theta);
  return {size, theta, rope.frequencies, is_nested || own.has("attention_factor") ? rope.gain : 1};
}

std::vector<Mixer> deepseek_mixers(const Config& config, std::int64_t layers) {
  std::vector<Mixer> mixers;
  if (config.has("layer_types")) {
    for (const int type :
         read_types(config, "layer_types", layers, std::span(kMixerTypes).first(3)))
      mixers.push_back(static_cast<Mixer>(type));
    return mixers;
  }
  const std::vector<std::int32_t> ratios = config.ids("compress_ratios");
  HEDDLE_REQUIRE(!config.has("compress_ratios") || std::ssize(ratios) >= layers,
                 "{}: compress_ratios has {} entries for {} layers", config.path(), ratios.size(),
                 layers);
  for (std::int64_t i = 0; i < layers; ++i) {
    const std::int32_t ratio = !ratios.empty() ? ratios[i] : i > 2 && i % 2 == 1 ? 4 : 128;
    if (ratio != 0 && ratio != 4 && ratio != 128)
      config.refuse("entry of compress_ratios", std::to_string(ratio), "0, 4 and 128");
    mixers.push_back(ratio == 0 ? Mixer::sliding : ratio == 4 ? Mixer::csa : Mixer::hca);
  }
  return mixers;
}

StackSettings read_deepseek_v4(const Config& config) {
  if (config.has("quantization_config"))
    config.refuse("setting", "quantization_config", "DeepSeek-V4 only in f32, f16 and bf16");
  if (const std::int64_t heads = config.size("num_key_value_heads", 1); heads != 1)
    config.refuse("num_key_value_heads", std::to_string(heads), "only 1");
  StackSettings s(config);
  s.learns_merging = true;
  const std::int64_t layers = config.size("num_hidden_layers", 43, 1024);
  for (const Mixer mixer : deepseek_mixers(config, layers))
    s.add_layer(mixer, deepseek_rotary(config, s.attention.head_size, mixer != Mixer::sliding));
  std::vector<int> is_hashed(layers);
  if (config.has("mlp_layer_types")) {
    is_hashed = read_types(config, "mlp_layer_types", layers, std::array{"moe", "hash_moe"});
  } else {
    std::fill_n(is_hashed.begin(), std::min(config.count("num_hash_layers", 3), layers), 1);
  }
  const ClampedSettings own(config);
  s.mlp_columns = own.chosen * (3 * own.inner + 2 * s.width) + 3 * own.inner;
  s.make_mlp = [=, width = s.width, ids = s.vocabulary_size](std::int64_t layer,
                                                             const nn::ModuleOptions& options) {
    return std::make_shared<ClampedExperts>(
        own, width, is_hashed[layer] != 0 ? std::optional(ids) : std::nullopt, options);
  };
  return s;
}

void check_expert_tables(const Model& model) {
  for (const auto& [prefix, gate] : modules_below(model)) {
    const Tensor* table = nn::Registry::find_tensor(*gate, "tid2eid");
    if (table == nullptr) continue;
    const std::int64_t experts = gate->get_tensor("weight").size(0);
    HEDDLE_REQUIRE(all((*table >= 0) & (*table < experts)).item<bool>(),
                   "{}: {}tid2eid names an expert outside the {} that there are", model.info().name,
                   prefix, experts);
  }
}

}  // namespace

constexpr Family kDeepseekV4{
    "deepseek_v4",
    "DeepseekV4ForCausalLM",
    [](const ModelFiles& files) { return read_deepseek_v4(files.config()).geometry(); },
    [](const Blueprint& own) { return make_stack(own, read_deepseek_v4(own.config)); },
    {.rename = from_deepseek_name, .stored_name = to_deepseek_name},
    /*takes_nf4=*/false,
    check_expert_tables};

}  // namespace heddle::llm
