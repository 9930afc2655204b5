#include "llm/finetune/fingerprint.h"

#include <heddle/io/checkpoint.h>

#include <filesystem>

#include "base/hash.h"
#include "data/interruptions.h"
#include "io/shards.h"

namespace heddle::llm::tuning {
namespace {

// 4 MiB of each tensor is under 1 GiB of an 8B model, and any training changes all of a tensor.
constexpr std::size_t kWindows = 64;
constexpr std::size_t kWindowBytes = 64 << 10;

std::string sampled_hash(std::span<const std::byte> bytes) {
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (all.size() <= kWindows * kWindowBytes) return content_hash(all);
  std::string hashes;
  for (std::size_t i = 0; i < kWindows; ++i)
    hashes +=
        content_hash(all.substr((all.size() - kWindowBytes) * i / (kWindows - 1), kWindowBytes));
  return content_hash(hashes);
}

std::string hash_weights(const io::Checkpoint& checkpoint) {
  std::string listing;
  data::Interruptions interruptions;
  for (const std::string& name : checkpoint.names()) {
    interruptions.poll();
    const io::TensorInfo& info = checkpoint.info(name);
    // Of the types that Heddle reads, GGUF's quantised ones are those with a Q.
    const bool has_blocks = info.stored_type.find('Q') != std::string::npos;
    const io::StoredTensor stored = has_blocks      ? checkpoint.blocks(name)
                                    : info.readable ? checkpoint.at(name)
                                                    : io::StoredTensor();
    listing += fmt::format("{} {} {} {}\n", name, info.stored_type, to_string(info.shape),
                           sampled_hash(stored.bytes));
  }
  return content_hash(listing);
}

}  // namespace

Json fingerprint_model(const std::string& path) {
  const auto checkpoint = io::Checkpoint::open(path);
  Json hashes{{"weights", hash_weights(checkpoint)}};
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    std::string listing;
    for (const auto& [key, value] : checkpoint.metadata()) listing += key + content_hash(value);
    hashes["metadata"] = content_hash(listing);
    return hashes;
  }
  for (const char* name : {"config.json", "generation_config.json", "tokenizer.json",
                           "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja", "chat_template.json", io::kToolTemplateFile}) {
    const std::string file = path + "/" + name;
    if (std::filesystem::exists(file, ignored)) hashes[name] = content_hash(read_file(file));
  }
  return hashes;
}

}  // namespace heddle::llm::tuning
