#include <heddle/kernel/launch.h>

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "ir/passes.h"
#include "kernel/builder.h"
#include "runtime/program.h"

namespace heddle::kernel {
namespace {

using Block = std::array<int, 3>;
using Kind = ArgumentClass::Kind;

constexpr std::int64_t kLargestSize = (1LL << 31) - 1;

runtime::TensorMap describe_map(const View& view, const TileLayout& layout) {
  runtime::TensorMap map{
      .dtype = view.dtype(), .rank = view.rank(), .swizzle_bytes = layout.swizzle_bytes};
  for (int i = 0; i < view.rank(); ++i) {
    map.sizes.at(i) = view.size(-1 - i);
    // A lone row's stride is never used, but must be encodable.
    const std::int64_t lone = i == 0 ? 1 : 16;
    map.strides.at(i) = view.size(-1 - i) == 1 ? lone : view.stride(-1 - i);
    map.box.at(i) = 1;
  }
  map.box[0] = layout.panel_columns();
  map.box[1] = layout.rows;
  return map;
}

}  // namespace

bool TiledView::accepts(const View& view) {
  if (view.rank() < 2 || view.rank() > runtime::TensorMap::kMaxRank ||
      !runtime::is_aligned(view.buffer(), 16))
    return false;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t size = view.size(axis);
    const std::int64_t step = view.stride(axis) * size_of(view.dtype());
    const bool fits = axis == view.rank() - 1 ? view.stride(axis) == 1
                                              : step > 0 && step % 16 == 0 && step < 1LL << 40;
    if (size == 0 || size > kLargestSize || (size > 1 && !fits)) return false;
  }
  return true;
}

Argument Argument::scalar(DType dtype, const Operand<>& number) {
  HEDDLE_REQUIRE(number.form == Operand<>::Form::integer || number.form == Operand<>::Form::real,
                 "launch: a scalar argument must be a host number");
  const auto bits = host_bits(number, dtype);
  if (!bits) fail("launch: the argument {}", misfit(number, dtype));
  Argument argument;
  argument.class_.dtype = dtype;
  argument.bits_ = *bits;
  return argument;
}

Argument Argument::buffer(const AnyBuffer& buffer, bool writable) {
  HEDDLE_REQUIRE(buffer.defined(), "launch: a buffer argument was never allocated");
  Argument argument;
  argument.class_ = {Kind::buffer, buffer.dtype(), writable, runtime::is_aligned(buffer, 16),
                     buffer.size() <= kLargestSize};
  argument.buffer_ = buffer;
  return argument;
}

Argument Argument::tensor_map(const TiledView& tiled, bool writable) {
  const auto& [view, layout] = tiled;
  HEDDLE_REQUIRE(view.defined() && TiledView::accepts(view),
                 "launch: a tensor map needs 2 to 5 axes, a last stride of 1, and a start and "
                 "other strides that are "
                 "multiples of 16 bytes; the view has shape {} and strides {}",
                 to_string(view.shape()), to_string(view.strides()));
  HEDDLE_REQUIRE(view.dtype() == layout.dtype,
                 "launch: a view of {} cannot be cut into tiles of {}", view.dtype(), layout.dtype);
  HEDDLE_REQUIRE(layout.rows <= 256 && layout.panel_columns() <= 256,
                 "launch: a tensor map's tile has at most 256 rows, and 256 columns a panel");
  Argument argument;
  argument.class_ = {.kind = Kind::tensor_map,
                     .dtype = view.dtype(),
                     .writable = writable,
                     .rank = view.rank(),
                     .layout = layout};
  argument.view_ = view;
  return argument;
}

const ArgumentClass& Parameters::describe(std::size_t index) const {
  if (index >= classes_.size())
    fail<IndexError>("kernel: there is no parameter {} among {}", index, classes_.size());
  return classes_[index];
}

struct AnyKernel::State {
  struct Variant {
    Device device;
    Block block;
    std::vector<ArgumentClass> signature;
    std::shared_ptr<const runtime::Program> program;
  };

  std::string name;
  KernelOptions options;
  std::function<void(const Parameters&)> body;
  std::mutex mutex;
  std::vector<Variant> variants;

  Block choose_block(const LaunchOptions& launch) const {
    HEDDLE_REQUIRE(
        !options.block.given || !launch.block.given || options.block.sizes == launch.block.sizes,
        "kernel {}: it was made for blocks of [{}], and cannot be launched with [{}]", name,
        fmt::join(options.block.sizes, ", "), fmt::join(launch.block.sizes, ", "));
    const Extent& extent = options.block.given ? options.block : launch.block;
    if (!extent.given)
      return launch.threads.sizes[1] > 1 || launch.threads.sizes[2] > 1 ? Block{16, 16, 1}
                                                                        : Block{256, 1, 1};
    Block block{};
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t size = extent.sizes.at(axis);
      HEDDLE_REQUIRE(size >= 1 && size <= 1024,
                     "kernel {}: a block has from 1 to 1024 threads, not [{}]", name,
                     fmt::join(extent.sizes, ", "));
      block.at(axis) = static_cast<int>(size);
    }
    return block;
  }

  std::array<std::int64_t, 3> count_blocks(const LaunchOptions& launch, const Block& block) const {
    HEDDLE_REQUIRE(launch.threads.given != launch.blocks.given,
                   "kernel {}: a launch needs either threads or blocks", name);
    std::array<std::int64_t, 3> blocks =
        launch.threads.given ? launch.threads.sizes : launch.blocks.sizes;
    for (int axis = 0; axis < 3; ++axis) {
      std::int64_t& count = blocks.at(axis);
      HEDDLE_REQUIRE(count >= 0, "kernel {}: a launch cannot have the size {}", name, count);
      if (launch.threads.given && count > 0) count = (count - 1) / block.at(axis) + 1;
    }
    HEDDLE_REQUIRE(options.cluster < 1 || blocks[0] % options.cluster == 0,
                   "kernel {}: {} blocks are not whole clusters of {}", name, blocks[0],
                   options.cluster);
    return blocks;
  }

  ir::Kernel trace(const Target& target, const Block& block,
                   std::span<const ArgumentClass> signature) const {
    Builder builder({.name = name,
                     .block = block,
                     .cluster = options.cluster,
                     .resident_blocks = options.resident_blocks},
                    target);
    std::vector<detail::Handle> handles;
    for (const ArgumentClass& about : signature) {
      constexpr std::array kKinds{ir::Kind::data, ir::Kind::global, ir::Kind::tensor_map};
      handles.push_back(builder.declare(about.dtype, kKinds.at(static_cast<int>(about.kind))));
      const bool buffer = about.kind == Kind::buffer;
      builder.kernel().parameters.push_back({handles.back().id, about.writable,
                                             buffer && about.aligned, buffer && about.small,
                                             static_cast<int>(handles.size()) - 1});
    }
    body(Parameters(signature, handles));
    ir::Kernel kernel = builder.finish();
    ir::optimize(kernel, target);
    return kernel;
  }

  std::shared_ptr<const runtime::Program> program(const Device& device, const Block& block,
                                                  std::span<const Argument> arguments) {
    const std::scoped_lock lock(mutex);
    for (const Variant& variant : variants) {
      if (variant.device == device && variant.block == block &&
          std::ranges::equal(variant.signature, arguments, {}, {}, &Argument::class_)) {
        return variant.program;
      }
    }
    Variant variant{device, block};
    for (const Argument& argument : arguments) variant.signature.push_back(argument.class_);
    variant.program = runtime::compile(device, trace(device.target(), block, variant.signature));
    return variants.emplace_back(std::move(variant)).program;
  }
};

AnyKernel::AnyKernel(std::string name, const KernelOptions& options,
                     std::function<void(const Parameters&)> body)
    : state_(std::make_shared<State>()) {
  state_->name = std::move(name);
  state_->options = options;
  state_->body = std::move(body);
}

void AnyKernel::launch(const Stream& stream, const LaunchOptions& options,
                       std::span<const Argument> arguments) const {
  const Block block = state_->choose_block(options);
  const auto blocks = state_->count_blocks(options, block);
  if (std::ranges::count(blocks, 0) > 0) return;
  std::vector<runtime::LaunchArgument> bound;
  bound.reserve(arguments.size());
  for (const Argument& argument : arguments) {
    if (argument.class_.kind == Kind::scalar) {
      bound.emplace_back(runtime::ScalarBits{argument.bits_});
    } else if (argument.class_.kind == Kind::buffer) {
      bound.emplace_back(argument.buffer_);
    } else {
      bound.emplace_back(runtime::MappedBuffer{
          argument.view_.buffer(), describe_map(argument.view_, argument.class_.layout)});
    }
  }
  runtime::launch(stream, state_->program(stream.device(), block, arguments), blocks,
                  options.shared_bytes, bound);
}

std::string AnyKernel::ir(const Target& target, std::span<const ArgumentClass> signature) const {
  return ir::to_string(state_->trace(target, state_->choose_block({}), signature));
}

}  // namespace heddle::kernel
