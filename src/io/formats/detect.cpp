#include "io/formats/detect.h"

#include <filesystem>

#include "base/files.h"
#include "io/formats/gguf.h"
#include "io/formats/npy_header.h"
#include "io/formats/numpy.h"
#include "io/formats/pytorch.h"
#include "io/formats/safetensors.h"
#include "io/formats/zip_reader.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

/// Safetensors has no signature, only its header's length, whose low bytes can spell any other
/// format's. Text never passes, as the high bytes are zero.
bool starts_with_header_length(std::string_view content) {
  return content.size() >= 8 && number_at<std::uint64_t>(content.data()) <= kMaxHeaderBytes;
}

Contents read_any_format(const Bytes& file) {
  const std::string_view content = file.view;
  const bool has_length = starts_with_header_length(content);
  if (has_length && content.substr(8).starts_with('{')) return read_safetensors(file);
  if (content.starts_with(kGgufSignature)) return read_gguf(file);
  if (content.starts_with(kNpySignature)) return read_npy(file);
  if (content.starts_with("PK\3\4") || content.starts_with("PK\5\6")) {
    const auto members = read_zip(file);
    return is_torch_archive(members) ? read_torch_archive(members, file.size()) : read_npz(members);
  }
  if (has_length || content.size() < 8) return read_safetensors(file);
  // A pickle opens with its protocol's number.
  if (content[0] == '\x80' && content[1] >= 2 && content[1] <= 5) return read_torch_legacy(file);
  HEDDLE_REQUIRE(!content.starts_with("version https://git-lfs"),
                 "this is a Git LFS pointer, not the weights; run `git lfs pull`");
  HEDDLE_REQUIRE(!content.substr(8).starts_with("{\""),
                 "a safetensors header may have {} bytes, and this one claims {}", kMaxHeaderBytes,
                 number_at<std::uint64_t>(content.data()));
  fail("not a safetensors, NumPy, GGUF or PyTorch file: it starts with {}",
       quote(content.substr(0, 16)));
}

}  // namespace

Bytes map_file(const std::string& path) {
  // Opening a pipe would wait for a writer.
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored))
    fail<IoError>("cannot read {}: it is a pipe or a device; name a file", path);
  const auto file = std::make_shared<const MappedFile>(path);
  return {{reinterpret_cast<const char*>(file->data()), file->size()}, file};
}

bool is_json(std::string_view content) {
  if (content.size() < 8 || starts_with_header_length(content)) return false;
  // The parser has a message for UTF-16.
  if (content.starts_with("\xFF\xFE{") || content.starts_with("\xFE\xFF")) return true;
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);
  const std::size_t first = content.find_first_not_of(" \t\r\n");
  return first != content.npos && content[first] == '{';
}

Contents read_contents(const Bytes& file, const std::string& path) {
  Contents contents = reading(path, [&] { return read_any_format(file); });
  for (auto& [name, entry] : contents.tensors) entry.path = path;
  return contents;
}

}  // namespace heddle::io
