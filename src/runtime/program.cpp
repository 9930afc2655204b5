#include "runtime/program.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "ir/passes.h"
#include "runtime/cache/compilation.h"
#include "runtime/stream_state.h"

namespace heddle::runtime {

struct Program : Resource {
  struct Parameter {
    ir::Kind kind;
    bool writable;
    bool early;  ///< It may be read before `await_previous`.
  };

  explicit Program(DeviceState& device) : device(device) {}
  // Programs end rarely, so this waits for every stream and launches need not say which they use.
  ~Program() override { device.retire(std::move(kernel), device.streams()); }

  DeviceState& device;
  std::shared_ptr<DriverKernel> kernel;
  std::string name;
  int label = 0;
  std::vector<Parameter> parameters;
  int cluster = 1;
  std::int64_t static_shared_bytes = 0;
  bool can_overlap = false;
  std::shared_ptr<const LogFormat> log_format;  ///< Null unless it writes to a log.
};

namespace {

void check_sizes(const Program& program, const std::array<std::int64_t, 3>& blocks,
                 std::int64_t dynamic_shared_bytes) {
  constexpr std::int64_t kMostBlocks = std::numeric_limits<std::int32_t>::max();
  for (const std::int64_t count : blocks) {
    HEDDLE_REQUIRE(count >= 0 && count <= kMostBlocks,
                   "{}: a grid of [{}, {}, {}] blocks is out of range; each axis takes 0 to {}",
                   program.name, blocks[0], blocks[1], blocks[2], kMostBlocks);
  }
  HEDDLE_REQUIRE(blocks[0] % program.cluster == 0,
                 "{}: {} blocks along x are not whole clusters of {}", program.name, blocks[0],
                 program.cluster);
  const std::int64_t room = program.device.target.shared_bytes - program.static_shared_bytes;
  HEDDLE_REQUIRE(
      dynamic_shared_bytes == 0 || (dynamic_shared_bytes > 0 && dynamic_shared_bytes <= room),
      "{}: asked for {} bytes of dynamic shared memory, but {} has room for 0 to {}", program.name,
      dynamic_shared_bytes, program.device.name, room);
}

/// Null for a scalar or an undefined buffer.
Allocation* allocation_of(const LaunchArgument& argument) {
  const auto* mapped = std::get_if<MappedBuffer>(&argument);
  const AnyBuffer* buffer = mapped ? &mapped->buffer : std::get_if<AnyBuffer>(&argument);
  return buffer ? Access::allocation(*buffer).get() : nullptr;
}

void bind_arguments(StreamState& stream, const Program& program,
                    std::span<const LaunchArgument> arguments, std::vector<Argument>& bound) {
  const char* name = program.name.c_str();
  HEDDLE_REQUIRE(arguments.size() == program.parameters.size(),
                 "{}: takes {} arguments, but was given {}", name, program.parameters.size(),
                 arguments.size());
  bound.reserve(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ir::Kind kind = program.parameters[i].kind;
    const auto* scalar = std::get_if<ScalarBits>(&arguments[i]);
    const auto* buffer = std::get_if<AnyBuffer>(&arguments[i]);
    const auto* mapped = std::get_if<MappedBuffer>(&arguments[i]);
    if (scalar && kind == ir::Kind::data) {
      bound.emplace_back(*scalar);
    } else if (buffer && kind == ir::Kind::global) {
      bound.emplace_back(stream.use(name, *buffer));
    } else if (mapped && kind == ir::Kind::tensor_map) {
      TensorMap map = mapped->map;
      map.range = stream.use(name, mapped->buffer);
      bound.emplace_back(map);
    } else {
      fail("{}: argument {} is not of its parameter's kind (scalar, buffer or tensor map)", name,
           i);
    }
  }
}

}  // namespace

std::optional<std::vector<Site>> prepare(ir::Kernel& kernel, const Target& target,
                                         bool driver_checks_bounds) {
  ir::check_support(kernel, target);
  const bool check_bounds =
      !driver_checks_bounds && (target.checks_bounds || contains(kernel.body, ir::Op::assert_));
  if (!needs_log(kernel, check_bounds)) return std::nullopt;
  return instrument(kernel, check_bounds);
}

std::shared_ptr<const Program> compile(const Device& device, ir::Kernel kernel) {
  DeviceState& state = Access::state(device);
  auto program = std::make_shared<Program>(state);
  const std::size_t parameters = kernel.parameters.size();
  if (auto sites = prepare(kernel, state.target, state.driver->finds_bad_accesses()))
    program->log_format = std::make_shared<LogFormat>(LogFormat{kernel.name, std::move(*sites)});
  program->kernel = state.making_room([&] { return cache::compile_and_report(state, kernel); });
  program->name = kernel.name;
  program->label = state.labels.add(kernel.name);
  program->cluster = kernel.cluster;
  program->static_shared_bytes = ir::shared_layout(kernel).static_bytes;

  const std::vector<bool> early = ir::early_reads(kernel);
  program->can_overlap = !early.empty() && state.target.has(Feature::dependent_launch);
  for (std::size_t i = 0; i < parameters; ++i) {
    const ir::Parameter& parameter = kernel.parameters[i];
    program->parameters.push_back(
        {kernel.kind(parameter.value), parameter.writable, !early.empty() && early[i]});
  }
  return program;
}

void launch(const Stream& stream, const std::shared_ptr<const Program>& program,
            std::array<std::int64_t, 3> blocks, std::int64_t dynamic_shared_bytes,
            std::span<const LaunchArgument> arguments) {
  StreamState& state = Access::state(stream);
  HEDDLE_REQUIRE(&program->device == &state.device,
                 "{}: it was compiled for {} but the stream is on {}", program->name,
                 program->device.name, state.device.name);
  check_sizes(*program, blocks, dynamic_shared_bytes);
  state.begin(program->name.c_str());

  Command command = Launch{.kernel = program->kernel.get(),
                           .blocks = blocks,
                           .dynamic_shared_bytes = dynamic_shared_bytes,
                           .label = program->label};
  bind_arguments(state, *program, arguments, std::get<Launch>(command).arguments);
  if (std::ranges::find(blocks, 0) != blocks.end()) return;
  if (Recording* recording = state.capture()) recording->programs.insert(program);

  const auto may_overlap = [&](std::int64_t chain_start) {
    if (!program->can_overlap) return false;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      Allocation* memory = program->parameters[i].early ? allocation_of(arguments[i]) : nullptr;
      if (memory && memory->last_write() >= chain_start) return false;
    }
    return true;
  };
  const auto stamp = [&](std::int64_t serial) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      Allocation* memory = program->parameters[i].writable ? allocation_of(arguments[i]) : nullptr;
      if (memory) raise_to(memory->last_write(), serial);
    }
  };
  if (!program->log_format) return state.submit_launch(command, may_overlap, stamp);

  const std::shared_ptr<Log> log = state.log();
  const auto submit = [&] {
    log->enroll(program->log_format, std::get<Launch>(command).arguments);
    state.submit_launch(command, may_overlap, stamp);
  };
  if (state.capture() != nullptr) return submit();
  log->use(state, submit);
}

}  // namespace heddle::runtime
