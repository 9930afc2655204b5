// Results recorded from the tokenizers and transformers packages.
#include <heddle/llm/chat_template.h>
#include <heddle/llm/tokenizer.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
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

TEST(Conformance, ByteLevelTokenizers) {
  const auto root = test::conformance_path("tokenizers");
  if (!root) GTEST_SKIP() << "no conformance data";
  for (const char* name :
       {"added-tokens", "falcon", "llama3-style", "phi-2", "qwen2-style", "roberta-base"}) {
    const std::string folder = *root + "/" + name;
    const Tokenizer tokenizer = Tokenizer::from_file(folder + "/tokenizer.json");
    for (const Json& expected : read_cases(folder)) {
      const auto text = expected["text"].get<std::string>();
      const auto ids = expected["ids"].get<std::vector<std::int32_t>>();
      EXPECT_EQ(tokenizer.encode(text, false), ids) << name << ": " << text;
      EXPECT_EQ(tokenizer.decode(ids, false), expected["decoded"].get<std::string>()) << name;
    }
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
