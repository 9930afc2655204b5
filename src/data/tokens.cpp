#include <heddle/data/tokens.h>
#include <heddle/io/checkpoint.h>

#include <array>
#include <limits>

#include "base/fail.h"
#include "base/files.h"
#include "data/host_tensor.h"
#include "data/source.h"
#include "tensor/host_values.h"

namespace heddle::data {
namespace {

constexpr std::array<std::pair<std::string_view, const char*>, 6> kOtherFiles{{
    {"PK\3\4", "a zip archive, as torch.save writes"},
    {"\x80\2\x8a\n", "a pickle, as torch.save writes"},
    {"\x1f\x8b\x08", "compressed by gzip"},
    {"\x28\xb5\x2f\xfd", "compressed by zstd"},
    {"\x88\xd8\x34\x01", "a file of llm.c, whose header has 1,024 bytes"},
    {"\xa1\xd9\x34\x01", "a file of llm.c, whose header has 1,024 bytes"},
}};

io::StoredTensor map_tokens(const std::string& path, std::optional<DType> dtype) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file->data()), file->size());
  if (bytes.starts_with("\x93NUMPY") || path.ends_with(".npy")) {
    io::StoredTensor array = io::Checkpoint::open(path).at("");
    HEDDLE_REQUIRE(array.shape.size() == 1, "{}: tokens have one axis, but the shape is {}", path,
                   to_string(array.shape));
    HEDDLE_REQUIRE(dtype.value_or(array.dtype) == array.dtype, "{}: the file holds {}, not {}",
                   path, array.dtype, *dtype);
    return array;
  }
  for (const char* ending : {".npz", ".pt", ".safetensors", ".gz", ".zst", ".txt"}) {
    HEDDLE_REQUIRE(!path.ends_with(ending),
                   "{}: a {} file holds no raw tokens; save them with numpy.save", path, ending);
  }
  for (const auto& [signature, kind] : kOtherFiles) {
    HEDDLE_REQUIRE(!bytes.starts_with(signature),
                   "{}: this is {}, and not raw tokens; save them with numpy.save", path, kind);
  }
  HEDDLE_REQUIRE(dtype, "{}: a raw file does not say how wide its tokens are; give the dtype",
                 path);
  HEDDLE_REQUIRE(
      bytes.size() % size_of(*dtype) == 0,
      "{}: {} bytes are no whole number of {}; the file is cut short, or of another dtype", path,
      bytes.size(), *dtype);
  return {*dtype, {std::ssize(bytes) / size_of(*dtype)}, {file->data(), file->size()}, file};
}

class TokenSource : public Source {
 public:
  TokenSource(const std::string& path, std::int64_t length, const TokenOptions& options)
      : path_(path),
        tokens_(map_tokens(path, options.dtype)),
        length_(length),
        stride_(options.stride.value_or(length)),
        vocab_size_(options.vocab_size.value_or(std::numeric_limits<std::int64_t>::max())) {
    HEDDLE_REQUIRE(is_integer(tokens_.dtype), "{}: tokens are integers, not {}", path,
                   tokens_.dtype);
    HEDDLE_REQUIRE(length_ >= 1 && stride_ >= 1 && vocab_size_ >= 1,
                   "{}: the length, the stride and the vocab_size must be at least 1", path);
    HEDDLE_REQUIRE(tokens_.shape[0] > length_,
                   "{}: {} tokens are too few for a window of {} and its last target", path,
                   tokens_.shape[0], length_);
  }

  std::int64_t size() const override { return (tokens_.shape[0] - length_ - 1) / stride_ + 1; }

  Sample read(std::int64_t index, std::uint64_t /*key*/) const override {
    return windows({&index, 1}, {length_});
  }

  std::optional<Batch> gather(Indices indices) const override {
    return windows(indices, {std::ssize(indices), length_});
  }

  std::string origin(std::int64_t index) const override {
    return fmt::format("from token {} of {}", index * stride_, path_);
  }

 private:
  std::int64_t token_at(std::int64_t place) const {
    const std::byte* address = tokens_.bytes.data() + place * width_;
    const auto token = tensors::scalar_at(address, tokens_.dtype).to<std::int64_t>();
    HEDDLE_REQUIRE(token >= 0 && token < vocab_size_,
                   "{}: token {} is {}, which is outside the vocabulary; is the dtype {}?", path_,
                   place, token, tokens_.dtype);
    return token;
  }

  Value windows(Indices indices, const Shape& shape) const {
    const HostTensor inputs(DType::i64, shape);
    const HostTensor targets(DType::i64, shape);
    auto* input = reinterpret_cast<std::int64_t*>(inputs.bytes);
    auto* target = reinterpret_cast<std::int64_t*>(targets.bytes);
    for (const std::int64_t index : indices) {
      std::int64_t token = token_at(index * stride_);
      for (std::int64_t i = 1; i <= length_; ++i) {
        *input++ = token;
        *target++ = token = token_at(index * stride_ + i);
      }
    }
    return {{"input", inputs.tensor}, {"target", targets.tensor}};
  }

  std::string path_;
  io::StoredTensor tokens_;
  std::int64_t width_ = size_of(tokens_.dtype);
  std::int64_t length_;
  std::int64_t stride_;
  std::int64_t vocab_size_;
};

}  // namespace

TokenDataset::TokenDataset(const std::string& path, std::int64_t length,
                           const TokenOptions& options)
    : Dataset(std::make_shared<TokenSource>(path, length, options)) {}

}  // namespace heddle::data
