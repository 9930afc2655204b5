#include "train/parts.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "io/json.h"
#include "io/quote.h"
#include "nn/registry.h"
#include "nn/ties.h"
#include "tensor/autograd/history.h"

namespace heddle::train {

namespace {

/// A gradient that is there is filled in place, as a graph may hold it.
void restore_gradient(const Tensor& parameter, const Tensor& saved) {
  const Tensor own = parameter.grad();
  if (saved.defined()) {
    // In the order of memory that a backward pass gives, on which sums over it depend.
    parameter.set_grad((own.defined() ? own : empty_like(parameter)).copy_(saved));
  } else if (own.defined()) {
    ++tensors::region_of(own).storage->displacements;
    parameter.set_grad({});
  }
}

/// Gives a module at each use, which for a lone tensor is a new one.
using Holder = std::function<nn::Module()>;

Part weights_of(const std::string& name, const Holder& holder) {
  const auto load = [holder](const State& state) {
    nn::Module module = holder();
    const NamedTensors all = module.state_dict();
    const std::map<std::string, Tensor> own(all.begin(), all.end());
    std::set<nn::Elements> seen;
    for (const auto& [key, saved] : state.tensors) {
      HEDDLE_REQUIRE(!own.contains(key) || seen.insert(nn::elements_of(own.at(key))).second,
                     "{} is tied to another tensor now, and was not then", io::quote(key));
    }
    module.load_state_dict(state.tensors, {.cast = false});
  };
  return {name, [holder] { return State{nn::without_ties(holder().state_dict())}; }, load};
}

Part gradients_of(const std::string& name, const Holder& holder) {
  const auto save = [holder] {
    State state;
    std::vector<std::string> frozen;
    for (const auto& [own, parameter] : holder().named_parameters()) {
      const auto keeper = tensors::keeper_of(parameter);
      HEDDLE_REQUIRE(!keeper || !keeper->holds_any(),
                     "save: a DataParallel has accumulated micro-batches, which no checkpoint "
                     "holds; save after its backward");
      if (const Tensor grad = parameter.grad(); grad.defined())
        state.tensors.emplace_back(own, grad);
      if (!parameter.requires_grad()) frozen.push_back(own);
    }
    state.json = io::Json{{"frozen", frozen}}.dump();
    return state;
  };
  const auto load = [holder](const State& state) {
    const auto frozen =
        io::parse_json(state.json, "its JSON").at("frozen").get<std::set<std::string>>();
    std::map<std::string, Tensor> left(state.tensors.begin(), state.tensors.end());
    const NoGrad untaped;
    for (const auto& [own, parameter] : holder().named_parameters()) {
      if (const auto keeper = tensors::keeper_of(parameter)) keeper->drop_all();
      const auto saved = left.extract(own);
      restore_gradient(parameter.requires_grad_(!frozen.contains(own)),
                       saved ? saved.mapped() : Tensor());
    }
    HEDDLE_REQUIRE(left.empty(), "{} is not a parameter", io::quote(left.begin()->first));
  };
  return {name + ".gradients", save, load};
}

nn::Module holding(const Tensor& tensor) {
  nn::Module holder;
  nn::Registry::borrow_parameter(holder, "value", tensor);
  return holder;
}

}  // namespace

std::array<Part, 2> parts_of(const std::string& name, const nn::Module& module) {
  const Holder holder = [&module] { return module; };
  return {weights_of(name, holder), gradients_of(name, holder)};
}

std::array<Part, 2> parts_of(const std::string& name, const Tensor& variable) {
  holding(variable);  // It refuses one that is no leaf now, and not at the first save.
  const Holder holder = [&variable] { return holding(variable); };
  return {weights_of(name, holder), gradients_of(name, holder)};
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
