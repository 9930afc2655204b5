// Bytes that are fetched only when they are wanted.
#pragma once

#include "io/formats/bytes.h"

namespace heddle::io {

/// Any thread may read. Every range must lie inside it.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::int64_t size() const = 0;
  /// Throws `ValueError` if any of the source is found to be damaged.
  virtual Bytes read(std::int64_t offset, std::int64_t count) const = 0;
  /// The first bytes, without the work of verifying the rest.
  virtual Bytes peek(std::int64_t count) const { return read(0, count); }
  /// The bytes that `read` has to copy or inflate.
  virtual std::int64_t cost(std::int64_t offset, std::int64_t count) const = 0;
};

using SharedSource = std::shared_ptr<const Source>;

class MappedSource final : public Source {
 public:
  explicit MappedSource(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::int64_t size() const override { return bytes_.size(); }
  Bytes read(std::int64_t offset, std::int64_t count) const override {
    return bytes_.part(offset, count);
  }
  std::int64_t cost(std::int64_t /*offset*/, std::int64_t /*count*/) const override { return 0; }

 private:
  Bytes bytes_;
};

}  // namespace heddle::io
