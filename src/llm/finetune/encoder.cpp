#include "llm/finetune/encoder.h"

#include <algorithm>

#include "data/values.h"
#include "io/quote.h"
#include "llm/families/family.h"
#include "llm/finetune/conversation.h"
#include "llm/generation_settings.h"
#include "llm/reply/format.h"
#include "llm/unicode.h"

namespace heddle::llm::tuning {
namespace {

using Ids = Encoder::Ids;

bool begins_with(const Ids& ids, const Ids& start) {
  return std::ranges::mismatch(start, ids).in1 == start.end();
}

void append(Example& example, std::span<const std::int32_t> ids, bool is_supervised) {
  for (const std::int32_t id : ids) {
    example.ids.push_back(id);
    example.labels.push_back(is_supervised ? id : kUnsupervised);
  }
}

/// The row's list `key`, of `size` numbers if that is given. Each is below `end`, or is `spare`.
Ids read_numbers(const Json& row, const char* key, std::optional<std::size_t> size,
                 std::int64_t end, std::int32_t spare = 0) {
  const Json& list = row[key];
  HEDDLE_REQUIRE(list.is_array(), "'{}' must be a list, not {}", key, list.type_name());
  HEDDLE_REQUIRE(list.size() == size.value_or(list.size()), "there are {} '{}' for {} 'input_ids'",
                 list.size(), key, size.value_or(0));
  Ids numbers;
  for (const Json& item : list) {
    const bool is_below =
        item.is_number_unsigned() && item.get<std::uint64_t>() < std::uint64_t(end);
    HEDDLE_REQUIRE(is_below || (item.is_number_integer() && item.get<double>() == spare),
                   "{}[{}] is {}, and must be a whole number from 0 to {}{}", key, numbers.size(),
                   io::quote(item.dump()), end - 1,
                   spare == 0 ? "" : fmt::format(", or {}", spare));
    numbers.push_back(item.get<std::int32_t>());
  }
  return numbers;
}

}  // namespace

Encoder::Encoder(const ModelFiles& files, ExampleOptions options)
    : path_(files.path()), options_(std::move(options)), stop_ids_(read_stop_ids(files)) {
  const Geometry geometry = find_family(files.config()).describe(files);
  vocabulary_size_ = geometry.vocabulary_size;
  max_length_ = options_.max_length.value_or(geometry.context_length);
  HEDDLE_REQUIRE(max_length_ >= 2 && max_length_ <= geometry.context_length,
                 "max_length must be from 2 to the model's context length of {}, not {}",
                 geometry.context_length, max_length_);
  std::erase_if(stop_ids_, [&](std::int32_t id) { return id < 0 || id >= vocabulary_size_; });
  const Ids stated = files.config().ids("eos_token_id");
  if (!stop_ids_.empty()) end_id_ = !stated.empty() && stops(stated[0]) ? stated[0] : stop_ids_[0];
  if (!options_.raw) chat_ = ChatTemplate::from_model(path_);
  if (!options_.system) return;
  require_utf8(*options_.system, "system");
  HEDDLE_REQUIRE(chat_, "a system message needs a chat template, and {}",
                 options_.raw ? "raw leaves that out" : "this model has none");
}

const Tokenizer& Encoder::tokenizer() const {
  if (!tokenizer_) {
    try {
      tokenizer_ = Tokenizer::from_model(path_);
    } catch (const ValueError& error) {
      throw IoError(error.what());  // It is no row's fault.
    }
  }
  return *tokenizer_;
}

bool Encoder::stops(std::int32_t id) const { return std::ranges::count(stop_ids_, id) > 0; }

/// With what the tokenizer puts around a text, but for a BOS token that the text has already.
Ids Encoder::encode_opening(const std::string& text) const {
  Ids ids = tokenizer().encode(text);
  const bool is_doubled = ids.size() > 1 && ids[0] == ids[1] && tokenizer().is_special(ids[0]);
  if (is_doubled && ids != tokenizer().encode(text, false)) ids.erase(ids.begin());
  return ids;
}

/// The tokens with which a model goes on from `prompt_ids` to write `text`.
Ids Encoder::encode_after(const std::string& prompt, const Ids& prompt_ids,
                          const std::string& text) const {
  const Tokenizer& coder = tokenizer();
  const Ids whole = coder.encode(prompt + text, false);
  if (begins_with(whole, prompt_ids)) return {whole.begin() + std::ssize(prompt_ids), whole.end()};
  // A token spans the boundary, which it cannot in generation. Alone, the text may gain a space in
  // front, so it is also tried after characters that few tokens go on from.
  const std::string wanted = coder.decode(whole, false);
  for (const std::string anchor : {"", "\n", "0", "\x01"}) {
    const Ids start = coder.encode(anchor, false);
    Ids rest = coder.encode(anchor + text, false);
    if (!begins_with(rest, start)) continue;
    rest.erase(rest.begin(), rest.begin() + std::ssize(start));
    Ids joined = prompt_ids;
    joined.insert(joined.end(), rest.begin(), rest.end());
    if (coder.decode(joined, false) == wanted) return rest;
  }
  fail("the tokenizer cannot end the prompt where the answer {} starts; move that boundary",
       io::quote(text.substr(0, 40)));
}

void Encoder::require_no_stop(std::string_view answer) const {
  for (const std::int32_t id : stop_ids_) {
    const std::string token = tokenizer().token_bytes(id);
    HEDDLE_REQUIRE(
        !tokenizer().is_special(id) || token.empty() || answer.find(token) == answer.npos,
        "the answer holds {}, where generation would stop; remove it", io::quote(token));
  }
}

/// Drops what the template writes after the token that ends the turn.
void Encoder::end_turn(Ids& answer) const {
  const auto ends = [&](std::int32_t id) { return stops(id) && tokenizer().is_special(id); };
  const auto stop = std::ranges::find_if(answer, ends);
  if (stop != answer.end()) return answer.resize(stop - answer.begin() + 1);
  while (!answer.empty() && reply::trim(tokenizer().token_bytes(answer.back())).empty() &&
         !tokenizer().is_special(answer.back()))
    answer.pop_back();
  // As with a base model that carries its chat model's template: generation must stop all the same.
  if (end_id_ && (answer.empty() || !stops(answer.back()))) answer.push_back(*end_id_);
}

Example Encoder::from_ids(const Json& row) const {
  for (const char* key : {"seq_lengths", "position_ids"}) {
    HEDDLE_REQUIRE(!io::find_member(row, key),
                   "'{}' is not supported; give each sequence a row, and they will be packed", key);
  }
  const Ids ids = read_numbers(row, "input_ids", {}, vocabulary_size_);
  const auto mask = [&](const char* key) {
    return io::find_member(row, key) ? read_numbers(row, key, ids.size(), 2) : Ids(ids.size(), 1);
  };
  Ids labels = io::find_member(row, "labels")
                   ? read_numbers(row, "labels", ids.size(), vocabulary_size_, kUnsupervised)
                   : ids;
  const Ids is_real = mask("attention_mask");
  for (const char* key : {"completion_mask", "assistant_masks", "loss_mask"}) {
    const Ids counts = mask(key);
    for (std::size_t i = 0; i < ids.size(); ++i)
      labels[i] = counts[i] == 1 ? labels[i] : kUnsupervised;
  }
  Example example;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (is_real[i] == 0) continue;
    example.ids.push_back(ids[i]);
    example.labels.push_back(labels[i]);
  }
  return example;
}

Example Encoder::from_text(const std::string& prompt, const std::string& completion) const {
  Example example;
  if (prompt.empty()) {
    append(example, encode_opening(completion), true);
  } else {
    append(example, encode_opening(prompt), false);
    append(example, encode_after(prompt, tokenizer().encode(prompt, false), completion), true);
  }
  if (end_id_ && !example.ids.empty() && !stops(example.ids.back()))
    append(example, Ids{*end_id_}, true);
  return example;
}

std::vector<Example> Encoder::from_conversation(const Json& row) const {
  HEDDLE_REQUIRE(chat_, "messages need a chat template, and {}",
                 options_.raw ? "raw leaves that out"
                              : "this model has none; give a prompt and a completion, or text");
  const Conversation conversation(row, *chat_, options_.system);
  std::vector<Example> examples;
  for (const std::size_t place : conversation.answers()) {
    const auto [prompt, text] = conversation.render(place);
    const Json& message = conversation.message(place);
    require_no_stop(message.dump());
    HEDDLE_REQUIRE(!reply::trim(text).empty(), "the chat template leaves an answer out");
    // The template writes the BOS token itself, if the model wants one.
    const Ids prompt_ids = tokenizer().encode(prompt, false);
    if (options_.truncate && !examples.empty() && std::ssize(prompt_ids) >= max_length_) break;
    Ids answer = encode_after(prompt, prompt_ids, text);
    end_turn(answer);
    // A template that has rewritten an earlier turn starts another example.
    if (examples.empty() || !begins_with(prompt_ids, examples.back().ids)) examples.emplace_back();
    Example& example = examples.back();
    append(example, std::span(prompt_ids).subspan(example.ids.size()), false);
    append(example, answer, true);
    if (std::ssize(example.ids) > max_length_) break;
  }
  return examples;
}

std::vector<Example> Encoder::from_any(const Json& row) const {
  const auto has = [&](const char* key) { return io::find_member(row, key) != nullptr; };
  for (const char* key : {"image", "images", "video", "videos", "audio", "audios"}) {
    HEDDLE_REQUIRE(!has(key) || row[key].empty() || row[key] == Json(""),
                   "only text can be learned from, and the row has '{}'", key);
  }
  if (has("input_ids")) return {from_ids(row)};
  if (has("messages")) return from_conversation(row);
  if (has("prompt") || has("completion")) {
    if (chat_ || row.value("prompt", Json()).is_array()) return from_conversation(row);
    HEDDLE_REQUIRE(!has("system") || row["system"] == Json(""),
                   "'system' needs a chat template; write it into the prompt");
    const std::string& prompt = required_text(row, "prompt");
    return {from_text(prompt, required_text(row, "completion"))};
  }
  if (has("text")) return {from_text("", required_text(row, "text"))};
  std::vector<std::string_view> names;
  for (const auto& member : row.get_ref<const Json::object_t&>()) {
    if (!member.second.is_null()) names.emplace_back(member.first);
  }
  fail("a row needs 'messages', 'prompt' and 'completion', 'text' or 'input_ids', and this has {}",
       data::list_names(names));
}

std::vector<Example> Encoder::encode(const Json& row) const {
  std::vector<Example> examples = from_any(row);
  for (Example& example : examples) {
    const bool is_long = std::ssize(example.ids) > max_length_;
    HEDDLE_REQUIRE(!is_long || options_.truncate,
                   "it reaches {} tokens, and {} is {}; shorten it, or ask to truncate",
                   example.ids.size(),
                   options_.max_length ? "max_length" : "the model's context length", max_length_);
    if (is_long) {
      example = {{example.ids.begin(), example.ids.begin() + max_length_},
                 {example.labels.begin(), example.labels.begin() + max_length_}};
    }
    if (!example.labels.empty()) example.labels[0] = kUnsupervised;
    HEDDLE_REQUIRE(std::ranges::count(example.labels, kUnsupervised) < std::ssize(example.labels),
                   "nothing is supervised{}",
                   is_long ? fmt::format(" in the first {} tokens", max_length_) : "");
    const std::int32_t largest = std::ranges::max(example.ids);
    HEDDLE_REQUIRE(largest < vocabulary_size_,
                   "the tokenizer gives the id {}, which is outside the model's vocabulary of {}",
                   largest, vocabulary_size_);
  }
  return examples;
}

}  // namespace heddle::llm::tuning
