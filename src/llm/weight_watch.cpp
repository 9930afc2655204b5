#include "llm/weight_watch.h"

#include <algorithm>

#include "nn/ties.h"

namespace heddle::llm {
namespace {

NamedTensors all_tensors(const Model& model) {
  NamedTensors all = model.state_dict();
  for (const auto& [name, buffer] : model.named_buffers()) all.emplace_back(name, buffer.detach());
  return all;
}

}  // namespace

WeightWatch::WeightWatch(const Model& model)
    : model_(model), tensors_(all_tensors(model)), writes_(count_writes()) {}

bool WeightWatch::sees_replacement() const {
  const auto elements = [](const auto& named) { return nn::elements_of(named.second); };
  return !std::ranges::equal(tensors_, all_tensors(model_), {}, elements, elements);
}

std::int64_t WeightWatch::count_writes() const {
  std::int64_t writes = 0;
  for (const auto& [name, tensor] : tensors_) writes += tensor.version();
  return writes;
}

}  // namespace heddle::llm
