// The group runs fused, and stores every result. Each record then runs on copies on `cpu`, and
// after the comparison its copy takes the device's values, so that no error is carried to the next.
#include "tensor/cross_check.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <heddle/tensor/numerical_checks.h>

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/host_values.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

using Bytes = std::vector<std::byte>;
using Snapshots = std::map<const Storage*, Bytes>;

Bytes download(const Stream& stream, const Storage& storage) {
  Bytes bytes(storage.memory().bytes());
  stream.read(bytes.data(), storage.memory());
  return bytes;
}

/// The byte offsets of the region's elements, in row-major order.
std::vector<std::int64_t> places_of(const Region& region) {
  const int width = size_of(region.dtype());
  std::vector<std::int64_t> places{region.offset * width};
  for (int axis = 0; axis < region.rank(); ++axis) {
    std::vector<std::int64_t> longer;
    for (const std::int64_t place : places) {
      for (std::int64_t i = 0; i < region.shape[axis]; ++i)
        longer.push_back(place + i * region.strides[axis] * width);
    }
    places = std::move(longer);
  }
  return places;
}

/// Of the result itself, for its last rounding; and of the operands, for cancellation.
std::pair<double, double> tolerances(DType dtype) {
  if (dtype == DType::f64) return {1e-10, 1e-12};
  const double step = size_of(dtype) == 1 ? 0x1p-2 : dtype == DType::bf16 ? 0x1p-6 : 0x1p-9;
  return {dtype == DType::f32 ? 1e-4 : step, 1e-6};
}

class CrossCheck {
 public:
  /// No record may overwrite another's result.
  CrossCheck(const Stream& stream, Group group)
      : stream_(stream), whole_(std::move(group)), host_(Queue::of(Device("cpu"))) {
    for (const Record& record : whole_.records) {
      for (const Region& region : record.writes) copy_storage(region);
      for (const Region& region : record.reads) copy_storage(region);
    }
  }

  void run() {
    launch(stream_, whole_);
    Snapshots results;
    for (const Record& record : whole_.records) {
      const std::vector<double> sizes = operand_sizes(record);
      run_on_host(record);
      for (const Region& write : record.writes) {
        if (!write.storage) continue;
        const auto [found, is_new] = results.try_emplace(write.storage.get());
        if (is_new) found->second = download(stream_, *write.storage);
        compare(record, write, found->second, sizes);
      }
    }
  }

 private:
  void copy_storage(const Region& region) {
    if (!region.storage || copies_.contains(region.storage.get())) return;
    region.storage->allocate(stream_);
    const Bytes bytes = download(stream_, *region.storage);
    const AnyBuffer copy = side_.allocate(region.storage->dtype, region.storage->count);
    side_.write(copy, bytes.data());
    copies_[region.storage.get()] = std::make_shared<Storage>(host_, copy);
  }

  std::byte* host_bytes(const Region& region) const {
    return static_cast<std::byte*>(runtime::address_of(copies_.at(region.storage.get())->memory()));
  }

  void run_on_host(Record record) const {
    for (std::vector<Region>* regions : {&record.writes, &record.reads}) {
      for (Region& region : *regions) {
        if (region.storage) region.storage = copies_.at(region.storage.get());
      }
    }
    Group alone;
    alone.records.push_back(std::move(record));
    launch(side_, alone);
    side_.synchronize();
  }

  /// How large the terms are that may cancel: for each element of a pointwise call, else for all.
  std::vector<double> operand_sizes(const Record& record) const {
    std::vector<double> sizes(record.is_pointwise() ? record.writes[0].count() : 1);
    double product = 1;
    for (const Region& read : record.reads) {
      if (!read.storage || !is_floating(read.dtype())) continue;
      const std::vector<std::int64_t> places = places_of(read);
      double squares = 0;
      for (std::size_t i = 0; i < places.size(); ++i) {
        const double size =
            std::abs(scalar_at(host_bytes(read) + places[i], read.dtype()).to<double>());
        if (!std::isfinite(size)) continue;
        if (record.is_pointwise()) sizes[i] = std::max(sizes[i], size);
        squares += size * size;
      }
      product *= std::sqrt(squares);
    }
    if (!record.is_pointwise())
      sizes[0] = std::holds_alternative<ReductionCall>(record.call) ? product : 0;
    return sizes;
  }

  void compare(const Record& record, const Region& write, const Bytes& device_bytes,
               const std::vector<double>& sizes) const {
    const DType dtype = write.dtype();
    const std::vector<std::int64_t> places = places_of(write);
    const auto expected_at = [&](std::int64_t place) {
      return scalar_at(host_bytes(write) + place, dtype);
    };
    const auto [of_result, of_operands] = tolerances(dtype);
    // A library's terms are unknown, so its largest result stands for them.
    double largest = 0;
    for (std::size_t i = 0; !record.is_pointwise() && sizes[0] == 0 && i < places.size(); ++i) {
      const double size = std::abs(expected_at(places[i]).to<double>());
      if (std::isfinite(size)) largest = std::max(largest, size);
    }
    for (std::size_t i = 0; i < places.size(); ++i) {
      const Scalar actual = scalar_at(device_bytes.data() + places[i], dtype);
      const Scalar expected = expected_at(places[i]);
      const auto a = actual.to<double>();
      const auto b = expected.to<double>();
      const double allowed = of_result * std::max(std::abs(b), largest) + kSmallestNormal +
                             of_operands * sizes[std::min(i, sizes.size() - 1)];
      const bool agrees = !is_floating(dtype)
                              ? actual.to<std::int64_t>() == expected.to<std::int64_t>()
                              : a == b || (std::isnan(a) && std::isnan(b)) ||
                                    (std::isfinite(b) && std::abs(a - b) <= allowed);
      if (!agrees) report(record, write, i, a, b);
      std::copy_n(device_bytes.data() + places[i], size_of(dtype), host_bytes(write) + places[i]);
    }
  }

  [[noreturn]] void report(const Record& record, const Region& write, std::int64_t element,
                           double actual, double expected) const {
    Shape position = write.shape;
    for (auto size = position.rbegin(); size != position.rend(); ++size)
      element /= std::exchange(*size, element % *size);
    fail<NumericalError>(
        "{}: element {} of its result (shape {}, dtype {}) is {} on {}, in a kernel of {} "
        "operators, but {} when it runs alone on cpu",
        record.name, to_string(position), to_string(write.shape), write.dtype(), actual,
        stream_.device().name(), whole_.records.size(), expected);
  }

  // A GPU may flush what is below it.
  static constexpr double kSmallestNormal = 0x1p-126;

  const Stream& stream_;
  Group whole_;
  Queue& host_;
  const Stream side_{host_.device()};
  std::map<const Storage*, std::shared_ptr<Storage>> copies_;
};

/// False for the records that only move bytes to or from the host or another device.
bool computes(const Record& record) {
  return record.is_pointwise() || (!record.reads.empty() && !record.writes.empty());
}

bool overwrites_a_result(const Record& record, std::span<const Record> earlier) {
  return std::ranges::any_of(
      earlier, [&](const Record& other) { return other.writes[0].may_overlap(record.writes[0]); });
}

/// A record that overwrites a result is a part by itself, so that every value can be looked at.
std::vector<Group> parts_of(const Group& group) {
  const std::span records(group.records);
  std::vector<Group> parts;
  bool is_closed = true;
  for (std::size_t i = 0; i < records.size(); ++i) {
    const bool is_alone = overwrites_a_result(records[i], records.first(i));
    if (std::exchange(is_closed, is_alone) || is_alone) parts.emplace_back().space = group.space;
    parts.back().records.push_back(records[i]);
  }
  return parts;
}

}  // namespace

void launch_and_check(const Stream& stream, const Group& group) {
  if (!numerical_checks().against_cpu || runtime::is_capturing_any() || !computes(group.records[0]))
    return launch(stream, group);
  for (Group& part : parts_of(group)) CrossCheck(stream, std::move(part)).run();
}

}  // namespace heddle::tensors
