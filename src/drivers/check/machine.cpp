// Lays out a launch's memory, blocks and subgroups.
#include "drivers/check/machine.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"

namespace heddle::drivers::check {
namespace {

template <class Size>
std::array<int, 3> coordinates(std::int64_t number, const std::array<Size, 3>& sizes) {
  return {static_cast<int>(number % sizes[0]), static_cast<int>(number / sizes[0] % sizes[1]),
          static_cast<int>(number / sizes[0] / sizes[1])};
}

void bind_buffer(Memory& memory, const runtime::Argument& argument) {
  memory.map = std::get_if<runtime::TensorMap>(&argument);
  const runtime::Range& range = memory.map ? memory.map->range : std::get<runtime::Range>(argument);
  if (range.memory == nullptr) return;
  memory.elements = range.bytes / memory.element_bytes;
  memory.storage = &storage_of(range);
  memory.start = start_of(range);
  memory.address = reinterpret_cast<std::uintptr_t>(range.memory->address()) + range.offset;
}

/// Gives one shadow to each group of overlapping buffers that the kernel writes to.
void add_shadows(Grid& grid) {
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < grid.memories.size(); ++i) {
    if (grid.memories[i].storage != nullptr) order.push_back(i);
  }
  std::ranges::sort(order, {}, [&](std::size_t i) { return grid.memories[i].address; });
  for (auto next = order.begin(); next != order.end();) {
    const auto group = next;
    const std::uint64_t start = grid.memories[*group].address;
    std::int64_t bytes = 1;
    MemoryUse all{};
    for (; next != order.end() && grid.memories[*next].address < start + bytes; ++next) {
      Memory& memory = grid.memories[*next];
      const MemoryUse& use = grid.program.memories[*next];
      memory.shadow_start = static_cast<std::int64_t>(memory.address - start);
      bytes = std::max(bytes, memory.shadow_start + memory.elements * memory.element_bytes);
      // The edge of a tensor map cuts its rows, and some alignments are those of the address.
      const std::int64_t row = memory.map ? memory.map->sizes[0] * memory.element_bytes : 0;
      all.granule = std::gcd(std::gcd(std::min(all.granule, use.granule), row), memory.address);
      all.written |= use.written;
      all.has_block_atomics |= use.has_block_atomics;
    }
    if (!all.written) continue;
    Shadow& shadow = grid.shadows.emplace_back(bytes, all.granule, all.has_block_atomics);
    for (auto member = group; member != next; ++member) grid.memories[*member].shadow = &shadow;
  }
}

}  // namespace

Grid::Grid(const runtime::Launch& launch)
    : launch(launch),
      program(static_cast<const Program&>(*launch.kernel)),
      shared_layout(ir::shared_layout(program.kernel)),
      shared_bytes(round_up(shared_layout.static_bytes + launch.dynamic_shared_bytes, 16)),
      constants(program.constants) {
  const ir::Kernel& kernel = program.kernel;
  const auto add = [&](ir::ValueId value) -> Memory& {
    return memories.emplace_back(Memory{value, kernel.type(value).bytes()});
  };
  const Frame frame{{nullptr, constants.data()}, program.width};
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    if (const auto* scalar = std::get_if<runtime::ScalarBits>(&launch.arguments[i])) {
      for (int lane = 0; lane < frame.width; ++lane)
        frame.set(program.parameters[i], lane, scalar->bits);
    } else {
      bind_buffer(add(kernel.parameters[i].value), launch.arguments[i]);
    }
  }
  add_shadows(*this);

  for (std::size_t i = 0; i < kernel.shared.size(); ++i) {
    const ir::SharedArray& array = kernel.shared[i];
    Memory& memory = add(array.value);
    memory.elements = array.count == ir::SharedArray::kDynamic
                          ? launch.dynamic_shared_bytes / memory.element_bytes
                          : array.count;
    memory.address = memory.start = shared_layout.offsets[i];
  }
  for (const ir::LocalArray& array : kernel.local) {
    Memory& memory = add(array.value);
    memory.elements = array.count;
    memory.address = local_bytes;
    memory.start = shared_bytes + local_bytes * kernel.block_threads();
    memory.thread_stride = round_up(array.count * memory.element_bytes, 16);
    local_bytes += memory.thread_stride;
  }
}

runtime::ThreadPlace Grid::place(const Stamp& stamp) const {
  const std::int64_t block = std::int64_t{stamp.cluster} * program.kernel.cluster + stamp.rank();
  return {coordinates(stamp.thread - (stamp.rank() << Stamp::kRankShift), program.kernel.block),
          coordinates(block, launch.blocks)};
}

std::string Grid::describe(const Stamp& stamp) const {
  return runtime::describe_place(program.location(stamp.site), place(stamp));
}

std::string_view Grid::operation(const Stamp& stamp) const {
  return ir::info(program.instructions[stamp.site].node->op).name;
}

void Grid::fail(const Stamp& stamp, std::string_view problem) const {
  const Stamp& culprit = unwritten_read ? unwritten_read->reader : stamp;
  runtime::throw_fault(program.kernel.name, program.location(culprit.site), place(culprit),
                       unwritten_read ? unwritten_read->problem : problem);
}

void Grid::fail_on_unwritten_read() const {
  if (unwritten_read) fail(unwritten_read->reader, unwritten_read->problem);
}

Cluster::Cluster(Grid& grid, std::uint32_t number) : grid(grid), number(number) {
  for (int rank = 0; rank < grid.program.kernel.cluster; ++rank) blocks.emplace_back(*this, rank);
}

Block::Block(Cluster& cluster, int rank)
    : cluster(cluster),
      rank(rank),
      storage(cluster.grid.shared_bytes +
              cluster.grid.local_bytes * cluster.grid.program.kernel.block_threads()),
      memories(cluster.grid.memories) {
  const Program& program = cluster.grid.program;
  const int threads = program.kernel.block_threads();
  for (std::size_t i = 0; i < memories.size(); ++i) {
    Memory& memory = memories[i];
    const ir::Kind kind = program.kernel.kind(memory.value);
    if (kind != ir::Kind::shared && kind != ir::Kind::local) continue;
    memory.storage = &storage;
    if (kind == ir::Kind::shared && (threads > 1 || program.is_asynchronous)) {
      memory.shadow = &shadows.emplace_back(memory.elements * memory.element_bytes,
                                            std::gcd(program.memories[i].granule, memory.start),
                                            /*has_block_atomics=*/false);
    }
  }
  live_subgroups = static_cast<int>(ceil_div(threads, program.width));
  subgroups.reserve(live_subgroups);
  for (int i = 0; i < live_subgroups; ++i) subgroups.emplace_back(*this, i);
  index = cluster.grid.place(subgroups[0].now).block;
}

Subgroup::Subgroup(Block& block, int index) : block(block), index(index) {
  Grid& grid = block.cluster.grid;
  const ir::Kernel& kernel = grid.program.kernel;
  const int width = grid.program.width;
  live = present =
      ~Lanes{0} >> (kMostLanes - std::min(width, kernel.block_threads() - index * width));
  registers.resize(grid.program.register_bytes);
  frame = {{registers.data(), grid.constants.data()}, width};
  strands.push_back({0, present});
  now = {.cluster = block.cluster.number,
         .time = 1,
         .thread = static_cast<std::uint16_t>((block.rank << Stamp::kRankShift) + index * width)};
  // The compiler shares a processor's registers among the blocks that are to fit on it.
  constexpr int kProcessorRegisters = 65536;
  const int resident_threads = kernel.block_threads() * std::max(kernel.resident_blocks, 1);
  register_budget = std::min(kProcessorRegisters / resident_threads / 8 * 8, 256);
}

}  // namespace heddle::drivers::check
