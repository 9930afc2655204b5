#include <heddle/data/dataset.h>
#include <heddle/tensor/factories.h>
#include <heddle/tensor/indexing.h>

#include <algorithm>

#include "base/fail.h"
#include "data/access.h"
#include "data/host_tensor.h"
#include "data/source.h"
#include "data/values.h"
#include "io/quote.h"

namespace heddle::data {
namespace {

Tensor gather_rows(const Tensor& all, Indices indices) {
  if (!is_plain_memory(all) || !all[0].is_contiguous()) {
    const Shape count{std::ssize(indices)};
    return index_select(all, 0,
                        from_host(indices.data(), DType::i64, count, {.device = all.device()}));
  }
  Shape shape = all.shape();
  shape[0] = std::ssize(indices);
  const HostTensor rows(all.dtype(), shape);
  const std::int64_t row_bytes = all.numel() / all.size(0) * size_of(all.dtype());
  if (row_bytes == 0) return rows.tensor;
  const std::int64_t step = all.stride(0) * size_of(all.dtype());
  const std::byte* first = host_bytes(all);
  std::byte* next = rows.bytes;
  for (const std::int64_t index : indices)
    next = std::copy_n(first + index * step, row_bytes, next);
  return rows.tensor;
}

class TensorSource : public Source {
 public:
  explicit TensorSource(Value tensors) : tensors_(std::move(tensors)) {
    const Value::Fields& fields = tensors_.fields();
    HEDDLE_REQUIRE(!fields.empty(), "TensorDataset: give at least one tensor");
    const auto repeated = repeated_name(names_of(fields));
    HEDDLE_REQUIRE(!repeated, "TensorDataset: two tensors are named {}", io::quote(*repeated));
    for (const auto& [name, value] : fields) {
      HEDDLE_REQUIRE(value.tensor().dim() > 0, "TensorDataset: tensor {} has no axis to slice",
                     io::quote(name));
    }
    size_ = fields[0].second.tensor().size(0);
    for (const auto& [name, value] : fields) require_size(name, value.tensor());
  }

  std::int64_t size() const override { return size_; }

  Sample read(std::int64_t index, std::uint64_t /*key*/) const override {
    return each([&](const Tensor& all) { return gather_rows(all, {&index, 1})[0]; });
  }

  std::optional<Batch> gather(Indices indices) const override {
    return each([&](const Tensor& all) { return gather_rows(all, indices); });
  }

 private:
  void require_size(const std::string& name, const Tensor& tensor) const {
    HEDDLE_REQUIRE(tensor.size(0) == size_,
                   "TensorDataset: tensor {} has {} samples along axis 0, where {} are expected",
                   io::quote(name), tensor.size(0), size_);
  }

  template <class Take>
  Value each(const Take& take) const {
    Value::Fields fields;
    for (const auto& [name, value] : tensors_.fields()) {
      require_size(name, value.tensor());  // `set_data` may have changed it.
      fields.emplace_back(name, take(value.tensor()));
    }
    return Access::bound(std::move(fields), Access::binding(tensors_));
  }

  Value tensors_;
  std::int64_t size_ = 0;
};

}  // namespace

std::shared_ptr<const Source> tensor_source(Value tensors) {
  return std::make_shared<TensorSource>(std::move(tensors));
}

TensorDataset::TensorDataset(const NamedTensors& tensors)
    : Dataset(tensor_source(Value::Fields(tensors.begin(), tensors.end()))) {}

}  // namespace heddle::data
