#include "llm/weights/gguf_model.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "io/json.h"
#include "io/quote.h"
#include "llm/weights/gguf_pieces.h"

namespace heddle::llm {
namespace {

StoredWeight gguf_weight(const io::Checkpoint& file, const std::string& name,
                         const GgufPiece& piece) {
  const Shape& shape = piece.shape;
  const io::TensorInfo& info = file.info(name);
  StoredWeight weight{name, info.dtype, shape, [=] { return piece.make(file.at(name)); }};
  if (!info.stored_type.starts_with('Q') || shape.size() != 2) return weight;
  std::string type = info.stored_type;
  std::ranges::transform(type, type.begin(), [](unsigned char c) { return std::tolower(c); });
  const blas::Format format = blas::parse_format(type);
  weight.quantized = {
      format, 2 * shape[0] * blas::packed_row_size(format, shape[1]), [=](const Device& device) {
        const io::StoredTensor blocks = piece.make(file.blocks(name));
        return QuantizedWeight::from_blocks(
            format, from_host(blocks.bytes.data(), DType::u8, blocks.shape, {.device = device}));
      }};
  return weight;
}

}  // namespace

GgufModel::GgufModel(std::string path)
    : path_(std::move(path)), first_(io::Checkpoint::open(path_)), keys_(gguf_keys(path_, first_)) {
  HEDDLE_REQUIRE(keys_.count("split.no", 0) == 0, "{}: it is part {} of a model; give the first",
                 path_, keys_.count("split.no", 0) + 1);
  for (const std::string& name : first_.names()) file_of_.emplace(name, first_);
  if (keys_.count("split.count", 1) > 1) open_other_parts();
}

void GgufModel::open_other_parts() {
  const std::int64_t count = keys_.count("split.count", 1);
  const auto ending = [&](std::int64_t part) {
    return fmt::format("-{:05}-of-{:05}.gguf", part, count);
  };
  HEDDLE_REQUIRE(path_.ends_with(ending(1)),
                 "{}: it is the first of {} files, so its name must end in {}", path_, count,
                 ending(1));
  for (std::int64_t part = 2; part <= count; ++part) {
    const std::string path = path_.substr(0, path_.size() - ending(1).size()) + ending(part);
    const auto file = io::Checkpoint::open(path);
    HEDDLE_REQUIRE(gguf_keys(path, file).count("split.no", 0) == part - 1,
                   "{}: its split.no is not that of part {}", path, part);
    for (const std::string& name : file.names()) {
      HEDDLE_REQUIRE(file_of_.emplace(name, file).second,
                     "{}: an earlier part has the tensor {} too", path, io::quote(name));
    }
  }
  const std::int64_t stated = keys_.count("split.tensors.count", std::ssize(file_of_));
  HEDDLE_REQUIRE(stated == std::ssize(file_of_),
                 "{}: the parts have {} tensors, and should have {}", path_, file_of_.size(),
                 stated);
}

StoredWeights GgufModel::weights(const Config& config) const {
  StoredWeights weights;
  const GgufArchitecture& architecture = gguf_architecture(keys_);
  std::vector<std::string> unused;
  for (std::int64_t i = config.size("num_hidden_layers");
       architecture.is_hybrid && i < keys_.size("qwen35.block_count"); ++i)
    unused.push_back(fmt::format("blk.{}.", i));
  for (const auto& [stored, file] : file_of_) {
    if (std::ranges::any_of(
            unused, [&, &own = stored](const auto& start) { return own.starts_with(start); }))
      continue;
    const io::TensorInfo& info = file.info(stored);
    const Shape& shape = info.shape;
    if (!info.readable) {
      fail<UnsupportedError>(
          "{}: the tensor {} has the type {}, which is not supported; Heddle has F32, F16, BF16, "
          "Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K and Q6_K",
          path_, io::quote(stored), info.stored_type);
    }
    if (stored == kGgufRopeDivisors) continue;
    const std::optional<std::string> name = name_from_gguf(stored);
    if (!name || *name == "lm_head.bias")
      fail<UnsupportedError>("{}: the tensor {} is not supported", path_, io::quote(stored));
    HEDDLE_REQUIRE(!shape.empty() && element_count(shape) > 0, "{}: the tensor {} has the shape {}",
                   path_, io::quote(stored), to_string(shape));
    const auto pieces = io::reading(fmt::format("{}: tensor {}", path_, io::quote(stored)), [&] {
      return gguf_pieces(*name, shape, architecture, config);
    });
    for (const GgufPiece& piece : pieces) {
      HEDDLE_REQUIRE(weights.emplace(piece.name, gguf_weight(file, stored, piece)).second,
                     "{}: another tensor has the weights of {} too", path_, io::quote(stored));
    }
  }
  return weights;
}

std::optional<io::StoredTensor> GgufModel::rope_divisors() const {
  if (!file_of_.contains(kGgufRopeDivisors)) return std::nullopt;
  return file_of_.at(kGgufRopeDivisors).at(kGgufRopeDivisors);
}

}  // namespace heddle::llm
