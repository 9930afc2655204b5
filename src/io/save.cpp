#include "io/save.h"

#include <set>

#include "io/atomic_file.h"
#include "io/formats/numpy.h"
#include "io/formats/safetensors.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

void check_names_and_ranks(const std::vector<LazyTensor>& tensors) {
  std::set<std::string_view> names;
  for (const LazyTensor& tensor : tensors) {
    require_utf8(tensor.name);
    HEDDLE_REQUIRE(names.insert(tensor.name).second, "two tensors have the name {}",
                   quote(tensor.name));
    HEDDLE_REQUIRE(std::ssize(tensor.shape) <= kMaxStoredRank, "tensor {} has more than {} axes",
                   quote(tensor.name), kMaxStoredRank);
  }
}

}  // namespace

bool takes_metadata(const std::string& path) { return path.ends_with(".safetensors"); }

void save_lazily(const std::string& path, const std::vector<LazyTensor>& tensors,
                 const Metadata& metadata) {
  reading("cannot write " + path, [&] {
    HEDDLE_REQUIRE(takes_metadata(path) || path.ends_with(".npz") || path.ends_with(".npy"),
                   "the name must end in .safetensors, .npz or .npy");
    HEDDLE_REQUIRE(takes_metadata(path) || metadata.empty(), "only .safetensors holds metadata");
    check_names_and_ranks(tensors);
    AtomicFile file(path);
    if (path.ends_with(".npz")) {
      write_npz(file, tensors);
    } else if (path.ends_with(".npy")) {
      write_npy(file, tensors);
    } else {
      write_safetensors(file, tensors, metadata);
    }
    file.commit();
  });
}

Bytes host_bytes(const Tensor& tensor) {
  return Bytes::make(byte_count(tensor.dtype(), tensor.shape()),
                     [&](char* out) { tensor.copy_to_host(out); });
}

void save(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  std::vector<LazyTensor> lazy;
  for (const auto& [name, tensor] : tensors) {
    HEDDLE_REQUIRE(tensor.defined(), "cannot write {}: tensor {} is undefined", path, quote(name));
    lazy.push_back(
        {name, tensor.dtype(), tensor.shape(), [held = tensor] { return host_bytes(held); }});
  }
  save_lazily(path, lazy, metadata);
}

}  // namespace heddle::io
