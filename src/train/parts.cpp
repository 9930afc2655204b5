#include "train/parts.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "io/quote.h"
#include "nn/ties.h"

namespace heddle::train {

Part weights_of(const std::string& name, nn::Module& module) {
  const auto save = [&module] {
    NamedTensors all = module.state_dict();
    std::set<nn::Elements> seen;
    std::erase_if(
        all, [&](const auto& own) { return !seen.insert(nn::elements_of(own.second)).second; });
    return State{all};
  };
  return {name, save, [&module](const State& state) {
            module.load_state_dict(state.tensors, {.cast = false});
          }};
}

Part gradients_of(const std::string& name, nn::Module& module) {
  const auto save = [&module] {
    State state;
    for (const auto& [own, parameter] : module.named_parameters()) {
      if (const Tensor grad = parameter.grad(); grad.defined())
        state.tensors.emplace_back(own, grad);
    }
    return state;
  };
  const auto load = [&module](const State& state) {
    std::map<std::string, Tensor> left(state.tensors.begin(), state.tensors.end());
    for (const auto& [own, parameter] : module.named_parameters()) {
      const auto saved = left.extract(own);
      // In the order of memory that a backward pass gives, on which sums over it depend.
      parameter.set_grad(saved ? empty_like(parameter).copy_(saved.mapped()) : Tensor());
    }
    HEDDLE_REQUIRE(left.empty(), "{} is not a parameter", io::quote(left.begin()->first));
  };
  return {name + ".gradients", save, load};
}

void note_devices(std::vector<Device>& devices, const NamedTensors& tensors) {
  for (const auto& named : tensors) {
    const Device device = named.second.device();
    if (std::ranges::find(devices, device) == devices.end()) devices.push_back(device);
  }
}

State random_state(const std::vector<Device>& devices) {
  State state;
  for (const Device& device : devices)
    state.tensors.emplace_back(device.name(), Generator::of(device).get_state());
  return state;
}

void set_random_state(const std::vector<Device>& devices, const State& state) {
  const NamedTensors& saved = state.tensors;
  HEDDLE_REQUIRE(!saved.empty(), "it holds no generator");
  const auto busiest = std::ranges::max_element(
      saved, {}, [](const auto& own) { return own.second[1].template item<std::int64_t>(); });
  for (const Device& device : devices) {
    const auto own = std::ranges::find(saved, device.name(), &NamedTensors::value_type::first);
    Generator::of(device).set_state((own == saved.end() ? busiest : own)->second);
  }
}

}  // namespace heddle::train
