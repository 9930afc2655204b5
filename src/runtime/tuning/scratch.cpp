#include "runtime/tuning/scratch.h"

#include <algorithm>
#include <cstring>

#include "runtime/tuning/key.h"

namespace heddle::autotune {
namespace {

// The alignment of allocations, and the least margin in which a write past either end shows.
constexpr std::int64_t kMarginBytes = 256;

}  // namespace

Scratch::Scratch(Stream stream, const Call& call)
    : stream_(std::move(stream)), operands_(call.operands) {
  const auto buffer = [&](std::size_t i) { return call.operands[i].view.buffer(); };
  std::vector<bool> placed(operands_.size());
  for (std::size_t first = 0; first < operands_.size(); ++first) {
    if (placed[first] || operands_[first].use == Use::read || buffer(first).size() == 0) continue;
    std::vector members{first};
    placed[first] = true;
    for (std::size_t next = 0; next < members.size(); ++next) {
      for (std::size_t other = 0; other < operands_.size(); ++other) {
        if (placed[other] || !buffer(other).overlaps(buffer(members[next]))) continue;
        placed[other] = true;
        members.push_back(other);
      }
    }
    add_region(call, members);
  }
}

void Scratch::add_region(const Call& call, const std::vector<std::size_t>& members) {
  std::int64_t begin = std::numeric_limits<std::int64_t>::max();
  std::int64_t end = 0;
  for (const std::size_t i : members) {
    const AnyBuffer& buffer = call.operands[i].view.buffer();
    begin = std::min(begin, start_of(buffer));
    end = std::max(end, start_of(buffer) + buffer.bytes());
  }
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
  if (!region.inputs.empty()) {
    region.backup = stream_.allocate(DType::u8, bytes);
    stream_.write(region.backup, region.live.data());
  }
  regions_.push_back(std::move(region));
}

Image Scratch::Region::initial(std::byte fill) const {
  Image image(memory.size());
  std::memset(image.data(), static_cast<int>(fill), image.size());
  for (const Placement& input : inputs) {
    const int bytes = size_of(input.view.dtype());
    input.for_each([&](std::int64_t at) {
      std::memcpy(image.data() + at, live.data() + at, bytes);
      return true;
    });
  }
  return image;
}

bool Scratch::in_place() const {
  return std::ranges::any_of(regions_, [](const Region& region) { return !region.inputs.empty(); });
}

void Scratch::prepare(std::byte fill) const {
  for (const Region& region : regions_) stream_.write(region.memory, region.initial(fill).data());
}

void Scratch::restore() const {
  for (const Region& region : regions_) {
    if (region.backup.defined()) stream_.copy(region.memory, region.backup);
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
    auto difference =
        autotune::find_difference(std::move(actual[i]), expected[i], regions_[i].outputs, policy);
    if (difference) return difference;
  }
  return std::nullopt;
}

bool Scratch::shows_work(std::byte fill, const Images& after, const Policy& policy) const {
  for (std::size_t i = 0; i < regions_.size(); ++i) {
    if (autotune::shows_work(regions_[i].initial(fill), after[i], regions_[i].outputs, policy))
      return true;
  }
  return false;
}

}  // namespace heddle::autotune
