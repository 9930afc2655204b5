#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <heddle/base.h>

namespace heddle::io {

/// A tensor as a file holds it: row-major, little-endian and without gaps.
struct StoredTensor {
  DType dtype = DType::f32;
  Shape shape;
  /// Need not be aligned to the element size.
  std::span<const std::byte> bytes;
  /// Keeps `bytes` valid, even after the `Checkpoint` is gone.
  std::shared_ptr<const void> owner;
};

/// The named tensors of one or more memory-mapped files.
class Checkpoint {
 public:
  /// Opens a safetensors file, a shard index (`*.json`), or a model folder that holds
  /// `model.safetensors` or `model.safetensors.index.json`. Every header is checked here, and no
  /// tensor is read. Throws `IoError`, `ValueError` or `UnsupportedError`, naming the file.
  static Checkpoint open(const std::string& path);

  /// In sorted order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return tensors_.contains(name); }
  /// Throws `ValueError` where there is no such tensor.
  const StoredTensor& at(const std::string& name) const;

 private:
  Checkpoint() = default;

  std::string path_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace heddle::io
