#include "nn/lora.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/math.h"
#include "nn/registry.h"

namespace heddle::nn {
namespace {

constexpr const char* kDownName = "lora_A";
constexpr const char* kUpName = "lora_B";

thread_local const LoraScope::Source* current_source = nullptr;

bool has_dropout(const Linear& layer, const Lora& lora) {
  return lora.dropout > 0 && layer.is_training() && is_grad_enabled();
}

}  // namespace

double Lora::scale() const {
  const auto rank = static_cast<double>(down.size(0));
  return alpha / (rslora ? std::sqrt(rank) : rank);
}

std::optional<Lora> Linear::lora() const {
  std::optional<Lora> whole = lora_;
  if (!whole) return whole;
  whole->down = child<Module>(kDownName).get_tensor("weight");
  whole->up = child<Module>(kUpName).get_tensor("weight");
  return whole;
}

void Linear::set_lora(const Lora& lora) {
  const Shape size = shape();
  HEDDLE_REQUIRE(
      lora.down.dim() == 2 && lora.down.size(0) > 0 && lora.down.size(1) == size[1] &&
          (lora.up.shape() == Shape{size[0], lora.down.size(0)}),
      "set_lora: matrices of {} and {} are not [rank, {}] and [{}, rank], for a rank above 0",
      to_string(lora.down.shape()), to_string(lora.up.shape()), size[1], size[0]);
  HEDDLE_REQUIRE(std::isfinite(lora.alpha), "set_lora: alpha is {}", lora.alpha);
  HEDDLE_REQUIRE(lora.dropout >= 0 && lora.dropout < 1,
                 "set_lora: the dropout is {}, and must be from 0 to under 1", lora.dropout);
  const Device device = (weight().defined() ? weight() : get_tensor("codes")).device();
  Children holders;
  for (const auto& [name, matrix] : {std::pair{kDownName, lora.down}, {kUpName, lora.up}}) {
    HEDDLE_REQUIRE(is_floating(matrix.dtype()) && matrix.device() == device,
                   "set_lora: a matrix holds {} on {}, and must hold floats on {}", matrix.dtype(),
                   matrix.device().name(), device.name());
    holders.emplace_back(name, std::make_shared<Module>())
        .second->register_parameter("weight", matrix, matrix.requires_grad());
  }
  for (const auto& [name, holder] : holders) Registry::set_child(*this, name, holder);
  lora_ = {.alpha = lora.alpha, .rslora = lora.rslora, .dropout = lora.dropout};
}

void Linear::remove_lora() {
  if (!std::exchange(lora_, std::nullopt)) return;
  for (const char* name : {kDownName, kUpName}) Registry::remove(*this, name);
}

LoraScope::LoraScope(Source source) : source_(std::move(source)), outer_(current_source) {
  if (source_) current_source = &source_;
}

LoraScope::~LoraScope() { current_source = outer_; }

const LoraScope::Source* LoraScope::current() { return current_source; }

bool has_plain_lora(const Linear& layer) {
  const std::optional<Lora> lora = layer.lora();
  return current_source == nullptr && lora && !has_dropout(layer, *lora);
}

Tensor apply_lora(std::span<const Linear* const> parts, const Tensor& x, LinearFusion& fusion) {
  fusion.low_rank = {};
  if (current_source != nullptr) {
    fusion.low_rank = (*current_source)(parts, x, fusion);
    return x;
  }
  std::int64_t total = 0;
  bool drops = false;
  for (const Linear* part : parts) {
    const std::optional<Lora> lora = part->lora();
    total += lora ? lora->down.size(0) : 0;
    drops |= lora && has_dropout(*part, *lora);
  }
  if (total == 0) return x;
  Tensor input = x;
  if (drops && fusion.norm_weight.defined())
    input = rms_norm(x, std::exchange(fusion.norm_weight, {}), fusion.norm_epsilon);

  // The parts' `down` matrices lie one under another, and their `up` matrices along a diagonal.
  const std::int64_t rank = round_up(total, kRankUnit);
  std::vector<Tensor> downs;
  std::vector<Tensor> ups;
  std::int64_t first = 0;
  for (const Linear* part : parts) {
    const std::optional<Lora> lora = part->lora();
    if (!lora) {
      ups.push_back(zeros({part->shape()[0], rank}, {DType::f32, x.device()}));
      continue;
    }
    // Each part has a dropout of its own.
    downs.push_back(drops ? fused_linear(dropout(input, lora->dropout, part->is_training()),
                                         lora->down.to(x.dtype()), {})
                          : lora->down);
    const std::int64_t end = first + lora->down.size(0);
    const Tensor scaled = lora->up * lora->scale();
    ups.push_back(end - first == rank ? scaled : pad(scaled, {first, rank - end}));
    first = end;
  }
  Tensor down = downs.size() == 1 ? downs[0] : cat(downs, drops ? -1 : 0);
  if (rank > total)
    down = drops ? pad(down, {0, rank - total}) : pad(down, {0, 0, 0, rank - total});
  fusion.low_rank.up = ups.size() == 1 ? ups[0] : cat(ups);
  (drops ? fusion.low_rank.reduced : fusion.low_rank.down) = down;
  return input;
}

}  // namespace heddle::nn
