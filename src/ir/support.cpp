// What a kernel asks of a device and of the runtime.
#include <algorithm>

#include "base/fail.h"
#include "ir/passes.h"

namespace heddle::ir {

void check_support(const Kernel& kernel, const Target& target) {
  const auto refuse = [&](const std::string& cause) {
    fail<UnsupportedError>("kernel {}: {} on {} ({})", kernel.name, cause, target.backend,
                           target.architecture);
  };
  const auto require = [&](Feature feature, const std::string& user) {
    if (!target.has(feature))
      refuse(fmt::format("{} needs {}, which is absent", user, to_string(feature)));
  };
  if (kernel.block_threads() > target.max_block_threads) {
    refuse(fmt::format("a block of {} threads is past the limit of {}", kernel.block_threads(),
                       target.max_block_threads));
  }
  if (const std::int64_t bytes = shared_layout(kernel).static_bytes; bytes > target.shared_bytes) {
    refuse(fmt::format("{} bytes of shared memory are past the limit of {}", bytes,
                       target.shared_bytes));
  }
  // These two hold on every device, so that a kernel that runs on one runs on all.
  constexpr int kMostThreadsAlongZ = 64;
  if (kernel.block[2] > kMostThreadsAlongZ) {
    refuse(fmt::format("a block of {} threads along z is past the limit of {}", kernel.block[2],
                       kMostThreadsAlongZ));
  }
  constexpr std::int64_t kMostLocalBytes = 16 << 10;
  std::int64_t local_bytes = 0;
  for (const LocalArray& array : kernel.local)
    local_bytes += array.count * kernel.type(array.value).bytes();
  if (local_bytes > kMostLocalBytes) {
    refuse(fmt::format("{} bytes of local arrays a thread are past the limit of {}", local_bytes,
                       kMostLocalBytes));
  }
  if (kernel.cluster > 1) require(Feature::clusters, "a cluster");
  for (const Parameter& parameter : kernel.parameters) {
    if (kernel.kind(parameter.value) == Kind::tensor_map)
      require(Feature::tensor_copy, "a tensor map");
  }
  walk(kernel.body, [&](const Node& node) {
    const auto feature = info(node.op).feature;
    if (feature && !target.has(*feature)) {
      require(*feature, fmt::format("{} at {}:{}", info(node.op).name, node.location.file,
                                    node.location.line));
    }
  });
}

std::vector<bool> early_reads(const Kernel& kernel) {
  const auto await = std::ranges::find(kernel.body.nodes, Op::await_previous, &Node::op);
  if (await == kernel.body.nodes.end()) return {};
  std::vector<bool> used(kernel.values.size());
  const auto note = [&](const Node& node) {
    // A prefetch fills a cache that later writes keep current, so it cannot see stale data.
    if (node.op == Op::size || node.op == Op::prefetch) return;
    for (const ValueId operand : node.operands) used[operand] = true;
  };
  for (auto node = kernel.body.nodes.begin(); node != await; ++node) {
    note(*node);
    for (const Region& region : node->regions) walk(region, note);
  }
  std::vector<bool> early;
  early.reserve(kernel.parameters.size());
  for (const Parameter& parameter : kernel.parameters) {
    early.push_back(used[parameter.value] && kernel.kind(parameter.value) != Kind::data);
  }
  return early;
}

}  // namespace heddle::ir
