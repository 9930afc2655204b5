#include "train/buckets.h"

#include <heddle/tensor.h>

#include <algorithm>

#include "base/fail.h"
#include "base/hash.h"
#include "dist/job.h"
#include "io/quote.h"
#include "libs/views.h"

namespace heddle::train {
namespace {

// In elements, so that a gradient in any dtype starts where kernels can use their widest loads.
constexpr std::int64_t kAlignment = 16;

}  // namespace

Buckets::Buckets(const NamedTensors& parameters, std::int64_t bucket_bytes)
    : parameters_(parameters), members_(parameters.size()), used_(parameters.size(), kUnused) {
  std::vector<std::size_t> open;
  for (std::size_t place = parameters.size(); place-- > 0;) {
    const Tensor& own = parameters[place].second;
    if (!own.requires_grad()) continue;
    auto index = std::ranges::find_if(open, [&](std::size_t other) {
      return buckets_[other].dtype == own.dtype() && buckets_[other].device == own.device();
    });
    if (index == open.end()) {
      index = open.insert(index, buckets_.size());
      buckets_.push_back({own.dtype(), own.device()});
    }
    Bucket& bucket = buckets_[*index];
    members_[place] = {*index, bucket.length};
    bucket.places.push_back(place);
    bucket.length += (own.numel() + kAlignment - 1) / kAlignment * kAlignment;
    if (bucket.length * size_of(libs::wide_dtype(bucket.dtype)) >= bucket_bytes) open.erase(index);
  }
  // Each waits for those before it, so they stand in the order in which they will be full.
  std::ranges::sort(buckets_, std::greater(), [](const Bucket& own) { return own.places.back(); });
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    for (const std::size_t place : buckets_[index].places) members_[place].bucket = index;
  }
}

Tensor Buckets::part(const Tensor& flat, std::size_t place) const {
  const Tensor& own = parameters_[place].second;
  return flat.narrow(0, members_[place].offset, own.numel()).view(own.shape());
}

const Tensor& Buckets::sums_of(Bucket& bucket) {
  if (!bucket.sums.defined())
    bucket.sums = zeros({bucket.length}, {libs::wide_dtype(bucket.dtype), bucket.device});
  return bucket.sums;
}

void Buckets::add(std::size_t place, const Tensor& grad, const Tensor& weight,
                  const std::optional<dist::Group>& sends_on) {
  Member& member = members_[place];
  if (!member.bucket || *member.bucket < sent_) {
    fail<Error>("backward: {} got a gradient {}", io::quote(parameters_[place].first),
                member.bucket ? "from a nested backward pass, after its bucket had been sent"
                              : "though it was frozen when the step began");
  }
  Bucket& bucket = buckets_[*member.bucket];
  const Tensor& sums = sums_of(bucket);
  const Tensor factor = weight.to(bucket.device, real_dtype(sums.dtype()));
  part(sums, place).add_(where(factor == 0, 0, grad.to(sums.dtype()) * factor));
  used_[place] = kUsed;
  if (!sends_on) return;
  if (!std::exchange(member.is_ready, true)) ++bucket.ready;
  while (sent_ < buckets_.size() && buckets_[sent_].ready == buckets_[sent_].places.size())
    send_next(*sends_on);
}

void Buckets::send_next(const dist::Group& group) {
  Bucket& bucket = buckets_[sent_++];
  std::string places;
  for (const std::size_t place : bucket.places) places += fmt::format("{} ", place);
  dist::Request request = dist::Requests(group).all_reduce(sums_of(bucket), Reduce::sum);
  // The hash tells ranks apart that have frozen different parameters.
  request.purpose = fmt::format(" for the gradients of {} and {} more ({:.6})",
                                io::quote(parameters_[bucket.places[0]].first),
                                bucket.places.size() - 1, content_hash(places));
  request.has_sole_use = true;
  bucket.work = dist::Access::submit(group, std::move(request), /*async=*/true);
}

void Buckets::send_rest(const dist::Group& group) {
  while (sent_ < buckets_.size()) send_next(group);
}

std::vector<Tensor> Buckets::take_means(const Tensor& total_weight) {
  std::vector<Tensor> means(parameters_.size());
  for (Bucket& bucket : buckets_) {
    bucket.work.wait();
    const Tensor sums = std::exchange(bucket.sums, {});
    const Tensor total = total_weight.to(bucket.device, real_dtype(sums.dtype()));
    const Tensor divisor = where(total == 0, 1, total);
    const Tensor flat =
        bucket.dtype == sums.dtype() ? sums.div_(divisor) : (sums / divisor).to(bucket.dtype);
    for (const std::size_t place : bucket.places) means[place] = part(flat, place).detach();
  }
  return means;
}

}  // namespace heddle::train
