#include "tensor/fuser/launch.h"

#include <algorithm>

#include <heddle/blas.h>

#include "tensor/fuser/drafts.h"
#include "tensor/fuser/kernels.h"

namespace heddle::tensors {
namespace {

std::vector<View> views_of(const Stream& stream, const std::vector<Region>& regions) {
  std::vector<View> views;
  views.reserve(regions.size());
  for (const Region& region : regions)
    views.push_back(region.storage ? memory_of(stream, region) : View());
  return views;
}

bool is_gemm(const Record& record) { return std::holds_alternative<GemmCall>(record.call); }
blas::Options options_of(const Record& gemm) {
  return {.tf32 = std::get<GemmCall>(gemm.call).tf32};
}

/// False only where a group is asked to store more than was planned.
bool fits_in_a_kernel(const Target& target, const Group& group, const Work& work) {
  if (!group.unstored.empty() || group.records.size() == 1) return true;
  auto buffers = std::ranges::count(work.expression.arrays, Expression::Array::Kind::memory,
                                    &Expression::Array::kind);
  for (const Record& record : group.records)
    buffers += is_gemm(record) ? std::ssize(record.reads) : scratch_buffers(record);
  return buffers <= most_buffers(target.max_buffers);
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
    return (*library)(stream, writes, views_of(stream, first.reads));
  }
  if (group.records.size() == 1 && is_gemm(first)) {
    if (!group.unstored.empty()) return;
    const std::vector<View> reads = views_of(stream, first.reads);
    return blas::gemm(stream, memory_of(stream, first.writes[0]), reads[0], reads[1],
                      {.bias = reads[2]}, options_of(first));
  }

  Work work = bind_work(stream, group);
  if (!fits_in_a_kernel(stream.device().target(), group, work)) {
    for (const Record& record : group.records) launch(stream, {.records = {record}});
    return;
  }
  const auto gemm = std::ranges::find_if(group.records, is_gemm);
  if (gemm != group.records.end())
    return launch_gemm(stream, views_of(stream, gemm->reads), options_of(*gemm), work.pruned());
  const AxisSet whole = all_axes(work.space);
  const auto is_whole = [&](const Direction& direction) { return direction.kept == whole; };
  if (work.has_reductions() || !std::ranges::all_of(work.directions, is_whole))
    return launch_passes(stream, std::move(work));
  if (std::ranges::any_of(work.expression.arrays, &Expression::Array::is_stored))
    launch_pointwise(stream, std::move(work), whole);
}

}  // namespace heddle::tensors
