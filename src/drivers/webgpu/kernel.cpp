#include "drivers/webgpu/kernel.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.h"
#include "base/math.h"
#include "runtime/kernel_cache.h"

namespace heddle::drivers::webgpu {
namespace {

using codegen::WgslArguments;
using codegen::WgslLayout;

// Shaders may read a binding as vectors of this size.
constexpr std::int64_t kBindingUnit = 16;

std::int64_t end_of(const Slice& slice) { return slice.offset + slice.bytes; }

/// Whether they have a part of one vector in common.
bool touch(const Slice& a, const Slice& b) {
  return a.offset < round_up(end_of(b), kBindingUnit) &&
         b.offset < round_up(end_of(a), kBindingUnit);
}

bool has_dynamic_array(const ir::Kernel& kernel) {
  return std::ranges::count(kernel.shared, ir::SharedArray::kDynamic, &ir::SharedArray::count) > 0;
}

}  // namespace

CompiledKernel::CompiledKernel(const Adapter& adapter, const Target& target, ir::Kernel kernel,
                               runtime::KernelCache* cache)
    : adapter_(adapter),
      target_(target),
      kernel_(std::move(kernel)),
      has_loop_limit_(codegen::wgsl_traits(target).loop_limit) {
  if (cache == nullptr) return;
  const WgslLayout layout = codegen::separate_buffers(kernel_);
  const codegen::WgslProgram program = codegen::wgsl_program(kernel_, target, layout);
  // wgpu gives out no binary. The Vulkan driver keeps those in a cache of its own.
  cache->get("wgpu " + target.architecture, program.source, [&] { return program.source; });
  pipelines_.emplace(layout, adapter.compile(kernel_.name, program));
}

/// wgpu refuses a buffer that is bound both read-only and writable, and a compiler may take two
/// bindings to lie apart. `spans` gets what each owner's binding has to cover.
WgslLayout CompiledKernel::layout_for(const runtime::Launch& launch,
                                      std::vector<Slice>& spans) const {
  WgslLayout layout = codegen::separate_buffers(kernel_);
  std::vector<int> used;
  spans.resize(launch.arguments.size());
  for (int i = 0; i < std::ssize(spans); ++i) {
    const auto* range = std::get_if<runtime::Range>(&launch.arguments[i]);
    if (range == nullptr || range->bytes == 0) continue;
    spans[i] = slice_of(*range);
    used.push_back(i);
  }
  for (const int i : used) {
    layout.buffers[i].writable = std::ranges::any_of(used, [&](int other) {
      return kernel_.parameters[other].writable && spans[other].buffer == spans[i].buffer;
    });
  }
  const auto owns = [&](int i) { return layout.buffers[i].owner == i; };
  for (bool merged = true; std::exchange(merged, false);) {
    for (const int a : used) {
      for (const int b : used) {
        if (a >= b || !owns(a) || !owns(b) || !layout.buffers[a].writable ||
            spans[a].buffer != spans[b].buffer || !touch(spans[a], spans[b])) {
          continue;
        }
        const std::int64_t end = std::max(end_of(spans[a]), end_of(spans[b]));
        spans[a].offset = std::min(spans[a].offset, spans[b].offset);
        spans[a].bytes = end - spans[a].offset;
        for (WgslLayout::Buffer& buffer : layout.buffers) {
          if (buffer.owner == b) buffer.owner = a;
        }
        merged = true;
      }
    }
  }
  if (launch.dynamic_shared_bytes > 0 && has_dynamic_array(kernel_)) {
    // An array's length is a part of the shader, so sizes share one up to each power of two.
    layout.dynamic_shared_bytes =
        std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(launch.dynamic_shared_bytes),
                               target_.shared_bytes - ir::shared_layout(kernel_).static_bytes);
  }
  return layout;
}

const Pipeline& CompiledKernel::pipeline_for(const WgslLayout& layout) const {
  std::unique_lock lock(mutex_);
  if (const auto known = pipelines_.find(layout); known != pipelines_.end()) return known->second;
  lock.unlock();
  Pipeline made = adapter_.compile(kernel_.name, codegen::wgsl_program(kernel_, target_, layout));
  lock.lock();
  return pipelines_.try_emplace(layout, std::move(made)).first->second;
}

CompiledKernel::Bound CompiledKernel::bind(const runtime::Launch& launch) const {
  std::vector<Slice> spans;
  const WgslLayout layout = layout_for(launch, spans);
  const std::int64_t alignment =
      std::max<std::int64_t>(adapter_.limits.minStorageBufferOffsetAlignment, kBindingUnit);
  for (Slice& span : spans) {
    const std::int64_t end = round_up(end_of(span), kBindingUnit);
    span.offset -= span.offset % alignment;
    span.bytes = end - span.offset;
  }

  Bound bound{.pipeline = &pipeline_for(layout), .blocks = launch.blocks};
  const std::int64_t most = adapter_.most_binding_bytes();
  for (const WgslLayout::Buffer& buffer : bound.pipeline->program.bindings) {
    const Slice& span = bound.bindings.emplace_back(spans[buffer.owner]);
    if (span.bytes <= most) continue;
    fail<UnsupportedError>(
        "kernel {}: a buffer needs a binding of {} bytes, past this webgpu adapter's limit of {}; "
        "work on it in slices",
        kernel_.name, span.bytes, most);
  }
  std::vector<std::uint32_t>& words = bound.arguments;
  words.resize(WgslArguments::words(spans.size()));
  words[WgslArguments::kDynamicSharedBytes] = launch.dynamic_shared_bytes;
  std::ranges::copy(launch.blocks, &words[WgslArguments::kBlockCount]);
  for (std::size_t i = 0; i < spans.size(); ++i) {
    std::uint32_t* pair = &words[WgslArguments::kParameters + 2 * i];
    if (const auto* scalar = std::get_if<runtime::ScalarBits>(&launch.arguments[i])) {
      pair[0] = static_cast<std::uint32_t>(scalar->bits);
      pair[1] = scalar->bits >> 32;
    } else if (const auto& range = std::get<runtime::Range>(launch.arguments[i]); range.bytes > 0) {
      const int element = kernel_.type(kernel_.parameters[i].value).bytes();
      pair[0] = (range.offset - spans[layout.buffers[i].owner].offset) / element;
      pair[1] = range.bytes / element;
    }
  }
  return bound;
}

void CompiledKernel::run(Bound bound, Queue& queue, const Complaint& complaint) const {
  // Spinning on a lock that another block holds could use up a thread's loops.
  const bool singly = has_loop_limit_ && bound.pipeline->program.takes_locks;
  const std::int64_t most = singly ? 1 : adapter_.limits.maxComputeWorkgroupsPerDimension;
  const std::array<std::int64_t, 3>& grid = bound.blocks;
  // A grid past the limit is folded into boxes within it, each of which is told where it lies.
  for (std::int64_t z = 0; z < grid[2]; z += most) {
    for (std::int64_t y = 0; y < grid[1]; y += most) {
      for (std::int64_t x = 0; x < grid[0]; x += most) {
        const std::array first{x, y, z};
        std::array<std::uint32_t, 3> box{};
        for (std::size_t axis = 0; axis < 3; ++axis) {
          bound.arguments[WgslArguments::kFirstBlock + axis] = first.at(axis);
          box.at(axis) = std::min(most, grid.at(axis) - first.at(axis));
        }
        queue.dispatch(
            {kernel_.name, *bound.pipeline, bound.arguments, bound.bindings, box, complaint});
      }
    }
  }
}

}  // namespace heddle::drivers::webgpu
