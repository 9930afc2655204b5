#include "tensor/fuser/launch.h"

namespace heddle::tensors {
namespace {

std::vector<View> views_of(const Stream& stream, const std::vector<Region>& regions) {
  std::vector<View> views;
  views.reserve(regions.size());
  for (const Region& region : regions)
    views.push_back(region.storage ? memory_of(stream, region) : View());
  return views;
}

}  // namespace

View memory_of(const Stream& stream, const Region& region) {
  Storage& storage = *region.storage;
  storage.allocate(stream);
  const std::int64_t extent = region.extent();
  // An empty region's offset may lie past the end.
  const std::int64_t first = extent == 0 ? 0 : region.offset;
  if (region.dtype() == storage.dtype)
    return {storage.memory().slice(first, extent), region.shape, region.strides};
  const int width = size_of(region.dtype());
  const AnyBuffer bytes =
      storage.memory().reinterpret(DType::u8).slice(first * width, extent * width);
  return {bytes.reinterpret(region.dtype()), region.shape, region.strides};
}

void launch(const Stream& stream, const Group& group) {
  const Record& first = group.records.front();
  if (const auto* library = std::get_if<LibraryCall>(&first.call)) {
    const std::vector<View> writes = views_of(stream, first.writes);
    (*library)(stream, writes, views_of(stream, first.reads));
  } else if (std::holds_alternative<ReductionCall>(first.call)) {
    launch_reduction(stream, first);
  } else {
    launch_pointwise(stream, group);
  }
}

}  // namespace heddle::tensors
