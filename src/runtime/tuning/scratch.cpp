#include "runtime/tuning/scratch.h"

#include <algorithm>
#include <cstring>

#include "runtime/tuning/key.h"

namespace heddle::autotune {
namespace {

// The alignment of allocations, and the least margin in which a write past either end shows.
constexpr std::int64_t kMarginBytes = 256;

/// Operands that overlap, of which one at least is written, and the memory that they span.
struct OperandGroup {
  std::vector<std::size_t> members;
  std::int64_t begin = std::numeric_limits<std::int64_t>::max();
  std::int64_t end = 0;
};

std::vector<OperandGroup> written_groups(const Call& call) {
  const auto buffer = [&](std::size_t i) { return call.operands[i].view.buffer(); };
  std::vector<OperandGroup> groups;
  std::vector<bool> placed(call.operands.size());
  for (std::size_t first = 0; first < placed.size(); ++first) {
    if (placed[first] || call.operands[first].use == Use::read || buffer(first).size() == 0)
      continue;
    OperandGroup group{.members = {first}};
    placed[first] = true;
    for (std::size_t next = 0; next < group.members.size(); ++next) {
      const AnyBuffer member = buffer(group.members[next]);
      group.begin = std::min(group.begin, start_of(member));
      group.end = std::max(group.end, start_of(member) + member.bytes());
      for (std::size_t other = 0; other < placed.size(); ++other) {
        if (placed[other] || !buffer(other).overlaps(member)) continue;
        placed[other] = true;
        group.members.push_back(other);
      }
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace

void fill_bytes(const Stream& stream, const AnyBuffer& memory, std::byte fill) {
  const Image piece(std::min(kTransferBytes, memory.size()), fill);
  for (std::int64_t at = 0; at < memory.size(); at += kTransferBytes)
    stream.write(memory.slice(at, std::min(kTransferBytes, memory.size() - at)), piece.data());
}

std::int64_t Scratch::bytes_for(const Call& call) {
  std::int64_t bytes = 0;
  for (const OperandGroup& group : written_groups(call)) bytes += group.end - group.begin;
  return bytes;
}

Scratch::Scratch(Stream stream, const Call& call)
    : stream_(std::move(stream)), operands_(call.operands) {
  for (const OperandGroup& group : written_groups(call))
    add_region(call, group.members, group.begin, group.end);
}

void Scratch::add_region(const Call& call, const std::vector<std::size_t>& members,
                         std::int64_t begin, std::int64_t end) {
  begin -= begin % kMarginBytes + kMarginBytes;
  const std::int64_t bytes = end + kMarginBytes - begin;

  Region region{.memory = stream_.allocate(DType::u8, bytes)};
  for (const std::size_t i : members) {
    const auto& [view, use, key_shape] = call.operands[i];
    const std::int64_t start = start_of(view.buffer()) - begin;
    operands_[i].view = {
        region.memory.slice(start, view.buffer().bytes()).reinterpret(view.dtype()), view.shape(),
        view.strides()};
    if (use != Use::read) region.outputs.push_back({i, start, view});
    if (use == Use::write) continue;
    region.inputs.push_back({i, start, view});
    region.live.resize(bytes);
    stream_.read(region.live.data() + start, view.buffer());
  }
  if (!region.inputs.empty()) region.live = region.initial(std::byte{0});
  regions_.push_back(std::move(region));
}

Image Scratch::Region::initial(std::byte fill) const {
  Image image(memory.size());
  std::memset(image.data(), static_cast<int>(fill), image.size());
  for (const Placement& input : inputs) {
    input.for_each_run([&](std::int64_t at, std::int64_t end) {
      std::memcpy(image.data() + at, live.data() + at, end - at);
      return true;
    });
  }
  return image;
}

bool Scratch::in_place() const {
  return std::ranges::any_of(regions_, [](const Region& region) { return !region.inputs.empty(); });
}

void Scratch::prepare(std::byte fill) const {
  for (const Region& region : regions_) {
    if (region.inputs.empty()) {
      fill_bytes(stream_, region.memory, fill);
    } else {
      stream_.write(region.memory, region.initial(fill).data());
    }
  }
}

void Scratch::restore() const {
  for (const Region& region : regions_) {
    for (const Placement& input : region.inputs)
      stream_.copy(operands_[input.operand].view.buffer(), input.view.buffer());
  }
}

Scratch::Images Scratch::download() const {
  stream_.synchronize();
  Images images;
  for (const Region& region : regions_)
    stream_.read(images.emplace_back(region.memory.size()).data(), region.memory);
  return images;
}

std::optional<std::string> Scratch::find_difference(Images actual, const Images& expected,
                                                    const Policy& policy) const {
  for (std::size_t i = 0; i < regions_.size(); ++i) {
    auto difference = autotune::find_difference(
        std::move(actual[i]), {regions_[i].live, expected[i], regions_[i].outputs, policy});
    if (difference) return difference;
  }
  return std::nullopt;
}

std::optional<std::size_t> Scratch::find_idle_output(const Images& after,
                                                     const Policy& policy) const {
  for (std::size_t i = 0; i < regions_.size(); ++i) {
    const auto idle =
        autotune::find_idle_output({regions_[i].live, after[i], regions_[i].outputs, policy});
    if (idle) return idle;
  }
  return std::nullopt;
}

}  // namespace heddle::autotune
