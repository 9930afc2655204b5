#include "drivers/cuda/kernel.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "drivers/cuda/memory.h"

namespace heddle::drivers::cuda {
namespace {

constexpr std::int64_t kMostBlocksAlongYAndZ = 65535;
constexpr std::int64_t kSharedBytesWithoutAsking = 48 << 10;
constexpr int kLargestPortableCluster = 8;

int map_type(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return kMapF16;
    case DType::bf16:
      return kMapBf16;
    case DType::f32:
      return kMapF32;
    case DType::f64:
      return kMapF64;
    case DType::i32:
      return kMapI32;
    case DType::u32:
      return kMapU32;
    case DType::i64:
      return kMapI64;
    case DType::u64:
      return kMapU64;
    default:
      return size_of(dtype) == 1 ? kMapU8 : kMapU16;
  }
}

int map_swizzle(int bytes) {
  switch (bytes) {
    case 32:
      return kSwizzle32;
    case 64:
      return kSwizzle64;
    case 128:
      return kSwizzle128;
    default:
      return kNoSwizzle;
  }
}

void encode(const std::string& kernel, const runtime::TensorMap& map, EncodedTensorMap& encoded) {
  constexpr int kMaxRank = runtime::TensorMap::kMaxRank;
  std::array<std::uint64_t, kMaxRank> sizes{};
  std::array<std::uint64_t, kMaxRank> byte_strides{};
  std::array<std::uint32_t, kMaxRank> box{};
  std::array<std::uint32_t, kMaxRank> steps{};
  for (int axis = 0; axis < map.rank; ++axis) {
    sizes.at(axis) = map.sizes[axis];
    byte_strides[axis] = map.strides[axis] * size_of(map.dtype);
    box[axis] = map.box[axis];
    steps[axis] = 1;
  }
  // The driver takes no stride for the innermost axis.
  const Result result = api().encode_tensor_map(
      &encoded, map.rounds_to_tf32 ? kMapTf32 : map_type(map.dtype), map.rank,
      reinterpret_cast<void*>(address_of(map.range)), sizes.data(), &byte_strides[1], box.data(),
      steps.data(), kNoInterleave, map_swizzle(map.swizzle_bytes), kL2Promotion, kFillWithZeros);
  if (result == kSuccess) return;
  const auto list = [&](const auto& values) {
    return fmt::join(values.begin(), values.begin() + map.rank, ", ");
  };
  const std::string action = fmt::format(
      "make a tensor map for {} ({} at {:#x}; innermost first, sizes [{}], byte strides [{}], box "
      "[{}]; swizzle {})",
      kernel, map.dtype, address_of(map.range), list(sizes), list(byte_strides), list(box),
      map.swizzle_bytes);
  check(result, action.c_str());
}

void load_module(ModuleHandle* module, const std::string& image, const std::string& action) {
  std::array<char, 1024> log{};
  std::array options{kErrorLog, kErrorLogBytes};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  check(api().load_module(module, image.c_str(), options.size(), options.data(), values.data()),
        action.c_str(), log.data());
}

}  // namespace

LoadedKernel::LoadedKernel(ContextHandle context, const ir::Kernel& kernel,
                           const std::string& image, const Target& target)
    : module_(context),
      name_(kernel.name),
      launch_action_("launch " + kernel.name),
      static_shared_bytes_(ir::shared_layout(kernel).static_bytes) {
  std::ranges::copy(kernel.block, block_.begin());
  for (const ir::Parameter& parameter : kernel.parameters) {
    element_bytes_.push_back(size_of(kernel.type(parameter.value).dtype));
    if (kernel.kind(parameter.value) == ir::Kind::tensor_map) ++tensor_maps_;
  }

  const std::string action = "load " + name_;
  load_module(module_.out(), image, action);
  check(api().get_function(&function_, module_.get(), ir::symbol_name(kernel).c_str()),
        action.c_str());
  const bool sized_at_launch = std::ranges::any_of(
      kernel.shared, [](const auto& array) { return array.count == ir::SharedArray::kDynamic; });
  const std::int64_t most_shared = sized_at_launch ? target.shared_bytes : static_shared_bytes_;
  if (most_shared > kSharedBytesWithoutAsking) {
    check(
        api().set_function_attribute(function_, kDynamicSharedLimit, static_cast<int>(most_shared)),
        action.c_str());
  }
  if (kernel.cluster > kLargestPortableCluster) {
    check(api().set_function_attribute(function_, kAllowLargeClusters, 1), action.c_str());
  }
}

template <class Use>
void LoadedKernel::describe(const runtime::Launch& launch, Use use) const {
  const auto& blocks = launch.blocks;
  HEDDLE_REQUIRE(blocks[1] <= kMostBlocksAlongYAndZ && blocks[2] <= kMostBlocksAlongYAndZ,
                 "{}: a grid of [{}] blocks is past CUDA's limit of {} along y and z; put the "
                 "long axis on x",
                 name_, fmt::join(blocks, ", "), kMostBlocksAlongYAndZ);

  // Each is reserved in full, so that pointers into it stay valid.
  std::vector<std::uint64_t> words;
  std::vector<EncodedTensorMap> maps;
  std::vector<void*> parameters;
  words.reserve(2 * launch.arguments.size());
  maps.reserve(tensor_maps_);
  parameters.reserve(2 * launch.arguments.size());
  const auto pass = [&](std::uint64_t word) { parameters.push_back(&words.emplace_back(word)); };
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const runtime::Argument& argument = launch.arguments[i];
    if (const auto* scalar = std::get_if<runtime::ScalarBits>(&argument)) {
      pass(scalar->bits);
    } else if (const auto* range = std::get_if<runtime::Range>(&argument)) {
      pass(address_of(*range));
      pass(range->bytes / element_bytes_[i]);
    } else {
      encode(name_, std::get<runtime::TensorMap>(argument), maps.emplace_back());
      parameters.push_back(&maps.back());
    }
  }

  const KernelNode node{
      .function = function_,
      .grid = {static_cast<unsigned>(blocks[0]), static_cast<unsigned>(blocks[1]),
               static_cast<unsigned>(blocks[2])},
      .block = block_,
      .shared_bytes = static_cast<unsigned>(static_shared_bytes_ + launch.dynamic_shared_bytes),
      .parameters = parameters.data()};
  check(use(node), launch_action_.c_str());
}

void LoadedKernel::launch(StreamHandle stream, const runtime::Launch& launch) const {
  describe(launch, [&](const KernelNode& node) {
    LaunchAttribute overlap{kOverlapPrevious, {1}};
    const LaunchConfig config{node.grid, node.block, node.shared_bytes,
                              stream,    &overlap,   launch.overlap_previous ? 1U : 0U};
    return api().launch(&config, function_, node.parameters, nullptr);
  });
}

NodeHandle LoadedKernel::add_node(GraphHandle graph, NodeHandle previous,
                                  const runtime::Launch& launch) const {
  NodeHandle added = nullptr;
  describe(launch, [&](const KernelNode& node) {
    return api().add_kernel_node(&added, graph, previous ? &previous : nullptr, previous ? 1 : 0,
                                 &node);
  });
  return added;
}

}  // namespace heddle::drivers::cuda
