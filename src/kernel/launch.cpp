#include <heddle/kernel/launch.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <ranges>
#include <thread>

#include "base/fail.h"
#include "ir/passes.h"
#include "kernel/arguments.h"
#include "kernel/rehearsal.h"
#include "kernel/source.h"
#include "runtime/program.h"

namespace heddle::kernel {
namespace {

using Block = std::array<int, 3>;

}  // namespace

const ArgumentClass& Parameters::describe(std::size_t index) const {
  if (index >= classes_.size())
    fail<IndexError>("kernel: there is no parameter {} among {}", index, classes_.size());
  return classes_[index];
}

const ArgumentClass& Parameters::require(std::size_t index, ArgumentClass::Kind kind,
                                         const detail::Expectation& expected) const {
  constexpr std::array kNames{"scalar", "buffer", "tensor map", "view"};
  const ArgumentClass& about = describe(index);
  HEDDLE_REQUIRE(about.kind == kind, "kernel: argument {} is a {}, but its parameter is a {}",
                 index, kNames.at(static_cast<int>(about.kind)), kNames.at(static_cast<int>(kind)));
  const Type wanted = expected.type.value_or(about.dtype);
  HEDDLE_REQUIRE(wanted == Type(about.dtype),
                 "kernel: argument {} is of {}, but its parameter is of {}", index, about.dtype,
                 to_string(wanted));
  HEDDLE_REQUIRE(expected.rank == kAnyRank || expected.rank == about.rank,
                 "kernel: argument {} has rank {}, but its parameter has rank {}", index,
                 about.rank, expected.rank);
  return about;
}

struct AnyKernel::State {
  struct Variant {
    Device device;
    Block block;
    std::vector<ArgumentClass> signature;
    std::shared_ptr<const runtime::Program> program;  ///< Null while it is being compiled.
    std::thread::id compiler;
  };

  std::string name;
  KernelOptions options;
  std::function<void(const Parameters&)> body;
  std::mutex mutex;  // Guards `variants`, and is never held while one is traced or compiled.
  std::condition_variable settled;
  std::vector<Variant> variants;

  Block choose_block(const LaunchOptions& launch) const {
    HEDDLE_REQUIRE(!options.block.given() || !launch.block.given() ||
                       options.block.sizes == launch.block.sizes,
                   "kernel {}: it was made for blocks of [{}], and cannot be launched with [{}]",
                   name, fmt::join(options.block.sizes, ", "), fmt::join(launch.block.sizes, ", "));
    const Extent& extent = options.block.given() ? options.block : launch.block;
    if (!extent.given()) return launch.threads.axes > 1 ? Block{16, 16, 1} : Block{256, 1, 1};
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
    HEDDLE_REQUIRE(launch.threads.given() != launch.blocks.given(),
                   "kernel {}: a launch needs either threads or blocks", name);
    std::array<std::int64_t, 3> blocks =
        launch.threads.given() ? launch.threads.sizes : launch.blocks.sizes;
    for (int axis = 0; axis < 3; ++axis) {
      std::int64_t& count = blocks.at(axis);
      HEDDLE_REQUIRE(count >= 0, "kernel {}: a launch cannot have the size {}", name, count);
      if (launch.threads.given() && count > 0) count = (count - 1) / block.at(axis) + 1;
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
    std::vector<detail::Traces> traces;
    for (const ArgumentClass& about : signature)
      traces.push_back(Binding::declare(builder, about, static_cast<int>(traces.size())));
    body(Parameters(signature, traces));
    ir::Kernel kernel = builder.finish();
    ir::optimize(kernel, target);
    return kernel;
  }

  /// Of the threads that want a new variant, one compiles it and the others wait. Where it fails,
  /// the next tries for itself.
  template <class Classes>
  std::shared_ptr<const runtime::Program> program(const Device& device, const Block& block,
                                                  const Classes& classes) {
    const auto find = [&] {
      return std::ranges::find_if(variants, [&](const Variant& variant) {
        return variant.device == device && variant.block == block &&
               std::ranges::equal(variant.signature, classes);
      });
    };
    std::unique_lock lock(mutex);
    for (auto found = find(); found != variants.end(); found = find()) {
      if (found->program) return found->program;
      HEDDLE_REQUIRE(found->compiler != std::this_thread::get_id(),
                     "kernel {}: its own body launches it; launch it from outside", name);
      settled.wait(lock);
    }
    const std::vector<ArgumentClass> signature(classes.begin(), classes.end());
    variants.push_back({device, block, signature, nullptr, std::this_thread::get_id()});
    lock.unlock();

    std::shared_ptr<const runtime::Program> compiled;
    try {
      compiled = runtime::compile(device, trace(device.target(), block, signature));
    } catch (...) {
      lock.lock();
      variants.erase(find());
      settled.notify_all();
      throw;
    }
    lock.lock();
    find()->program = compiled;
    settled.notify_all();
    return compiled;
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
  const Device device = stream.device();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const AnyBuffer& buffer = Binding::buffer_of(arguments[i]);
    HEDDLE_REQUIRE(!buffer.defined() || buffer.device() == device,
                   "kernel {}: argument {} is on {} but the stream is on {}; copy it there first",
                   state_->name, i, buffer.device().name(), device.name());
  }
  if (std::ranges::count(blocks, 0) > 0) return;
  const auto classes = arguments | std::views::transform(&Argument::argument_class);
  if (is_rehearsing(stream)) {
    const std::vector<ArgumentClass> signature(classes.begin(), classes.end());
    return put_off(state_.get(), signature,
                   [=, state = state_] { state->program(device, block, signature); });
  }
  std::vector<runtime::LaunchArgument> bound;
  bound.reserve(arguments.size());
  for (const Argument& argument : arguments) Binding::pass(argument, bound);
  runtime::launch(stream, state_->program(device, block, classes), blocks,
                  options.shared_bytes.count, bound);
}

std::string AnyKernel::ir(const Target& target, std::span<const ArgumentClass> signature) const {
  return ir::to_string(state_->trace(target, state_->choose_block({}), signature));
}

std::string AnyKernel::source(const Target& target, std::span<const ArgumentClass> signature,
                              Language language) const {
  return source_text(state_->trace(target, state_->choose_block({}), signature), target, language);
}

}  // namespace heddle::kernel
