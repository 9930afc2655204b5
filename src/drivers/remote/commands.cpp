#include "drivers/remote/commands.h"

namespace heddle::drivers::remote {
namespace {

constexpr std::int64_t kInt32Limit = std::int64_t{1} << 31;
// What `Parameter::aligned` promises, and what a tensor map needs.
constexpr int kVectorAlignment = 16;

class CommandReader {
 public:
  CommandReader(Reader& reader, const Holdings& holdings, Uses* uses)
      : reader_(reader), holdings_(holdings), uses_(uses) {}

  runtime::Command command() {
    const CommandTag tag = reader_.choice("a command's kind", CommandTag::zero);
    if (tag == CommandTag::launch) return launch();
    const runtime::Range to = range(/*least_bytes=*/1);
    if (tag == CommandTag::zero) return runtime::Zero{to};
    const runtime::Range from = range(/*least_bytes=*/1);
    HEDDLE_REQUIRE(to.bytes == from.bytes, "a copy has {} bytes of source for {} of destination",
                   from.bytes, to.bytes);
    HEDDLE_REQUIRE(to.memory != from.memory || std::abs(to.offset - from.offset) >= to.bytes,
                   "a copy's source and destination overlap");
    return runtime::Copy{to, from};
  }

  runtime::Range range(std::int64_t least_bytes) {
    const auto handle = reader_.number<Handle>();
    const HeldMemory* memory = handle == 0 && least_bytes == 0 ? nullptr : &use<HeldMemory>(handle);
    const std::int64_t size = memory != nullptr ? memory->bytes : 0;
    const std::int64_t offset = reader_.number("a range's offset", 0, size - least_bytes);
    const std::int64_t bytes = reader_.number("a range's size", least_bytes, size - offset);
    return {memory != nullptr ? memory->native.get() : nullptr, offset, bytes};
  }

 private:
  template <class T>
  const T& use(Handle handle) {
    const std::shared_ptr<T>& object = holdings_.find<T>(handle);
    if (uses_ != nullptr) uses_->push_back(object);
    return *object;
  }

  runtime::Launch launch() {
    const HeldKernel& kernel = use<HeldKernel>(reader_.number<Handle>());
    runtime::Launch launch{.kernel = kernel.native.get()};
    for (std::int64_t& count : launch.blocks)
      count = reader_.number("a count of blocks", 1, kInt32Limit - 1);
    HEDDLE_REQUIRE(launch.blocks[0] % kernel.cluster == 0, "{} blocks are not whole clusters of {}",
                   launch.blocks[0], kernel.cluster);
    launch.dynamic_shared_bytes =
        reader_.number("the dynamic shared memory", 0, kernel.most_dynamic_bytes);
    launch.overlap_previous = reader_.number<bool>() && kernel.can_overlap;
    const std::int64_t count = std::ssize(kernel.parameters);
    launch.arguments.reserve(reader_.number("the count of arguments", count, count));
    for (const HeldKernel::Parameter& parameter : kernel.parameters)
      launch.arguments.push_back(argument(parameter));
    return launch;
  }

  runtime::Argument argument(const HeldKernel::Parameter& parameter) {
    const ArgumentTag tag = reader_.choice("an argument's kind", ArgumentTag::tensor_map);
    if (tag == ArgumentTag::scalar && parameter.kind == ir::Kind::data)
      return runtime::ScalarBits{reader_.number<std::uint64_t>()};
    if (tag == ArgumentTag::range && parameter.kind == ir::Kind::global) return buffer(parameter);
    HEDDLE_REQUIRE(tag == ArgumentTag::tensor_map && parameter.kind == ir::Kind::tensor_map,
                   "an argument is not of its parameter's kind");
    return tensor_map(parameter.dtype);
  }

  runtime::Range buffer(const HeldKernel::Parameter& parameter) {
    const runtime::Range bytes = range(/*least_bytes=*/0);
    const int width = size_of(parameter.dtype);
    const int alignment = parameter.aligned ? kVectorAlignment : width;
    HEDDLE_REQUIRE(bytes.bytes == 0 || (bytes.offset % alignment == 0 && bytes.bytes % width == 0),
                   "{} bytes at offset {} are not whole elements of {} aligned to {} bytes",
                   bytes.bytes, bytes.offset, parameter.dtype, alignment);
    HEDDLE_REQUIRE(!parameter.small || bytes.bytes / width < kInt32Limit,
                   "a buffer has too many elements for its kernel's 32-bit offsets");
    return bytes;
  }

  runtime::TensorMap tensor_map(DType dtype) {
    constexpr std::int64_t kLargestSize = std::int64_t{1} << 32;
    constexpr std::int64_t kLargestStride = std::int64_t{1} << 40;
    constexpr int kLargestBox = 256;
    runtime::TensorMap map{.range = range(/*least_bytes=*/1)};
    map.dtype = reader_.choice("a tensor map's dtype", DType::f64);
    map.rank = static_cast<int>(reader_.number("a tensor map's rank", 1, map.kMaxRank));
    map.swizzle_bytes = static_cast<int>(reader_.number("a swizzle", 0, 128));
    map.rounds_to_tf32 = reader_.number("a rounding", 0, dtype == DType::f32 ? 1 : 0) != 0;
    HEDDLE_REQUIRE(map.dtype == dtype && map.range.offset % kVectorAlignment == 0 &&
                       map.swizzle_bytes % 32 == 0 && map.swizzle_bytes != 96,
                   "a tensor map has the wrong dtype, alignment or swizzle");
    std::int64_t room = map.range.bytes / size_of(dtype) - 1;
    for (int axis = 0; axis < map.rank; ++axis) {
      map.sizes[axis] = reader_.number("a tensor map's size", 1, kLargestSize);
      map.strides[axis] =
          reader_.number("a tensor map's stride", 1, axis == 0 ? 1 : kLargestStride);
      map.box[axis] = static_cast<int>(reader_.number("a tensor map's box", 1, kLargestBox));
      HEDDLE_REQUIRE(room >= 0 && map.sizes[axis] - 1 <= room / map.strides[axis],
                     "a tensor map reaches past its {} bytes", map.range.bytes);
      room -= (map.sizes[axis] - 1) * map.strides[axis];
    }
    return map;
  }

  Reader& reader_;
  const Holdings& holdings_;
  Uses* uses_;
};

}  // namespace

runtime::Range read_range(Reader& reader, const Holdings& holdings, std::int64_t most_bytes) {
  const runtime::Range range = CommandReader(reader, holdings, nullptr).range(/*least_bytes=*/1);
  HEDDLE_REQUIRE(range.bytes <= most_bytes, "a transfer of {} bytes is past the limit of {}",
                 range.bytes, most_bytes);
  return range;
}

runtime::Command read_command(Reader& reader, const Holdings& holdings, Uses* uses) {
  return CommandReader(reader, holdings, uses).command();
}

}  // namespace heddle::drivers::remote
