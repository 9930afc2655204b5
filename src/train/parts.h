// What the parts that Heddle knows save, and how they load it.
#pragma once

#include <array>

#include <heddle/train/checkpointer.h>

namespace heddle::train {

struct Part {
  std::string name;
  std::function<State()> save;
  std::function<void(const State&)> load;
};

/// The weights; and the gradients, with which parameters are frozen.
std::array<Part, 2> parts_of(const std::string& name, const nn::Module& module);
std::array<Part, 2> parts_of(const std::string& name, const Tensor& variable);

/// Adds the devices of those tensors that it lacks.
void note_devices(std::vector<Device>& devices, const NamedTensors& tensors);
State random_state(const std::vector<Device>& devices);
/// A device that the run did not have goes on from the one that drew the most.
void set_random_state(const std::vector<Device>& devices, const State& state);

}  // namespace heddle::train
