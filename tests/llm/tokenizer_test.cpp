#include <heddle/llm/tokenizer.h>

#include "support/errors.h"
#include "support/files.h"

namespace heddle::llm {
namespace {

using test::fails_with;
using testing::ElementsAre;

/// A tiny tokenizer, in which "Ã" and "©" spell the two bytes of "é". `members` replace its own.
Tokenizer tiny(const std::string& members = "") {
  const test::TemporaryFolder folder;
  return Tokenizer::from_file(
      folder.write("tokenizer.json", R"({
    "added_tokens": [{"id": 8, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": ["a a", ["a", "b"], "aa aa"],
              "vocab": {"a": 0, "b": 1, "aa": 2, "ab": 3, "aaaa": 4, "Ġ": 5, "Ã": 6, "©": 7}})" +
                                         (members.empty() ? "" : "," + members) + "}"));
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  EXPECT_THAT(tiny().encode("aab aaab"), ElementsAre(2, 1, 5, 2, 3));
  EXPECT_EQ(tiny().encode(std::string(50'000, 'a')), std::vector<std::int32_t>(12'500, 4));
  EXPECT_THAT(tiny().encode(""), ElementsAre());
}

TEST(Tokenizer, KnowsItsVocabulary) {
  const Tokenizer tokenizer = tiny();
  EXPECT_EQ(tokenizer.vocabulary_size(), 9);
  EXPECT_EQ(tokenizer.token_to_id("<s>"), 8);
  EXPECT_EQ(tokenizer.token_to_id("ba"), std::nullopt);
  EXPECT_EQ(tokenizer.id_to_token(3), "ab");
  EXPECT_EQ(tokenizer.id_to_token(-1), std::nullopt);
  EXPECT_EQ(tokenizer.decode({8, 3, 99}), "ab");
  EXPECT_EQ(tokenizer.decode({8, 3}, false), "<s>ab");
}

TEST(Tokenizer, AddsSpecialTokensOnlyWhenAsked) {
  const Tokenizer llama = tiny(R"("post_processor": {"type": "Sequence", "processors": [
    {"type": "ByteLevel"},
    {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [8]}},
     "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}]})");
  EXPECT_THAT(llama.encode("b"), ElementsAre(8, 1));
  EXPECT_THAT(llama.encode("<s>b", false), ElementsAre(8, 1));
  const Tokenizer roberta = tiny(
      R"("post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 8], "sep": ["a", 0]})");
  EXPECT_THAT(roberta.encode("b"), ElementsAre(8, 1, 0));
}

TEST(Tokenizer, NormalizesAddedTokensToo) {
  const Tokenizer tokenizer = tiny(R"("normalizer": {"type": "Lowercase"},
    "added_tokens": [{"id": 8, "content": "<X>", "normalized": true}])");
  EXPECT_THAT(tokenizer.encode("A<x><X>"), ElementsAre(0, 8, 8));
  EXPECT_EQ(tokenizer.decode({8}), "<x>");
}

TEST(Tokenizer, StreamsWholeCharacters) {
  StreamDecoder stream(tiny());
  EXPECT_EQ(stream.push(6), "");
  EXPECT_EQ(stream.push(7), "é");
  EXPECT_EQ(stream.push(6), "");
  EXPECT_EQ(stream.push(0), "\uFFFDa");
  EXPECT_EQ(stream.push(6), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(Tokenizer, RefusesByName) {
  EXPECT_THAT([] { tiny().encode("a\xC3"); }, fails_with<ValueError>("not UTF-8 at byte 1"));
  const std::pair<std::string, std::string> cases[] = {
      {R"("normalizer": {"type": "Stemmer"})", "normalizer 'Stemmer'"},
      {R"("pre_tokenizer": {"type": "UnicodeScripts"})", "pre-tokenizer 'UnicodeScripts'"},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a&&b]"}})", "&&b"},
      {R"("decoder": {"type": "Morse"})", "decoder 'Morse'"},
      {R"("model": {"type": "Bigram"})", "model 'Bigram'"},
      {R"("model": {"type": "BPE", "vocab": {}, "dropout": 0.1})", "'dropout'"}};
  for (const auto& [members, message] : cases) {
    EXPECT_THAT([&] { tiny(members); }, fails_with<UnsupportedError>(message));
  }
  EXPECT_THAT([] { tiny(R"("model": {"vocab": {"a": 0}, "merges": ["a b"]})"); },
              fails_with("token 'b'"));
  EXPECT_THAT([] { tiny(R"("model": {"vocab": [], "merges": []})"); },
              fails_with<ValueError>("tokenizer.json"));
}

}  // namespace
}  // namespace heddle::llm
