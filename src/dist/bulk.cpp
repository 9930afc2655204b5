#include "dist/bulk.h"

#include <heddle/tensor.h>

#include <algorithm>

#include "dist/job.h"
#include "tensor/modes.h"

namespace heddle::dist {
namespace {

// Larger tensors go alone, and so are not copied.
constexpr std::int64_t kParcelBytes = 16 << 20;

struct Parcel {
  std::vector<Tensor> tensors;
  Shape counts = {};
  std::int64_t bytes = 0;
};

std::vector<Parcel> into_parcels(const std::vector<Tensor>& tensors) {
  std::vector<Parcel> parcels;
  for (const Tensor& tensor : tensors) {
    const std::int64_t bytes = tensor.numel() * size_of(tensor.dtype());
    if (bytes == 0) continue;
    auto parcel = std::ranges::find_if(parcels, [&](const Parcel& own) {
      return own.bytes + bytes <= kParcelBytes && own.tensors[0].dtype() == tensor.dtype() &&
             own.tensors[0].device() == tensor.device();
    });
    if (parcel == parcels.end()) parcel = parcels.emplace(parcel);
    parcel->tensors.push_back(tensor);
    parcel->counts.push_back(tensor.numel());
    parcel->bytes += bytes;
  }
  return parcels;
}

}  // namespace

void broadcast_all(const Group& group, const std::vector<Tensor>& tensors, int root,
                   const std::string& purpose) {
  if (group.size() == 1) return;
  const tensors::Unobserved unobserved;
  const auto send = [&](const Tensor& tensor) {
    Request request = Requests(group).broadcast(tensor, root);
    request.purpose = purpose;
    Access::submit(group, std::move(request));
  };
  for (const auto& [own, counts, bytes] : into_parcels(tensors)) {
    if (own.size() == 1) {
      send(own[0]);
      continue;
    }
    const DType dtype = own[0].dtype();
    const Tensor flat = empty({bytes / size_of(dtype)}, {dtype, own[0].device()});
    const std::vector<Tensor> parts = flat.split_with_sizes(counts);
    for (std::size_t i = 0; group.rank() == root && i < own.size(); ++i)
      parts[i].view(own[i].shape()).copy_(own[i]);
    send(flat);
    for (std::size_t i = 0; group.rank() != root && i < own.size(); ++i)
      own[i].copy_(parts[i].view(own[i].shape()));
  }
}

}  // namespace heddle::dist
