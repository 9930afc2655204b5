#include "llm/tokenizer/pipeline.h"

namespace heddle::llm {
namespace {

enum class Flush { no, context, end };

std::string run_decoders(const std::vector<SharedDecoder>& decoders,
                         std::vector<DecoderState>& states, Tokens tokens, Flush flush) {
  Tokens out;
  for (std::size_t i = 0; i < decoders.size(); ++i) {
    for (std::string& token : tokens) decoders[i]->push(std::move(token), states[i], out);
    if (flush != Flush::no) decoders[i]->flush(flush == Flush::end, states[i], out);
    tokens.swap(out);
    out.clear();
  }
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

}  // namespace

StreamDecoder::StreamDecoder(Tokenizer tokenizer, bool skip_special_tokens,
                             const std::vector<TokenId>& context)
    : tokenizer_(std::move(tokenizer)),
      skip_special_tokens_(skip_special_tokens),
      states_(tokenizer_.pipeline_->decoders.size()) {
  if (context.empty()) return;
  for (const TokenId id : context) push(id);
  run_decoders(tokenizer_.pipeline_->decoders, states_, {}, Flush::context);
}

std::string StreamDecoder::push(TokenId id) {
  const std::string* token = tokenizer_.pipeline_->token_of(id);
  if (token == nullptr || (skip_special_tokens_ && tokenizer_.is_special(id))) return "";
  return run_decoders(tokenizer_.pipeline_->decoders, states_, {*token}, Flush::no);
}

std::string StreamDecoder::finish() {
  std::string text = run_decoders(tokenizer_.pipeline_->decoders, states_, {}, Flush::end);
  std::ranges::fill(states_, DecoderState());
  return text;
}

}  // namespace heddle::llm
