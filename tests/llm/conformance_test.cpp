// Results recorded from the tokenizers and transformers packages.
#include <heddle/llm/chat_template.h>
#include <heddle/llm/tokenizer.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "llm/tokenizer/gguf_export.h"
#include "llm/tokenizer/pipeline.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::llm {
namespace {

using Json = nlohmann::ordered_json;

std::vector<Json> read_cases(const std::string& folder) {
  std::ifstream file(folder + "/expected.jsonl");
  std::vector<Json> cases;
  for (std::string line; std::getline(file, line);) cases.push_back(Json::parse(line));
  EXPECT_FALSE(cases.empty());
  return cases;
}

TEST(Conformance, Tokenizers) {
  const auto root = test::conformance_path("tokenizers");
  if (!root) GTEST_SKIP() << "no conformance data";
  for (const auto& entry : std::filesystem::directory_iterator(*root)) {
    const std::string folder = entry.path().string();
    const std::string name = entry.path().filename().string();
    const Tokenizer tokenizer = Tokenizer::from_model(folder);
    for (const Json& expected : read_cases(folder)) {
      const auto text = expected["text"].get<std::string>();
      const auto ids = expected["ids"].get<std::vector<std::int32_t>>();
      EXPECT_EQ(tokenizer.encode(text, false), ids) << name << ": " << text;
      EXPECT_EQ(tokenizer.decode(ids, false), expected["decoded"].get<std::string>()) << name;
    }
  }
}

TEST(Conformance, TokenizersSurviveGguf) {
  const auto root = test::conformance_path("tokenizers");
  if (!root) GTEST_SKIP() << "no conformance data";
  const std::pair<const char*, const char*> kinds[] = {{"llama3-style", "llama-bpe"},
                                                       {"qwen2-style", "qwen2"},
                                                       {"phi-2", "gpt-2"},
                                                       {"phi-3", "default"}};
  for (const auto& [name, pre] : kinds) {
    // GGUF has no way to strip the spaces after a token, so that is taken out.
    io::Json file = io::read_json_object(*root + "/" + name + "/tokenizer.json");
    for (io::Json& token : file["added_tokens"]) token["rstrip"] = false;
    const test::TemporaryFolder folder;
    const Tokenizer original = Tokenizer::from_file(folder.write("tokenizer.json", file.dump()));
    std::map<std::string, std::string> metadata;
    const io::Json entries = gguf_tokenizer_entries(folder.path());
    for (const auto& [key, value] : entries.items()) {
      metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
    }
    EXPECT_EQ(metadata["tokenizer.ggml.pre"], pre);
    TokenizerStages stages;
    read_gguf_tokenizer(metadata, stages);
    for (const Json& expected : read_cases(*root + "/" + name)) {
      const auto text = expected["text"].get<std::string>();
      std::vector<TokenId> ids = stages.prefix;
      stages.encode(text, ids);
      EXPECT_EQ(ids, original.encode(text)) << name << ": " << text;
    }
  }
  for (const auto& [name, part] :
       {std::pair{"t5-small", "Unigram"}, {"added-tokens", "added tokens"}}) {
    const std::string folder = *root + "/" + name;
    EXPECT_THAT([&] { gguf_tokenizer_entries(folder); }, test::fails_with<UnsupportedError>(part));
  }
}

TEST(Conformance, ChatTemplates) {
  const auto folder = test::conformance_path("chat_templates");
  if (!folder) GTEST_SKIP() << "no conformance data";
  for (const Json& expected : read_cases(*folder)) {
    const auto name = expected["template"].get<std::string>();
    SCOPED_TRACE(name);
    const auto render = [&] {
      return render_chat_template(read_file(*folder + "/" + name), expected["context"].dump());
    };
    if (expected.contains("error")) {
      EXPECT_THROW(render(), Error);
    } else {
      EXPECT_NO_THROW(EXPECT_EQ(render(), expected["text"].get<std::string>()));
    }
  }
}

}  // namespace
}  // namespace heddle::llm
