#include "drivers/hip/kernel.h"

#include <algorithm>

#include "codegen/hip.h"
#include "drivers/hip/memory.h"

namespace heddle::drivers::hip {

std::array<std::int64_t, 3> most_blocks(const DeviceProperties& device,
                                        const std::array<int, 3>& block) {
  constexpr std::int64_t kMostThreads = UINT32_MAX;
  std::array<std::int64_t, 3> most{};
  for (int axis = 0; axis < 3; ++axis)
    most[axis] = std::clamp<std::int64_t>(device.most_blocks[axis], 1, kMostThreads / block[axis]);
  return most;
}

LoadedKernel::LoadedKernel(int ordinal, const DeviceProperties& device, const ir::Kernel& kernel,
                           std::string image)
    : image_(std::move(image)),
      module_(ordinal),
      launch_action_("launch " + kernel.name),
      block_(kernel.block),
      most_blocks_(most_blocks(device, block_)),
      static_shared_bytes_(ir::shared_layout(kernel).static_bytes) {
  for (const ir::Parameter& parameter : kernel.parameters)
    element_bytes_.push_back(kernel.type(parameter.value).bytes());
  const std::string action = "load " + kernel.name;
  check(api().load_module(&module_.handle, image_.data()), action.c_str());
  check(api().get_function(&function_, module_.handle, ir::symbol_name(kernel).c_str()),
        action.c_str());
}

void LoadedKernel::launch(StreamHandle stream, const runtime::Launch& launch) const {
  for_each_part(launch, [&](const KernelNode& part) {
    return api().launch(part.function, part.grid[0], part.grid[1], part.grid[2], part.block[0],
                        part.block[1], part.block[2], part.shared_bytes, stream, part.arguments,
                        nullptr);
  });
}

void LoadedKernel::for_each_part(const runtime::Launch& launch,
                                 const std::function<Result(const KernelNode&)>& queue) const {
  // HIP takes a pointer to each argument, and packs them as the code object says.
  std::vector<std::uint64_t> words;
  words.reserve(2 * launch.arguments.size());
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    if (const auto* range = std::get_if<runtime::Range>(&launch.arguments[i])) {
      words.push_back(reinterpret_cast<std::uintptr_t>(address_of(*range)));
      words.push_back(range->bytes / element_bytes_[i]);
    } else {
      words.push_back(std::get<runtime::ScalarBits>(launch.arguments[i]).bits);
    }
  }
  codegen::HipGrid grid{.shared_bytes =
                            static_cast<int>(static_shared_bytes_ + launch.dynamic_shared_bytes)};
  std::ranges::copy(launch.blocks, grid.block_count.begin());
  std::vector<void*> pointers(words.size() + 1, &grid);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = &words[i];

  KernelNode node{.function = function_,
                  .arguments = pointers.data(),
                  .shared_bytes = static_cast<unsigned>(grid.shared_bytes)};
  std::ranges::copy(block_, node.block.begin());
  const auto& blocks = launch.blocks;
  const auto part = [&](int axis) {
    return static_cast<unsigned>(
        std::min(most_blocks_[axis], blocks[axis] - grid.first_block[axis]));
  };
  for (std::int64_t z = 0; z < blocks[2]; z += most_blocks_[2]) {
    for (std::int64_t y = 0; y < blocks[1]; y += most_blocks_[1]) {
      for (std::int64_t x = 0; x < blocks[0]; x += most_blocks_[0]) {
        grid.first_block = {static_cast<int>(x), static_cast<int>(y), static_cast<int>(z)};
        node.grid = {part(0), part(1), part(2)};
        check(queue(node), launch_action_.c_str());
      }
    }
  }
}

}  // namespace heddle::drivers::hip
