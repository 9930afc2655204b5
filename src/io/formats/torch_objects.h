// What the objects in PyTorch's pickles mean.
#pragma once

#include <functional>

#include "io/formats/pickle.h"
#include "io/formats/strided.h"

namespace heddle::io {

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kNamespace = "argparse.Namespace";

/// A `Pickle::AllowGlobal` for tensors, containers and plain values. Throws `UnsupportedError`.
std::string_view allow_torch_global(const std::string& name);

/// The elements that tensors are views of, which the file holds outside the pickle.
struct TorchStorage {
  std::string_view key;
  DType dtype;
  std::int64_t bytes;
  std::int64_t offset = 0;  ///< In bytes. Before PyTorch 0.4, a storage could be a view too.
};

/// Throws `ValueError` unless `object` refers to a storage.
TorchStorage torch_storage(const Pickled& object);

using FindStorage = std::function<SharedSource(const TorchStorage&)>;

/// Parameters are tensors too.
bool is_torch_tensor(const Pickled& object);
/// For an object that `is_torch_tensor`. The array's bounds are not checked yet.
StridedArray torch_tensor(const Pickled& object, const FindStorage& find);

}  // namespace heddle::io
