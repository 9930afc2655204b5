#include "io/formats/pytorch.h"

#include <algorithm>

#include "io/formats/torch_tree.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

constexpr std::string_view kPickleName = "data.pkl";
// The integer 0x1950a86a20f9469cfc6c.
constexpr std::string_view kLegacySignature = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr int kLegacyVersion = 1001;

using Storages = std::map<std::string_view, SharedSource>;

/// The folders that hold a pickle, each with its closing "/".
std::vector<std::string> torch_folders(const ZipMembers& members) {
  std::vector<std::string> folders;
  for (const auto& [name, member] : members) {
    const std::size_t start = name.find('/') + 1;
    if (name.substr(start) == kPickleName) folders.push_back(name.substr(0, start));
  }
  return folders;
}

bool is_big_endian(const ZipMembers& members, const std::string& folder) {
  const auto found = members.find(folder + "byteorder");
  if (found == members.end()) return false;
  const Bytes order = found->second->read(0, std::min<std::int64_t>(found->second->size(), 16));
  HEDDLE_REQUIRE(order.view == "little" || order.view == "big", "the byte order {} is unknown",
                 quote(order.view));
  return order.view == "big";
}

template <class Sources>
SharedSource find_torch_storage(const Sources& sources, const std::string& name,
                                const TorchStorage& storage) {
  const auto found = sources.find(name);
  HEDDLE_REQUIRE(found != sources.end(), "the storage {} is missing", quote(name));
  HEDDLE_REQUIRE(found->second->size() == storage.bytes,
                 "the storage {} has {} bytes, and should have {}", quote(name),
                 found->second->size(), storage.bytes);
  return found->second;
}

/// They follow in the order of `keys`, each after its count of elements. Only the references in the
/// pickle say how wide those are.
Storages read_legacy_storages(const Bytes& file, Cursor& cursor, const Pickle& pickle,
                              const Pickled& keys) {
  std::map<std::string_view, DType> dtypes;
  for (const Pickled& object : pickle.objects()) {
    if (object.kind != Pickled::Kind::persistent) continue;
    const TorchStorage storage = torch_storage(object);
    dtypes.emplace(storage.key, storage.dtype);
  }
  Storages storages;
  for (const Pickled* key : keys.items) {
    const auto dtype = dtypes.extract(key->text);
    HEDDLE_REQUIRE(dtype, "the storage {} is unknown or repeated", quote(key->text));
    const std::int64_t bytes = byte_count(dtype.mapped(), {cursor.read<std::int64_t>()});
    storages[key->text] = std::make_shared<MappedSource>(Bytes{cursor.take(bytes), file.owner});
  }
  return storages;
}

}  // namespace

bool is_torch_archive(const ZipMembers& members) { return !torch_folders(members).empty(); }

Contents read_torch_archive(const ZipMembers& members, std::int64_t file_bytes) {
  const std::vector<std::string> folders = torch_folders(members);
  HEDDLE_REQUIRE(folders.size() == 1, "the archive holds {} checkpoints", folders.size());
  const std::string& folder = folders[0];
  if (members.contains(folder + "constants.pkl"))
    fail<UnsupportedError>("this is a TorchScript program; save its `state_dict()` instead");
  const Source& source = *members.at(folder + std::string(kPickleName));
  HEDDLE_REQUIRE(source.size() <= kMaxHeaderBytes, "the pickle has {} bytes, and the limit is {}",
                 source.size(), kMaxHeaderBytes);
  const Bytes bytes = source.read(0, source.size());
  Cursor cursor(bytes.view);
  const Pickle pickle(cursor, allow_torch_global);
  const auto find = [&](const TorchStorage& storage) {
    return find_torch_storage(members, fmt::format("{}data/{}", folder, storage.key), storage);
  };
  return name_torch_tensors(pickle.root(), {find, is_big_endian(members, folder), file_bytes});
}

Contents read_torch_legacy(const Bytes& file) {
  // The signature is the first pickle's only object, after an instruction or two.
  HEDDLE_REQUIRE(file.view.substr(0, 32).find(kLegacySignature) != file.view.npos,
                 "this is a pickle that torch.save did not write, or it is truncated");
  Cursor cursor(file.view);
  const auto next = [&] { return Pickle(cursor, allow_torch_global); };
  next();
  if (next().root().integer != kLegacyVersion)
    fail<UnsupportedError>("this version of PyTorch's legacy format is not supported");
  next();  // It describes the machine, but storages are little-endian on any.
  const Pickle pickle = next();
  const Storages storages = read_legacy_storages(file, cursor, pickle, next().root());
  HEDDLE_REQUIRE(cursor.rest().empty(),
                 "{} bytes follow the last storage: the file is damaged, or holds several saves",
                 cursor.rest().size());
  const auto find = [&](const TorchStorage& storage) {
    return find_torch_storage(storages, std::string(storage.key), storage);
  };
  return name_torch_tensors(pickle.root(), {find, false, file.size()});
}

}  // namespace heddle::io
