// What the parts that Heddle knows save, and how they load it.
#pragma once

#include <heddle/train/checkpointer.h>

namespace heddle::train {

struct Part {
  std::string name;
  std::function<State()> save;
  std::function<void(const State&)> load;
};

Part weights_of(const std::string& name, nn::Module& module);
Part gradients_of(const std::string& name, nn::Module& module);

/// Adds the devices of those tensors that it lacks.
void note_devices(std::vector<Device>& devices, const NamedTensors& tensors);
State random_state(const std::vector<Device>& devices);
/// A device that the run did not have goes on from the one that drew the most.
void set_random_state(const std::vector<Device>& devices, const State& state);

}  // namespace heddle::train
