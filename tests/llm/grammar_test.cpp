#include <heddle/llm/grammar.h>

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <random>

#include "llm/grammar/matcher.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::llm {
namespace {

using Ids = std::vector<std::int32_t>;

constexpr std::int32_t kCallToken = 256;
constexpr std::int32_t kEndToken = 257;

/// Each byte is the token with its number. Two special tokens and some longer ones follow.
const Tokenizer& byte_tokenizer() {
  static const Tokenizer kTokenizer = [] {
    nlohmann::json file = nlohmann::json::parse(R"({
      "added_tokens": [{"content": "<call>", "special": true}, {"content": "<end>", "special": true}],
      "decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "merges": []}})");
    nlohmann::json& vocabulary = file["model"]["vocab"];
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      const auto character = fmt::format(R"("\u{:04x}")", visible ? byte : spare++);
      vocabulary[nlohmann::json::parse(character).get<std::string>()] = byte;
    }
    for (const char* token :
         {"<call>", "<end>", "{\"", "\":", "\",\"", "\"}", "ab", "abc", "abcde", "ab\"", "Ã©",
          "Ã©Ã", "\\n", "12", "-0.", "true", "null", "]}", "ĊĠĠ"}) {
      const std::size_t id = vocabulary.size();
      vocabulary[token] = id;
    }
    const test::TemporaryFolder folder;
    return Tokenizer::from_file(folder.write("tokenizer.json", file.dump()));
  }();
  return kTokenizer;
}

GrammarMatcher matcher_for(const Grammar& grammar) {
  static const auto kTable = make_token_table(byte_tokenizer());
  return {grammar, kTable};
}

Ids allowed_ids(GrammarMatcher& matcher) {
  std::vector<std::uint32_t> mask(12, ~0U);
  matcher.fill_mask(mask);
  Ids ids;
  for (std::int32_t id = 0; id < 12 * 32; ++id) {
    if ((mask[id / 32] >> (id % 32) & 1) != 0) ids.push_back(id);
  }
  return ids;
}

bool takes(GrammarMatcher& matcher, std::string_view bytes) {
  return std::ranges::all_of(bytes, [&](unsigned char byte) {
    const bool is_allowed = std::ranges::binary_search(allowed_ids(matcher), byte);
    if (is_allowed) matcher.accept(byte);
    return is_allowed;
  });
}

bool fits(const Grammar& grammar, std::string_view text) {
  GrammarMatcher matcher = matcher_for(grammar);
  return takes(matcher, text) && matcher.can_end();
}

struct SchemaCase {
  const char* schema;
  std::vector<const char*> valid;
  std::vector<const char*> invalid;
};

const SchemaCase kSchemaCases[] = {
    {R"({"type": "object"})",
     {"{}", "{ }", R"({"a": [1, -2.5e-3, {"": null}], "é\u00e9\ud83d\ude00\n": true})",
      "{\n  \"a\": 1\n}"},
     {"[]", "{  }", "{\n\n}", R"({"a":01})", R"({"a":1,})", "{\"\xC3\":1}", "{\"\xED\xA0\x80\":1}",
      R"({"\ud83d":1})", "{\"\n\":1}", "{} "}},
    {R"({"properties": {"b": {"type": "null"}, "a": {"const": 1}, "c": false}, "required": ["a"],
         "type": "object", "additionalProperties": {"type": "boolean"}})",
     {R"({"a":1})", R"({"b":null,"a":1,"ab":true,"":false})"},
     {"{}", R"({"b":null})", R"({"a":1,"a":true})", R"({"a":1,"\u0061":true})", R"({"a":1,"x":1})",
      R"({"a":1,"c":true})"}},
    {R"({"type": "string", "minLength": 2, "maxLength": 3})",
     {R"("ab")", R"("é\n\ud83d\ude00")"},
     {R"("é")", R"("abcd")"}},
    {R"({"type": "array", "prefixItems": [{"type": "null"}, {"type": "boolean"}], "minItems": 1,
         "maxItems": 4, "items": {"enum": [1, 12, "x", 2.5], "type": "integer"}})",
     {"[null]", "[null, true, 12, 1]"},
     {"[]", "[true]", "[null,true,1,1,1]", "[null,true,2.5]", R"([null,true,"x"])"}},
    {R"({"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 1})",
     {"0", "-0.2499", "0.999", "0.50"},
     {"1", "1.0", "-0.25", "-0.3", "0.99999999999999999999", "1e3", "00", "0."}},
    {R"({"type": "string", "pattern": "^(a|\")+[^b-y]{2}\\.$|z"})",
     {R"("a\"é\n.")", R"("xzx")"},
     {R"("abb.")", R"("aaa")"}},
    {R"({"type": "string", "pattern": "a{2,3}b{1,2}c{2,3}|^x{1,2}y{1,2}$"})",
     {R"("aaaabbcccc")", R"("aabcc")", R"("xxyy")"},
     {R"("abcc")", R"("aabc")", R"("aabbbcc")", R"("xxxy")", R"("xyyy")"}},
    {R"({"type": "string", "format": "date"})",
     {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
     {R"("2023-02-29")", R"("1900-02-29")", R"("2023-04-31")"}},
    {R"({"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/a~1b%20c"}]},
         "$defs": {"a/b c": {"allOf": [{"type": ["integer", "null"]}, {"maximum": -3}]}}})",
     {"[[[], [-3]], null]"},
     {"[[-2]]", "[[]"}},
    {R"({"type": "object", "oneOf": [{"properties": {"k": {"const": "a"}}},
                                     {"properties": {"k": {"const": "b"}}}]})",
     {R"({"k":"a"})", R"({"k":"b"})"},
     {"{}"}},
};

TEST(Grammar, TakesValidDocumentsAndNoOthers) {
  for (const auto& [schema, valid, invalid] : kSchemaCases) {
    const Grammar grammar = Grammar::json_schema(schema);
    for (const char* text : valid) EXPECT_TRUE(fits(grammar, text)) << schema << "\n" << text;
    for (const char* text : invalid) EXPECT_FALSE(fits(grammar, text)) << schema << "\n" << text;
  }
}

TEST(Grammar, BoundsIntegersExactly) {
  for (const double low : {-120.5, -100.0, -9.0, -0.5, 0.0, 7.0, 99.0}) {
    for (const double span : {1.0, 9.5, 101.0}) {
      const Grammar grammar = Grammar::json_schema(fmt::format(
          R"({{"type": "integer", "exclusiveMinimum": {}, "maximum": {}}})", low, low + span));
      for (int value = -130; value < 210; ++value) {
        ASSERT_EQ(fits(grammar, std::to_string(value)), value > low && value <= low + span)
            << low << " " << span << " " << value;
      }
    }
  }
}

TEST(Grammar, WalksEndInJsonAndLongTokensAgreeWithTheirBytes) {
  std::mt19937 random(1);
  for (const SchemaCase& schema_case : kSchemaCases) {
    const Grammar grammar = Grammar::json_schema(schema_case.schema);
    for (int walk = 0; walk < 10; ++walk) {
      GrammarMatcher matcher = matcher_for(grammar);
      std::string text;
      while (!matcher.can_end() && text.size() < 5000) {
        const Ids ids = allowed_ids(matcher);
        ASSERT_FALSE(ids.empty()) << text;
        for (std::int32_t id = kEndToken + 1; id < byte_tokenizer().vocabulary_size(); ++id) {
          if (text.size() > 8) break;
          GrammarMatcher twin = matcher_for(grammar);
          ASSERT_EQ(takes(twin, text + byte_tokenizer().token_bytes(id)),
                    std::ranges::binary_search(ids, id));
        }
        const std::int32_t id = ids[random() % ids.size()];
        matcher.accept(id);
        text += byte_tokenizer().token_bytes(id);
      }
      if (matcher.can_end()) {
        EXPECT_TRUE(nlohmann::json::accept(text)) << text;
      }
    }
  }
}

TEST(Grammar, AllowsSpecialTokensOnlyWhereTheyAreSpelled) {
  GrammarMatcher matcher = matcher_for(
      Grammar::sequence({Grammar::until("<call>"), Grammar::json_object(),
                         Grammar::one_of({Grammar::literal("\n<end>"), Grammar::literal("")})}));
  using testing::Contains;
  using testing::Not;
  ASSERT_TRUE(takes(matcher, "é<ca<"));
  EXPECT_THAT(allowed_ids(matcher), testing::AllOf(Contains(kCallToken), Not(Contains(kEndToken))));
  matcher.accept(kCallToken);
  ASSERT_TRUE(takes(matcher, "{\""));
  EXPECT_THAT(allowed_ids(matcher),
              testing::AllOf(Not(Contains(kCallToken)), Not(Contains(kEndToken))));
  ASSERT_TRUE(takes(matcher, "\":1}"));
  EXPECT_TRUE(matcher.can_end());
  ASSERT_TRUE(takes(matcher, "\n"));
  EXPECT_EQ(allowed_ids(matcher), (Ids{'<', kEndToken}));
  matcher.accept(kEndToken);
  EXPECT_TRUE(matcher.can_end());
  EXPECT_EQ(allowed_ids(matcher), Ids{});
}

TEST(Grammar, EndsAtTheFirstMarker) {
  const Grammar grammar = Grammar::until("abaab");
  for (int bits = 0; bits < 1024; ++bits) {
    std::string text;
    for (int i = 0; i < 10; ++i) text += "ab"[bits >> i & 1];
    ASSERT_EQ(fits(grammar, text), text.find("abaab") == 5) << text;
    ASSERT_EQ(fits(Grammar::without("abaab"), text), text.find("abaab") == text.npos) << text;
  }
}

TEST(Grammar, RepeatsWithASeparator) {
  const Grammar grammar = Grammar::repeated(Grammar::json_object(), "; ");
  for (const char* text : {"{}", "{}; {}; {}"}) EXPECT_TRUE(fits(grammar, text)) << text;
  for (const char* text : {"", "{}{}", "{}; "}) EXPECT_FALSE(fits(grammar, text)) << text;
}

TEST(Grammar, StaysSmallOnLongAndAmbiguousTexts) {
  const Grammar bounded = Grammar::json_schema(R"({"type": "string", "maxLength": 3000})");
  EXPECT_TRUE(fits(bounded, '"' + std::string(3000, 'a') + '"'));
  EXPECT_FALSE(fits(bounded, '"' + std::string(3001, 'a') + '"'));
  // Each bracket doubles the readings.
  const Grammar doubling = Grammar::json_schema(R"({"type": "array", "anyOf": [
    {"items": {"$ref": "#"}, "maxItems": 2}, {"items": {"$ref": "#"}, "maxItems": 3}]})");
  EXPECT_TRUE(fits(doubling, std::string(13, '[') + std::string(13, ']')));
  EXPECT_THAT([&] { fits(doubling, std::string(100, '[')); },
              test::fails_with<ValueError>("too ambiguous"));
}

TEST(Grammar, OrdinarySchemasOutlastTheBudget) {
  const std::string letters = '"' + std::string(20'000, 'a') + '"';
  EXPECT_TRUE(fits(Grammar::json_schema(R"({"pattern": "^.{9,20000}$"})"), letters));
  EXPECT_TRUE(fits(Grammar::json_schema(R"({"pattern": ".{8,2000}"})"), letters));
  EXPECT_TRUE(fits(Grammar::json_schema("{}"), std::string(2000, '[') + std::string(2000, ']')));
}

}  // namespace
}  // namespace heddle::llm
