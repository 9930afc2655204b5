// Files of tensors: safetensors, NumPy's, GGUF and PyTorch's. docs/files.md has their limits.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <heddle/tensor/factories.h>

namespace heddle::io {

/// What a file's header says of a tensor.
struct TensorInfo {
  /// That of the elements once read, which is f32 for a quantized tensor.
  DType dtype = DType::f32;
  Shape shape;
  /// As safetensors or GGUF spell it: "BF16", "I64", "Q4_K".
  std::string stored_type;
  /// False where Heddle cannot decode the stored type. `dtype` then means nothing.
  bool readable = true;
};

/// A tensor's elements on the host: row-major, little-endian and without gaps.
struct StoredTensor {
  DType dtype = DType::f32;
  Shape shape;
  /// Need not be aligned to the element size.
  std::span<const std::byte> bytes;
  /// Keeps `bytes` valid, even after the `Checkpoint` is gone. Nothing else does.
  std::shared_ptr<const void> owner;
};

/// The named tensors of one or more memory-mapped files. The keys of nested containers are joined
/// by ".", and a lone array or tensor has the name "".
///
/// Copies share the files, and any thread may use them. Errors name the file. A call with a name
/// throws `ValueError` where there is no such tensor.
class Checkpoint {
 public:
  /// Opens a file, whose content tells its format; a shard index; or a model folder. Every header
  /// is checked here, and no tensor is read. Throws `IoError`, `ValueError` or `UnsupportedError`.
  static Checkpoint open(const std::string& path);

  /// In sorted order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  const TensorInfo& info(const std::string& name) const;
  /// That of safetensors, or of GGUF with numbers in decimal and arrays as JSON.
  const std::map<std::string, std::string>& metadata() const;

  /// Points into the file where that holds the elements in this form, and else decodes them anew
  /// at each call. Throws `UnsupportedError` unless the tensor is `readable`, and `ValueError` for
  /// damage that only reading shows, such as a wrong checksum.
  StoredTensor at(const std::string& name) const;
  /// `at`, copied into a new tensor.
  Tensor load(const std::string& name, const TensorOptions& options = {}) const;
  /// A quantized tensor's blocks as the file holds them, `readable` or not. They are u8, with the
  /// bytes of a row as the last size. Throws `ValueError` for any other tensor.
  StoredTensor blocks(const std::string& name) const;

 private:
  struct State;
  explicit Checkpoint(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// `Checkpoint::load` of every tensor, in the order of their names. None share storage. The
/// options' dtype and `requires_grad` apply only to the floating ones.
NamedTensors load(const std::string& path, const TensorOptions& options = {});

/// Writes the format that the path ends in: ".safetensors", which alone takes metadata; ".npz"; or
/// ".npy", which takes one tensor and drops its name. The tensors may have any device and strides,
/// and the host holds one at a time. Equal arguments give equal bytes.
///
/// The file gets its name only once it is whole and on the disk, so a failure or a crash leaves an
/// earlier one as it was. Throws `IoError`, or `ValueError` for what the format cannot hold.
void save(const std::string& path, const NamedTensors& tensors,
          const std::map<std::string, std::string>& metadata = {});

}  // namespace heddle::io
