#include "llm/tokenizer/decoders.h"

#include <utility>

namespace heddle::llm {
namespace {

std::string with_replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; !from.empty() && (at = text.find(from)) != text.npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

/// Takes back the spaces that splitting English at its punctuation put in.
std::string cleaned_up(std::string text) {
  constexpr std::pair<std::string_view, std::string_view> kRepairs[] = {
      {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
      {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
      {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [from, to] : kRepairs) text = with_replaced(text, from, to);
  return text;
}

/// Drops up to `limit` marks from the start, and returns how many.
std::size_t drop_leading(std::string_view& text, std::string_view mark, std::size_t limit) {
  std::size_t count = 0;
  for (; count < limit && text.starts_with(mark); ++count) text.remove_prefix(mark.size());
  return count;
}

std::string_view without_trailing(std::string_view text, std::string_view mark, std::size_t limit) {
  for (; limit > 0 && text.ends_with(mark); --limit) text.remove_suffix(mark.size());
  return text;
}

/// Rewrites each token by itself, knowing only whether it is the first.
class TokenwiseDecoder : public Decoder {
 public:
  using Rewrite = std::function<std::string(const std::string& token, bool is_first)>;
  explicit TokenwiseDecoder(Rewrite rewrite) : rewrite_(std::move(rewrite)) {}

  void push(std::string token, DecoderState& state, Tokens& out) const override {
    out.push_back(rewrite_(token, state.count++ == 0));
  }
  std::string bytes_of(std::string token) const override { return rewrite_(token, false); }

 private:
  Rewrite rewrite_;
};

SharedDecoder tokenwise(TokenwiseDecoder::Rewrite rewrite) {
  return std::make_shared<TokenwiseDecoder>(std::move(rewrite));
}

/// A run of byte tokens is held until it ends, since one broken character spoils all of it.
class ByteFallbackDecoder : public Decoder {
 public:
  void push(std::string token, DecoderState& state, Tokens& out) const override {
    if (const auto byte = byte_of_token(token)) {
      state.held += *byte;
      return;
    }
    flush(true, state, out);
    out.push_back(std::move(token));
  }

  void flush(bool is_end, DecoderState& state, Tokens& out) const override {
    if (state.held.empty()) return;
    if (!is_end || is_utf8(state.held)) {
      out.push_back(take_characters(state.held, is_end));
    } else {
      out.insert(out.end(), std::exchange(state.held, {}).size(), "\uFFFD");
    }
  }

  std::string bytes_of(std::string token) const override {
    const auto byte = byte_of_token(token);
    return byte ? std::string(1, *byte) : token;
  }
};

/// The suffix is a space, except in the last token, so each token waits for the next.
class WordSuffixDecoder : public Decoder {
 public:
  explicit WordSuffixDecoder(std::string suffix) : suffix_(std::move(suffix)) {}

  void push(std::string token, DecoderState& state, Tokens& out) const override {
    if (state.count++ > 0) out.push_back(bytes_of(state.held));
    state.held = std::move(token);
  }

  void flush(bool is_end, DecoderState& state, Tokens& out) const override {
    if (state.count > 0) out.push_back(with_replaced(state.held, suffix_, ""));
    state.held = !is_end && state.held.ends_with(suffix_) ? suffix_ : "";
  }

  std::string bytes_of(std::string token) const override {
    return with_replaced(token, suffix_, " ");
  }

 private:
  std::string suffix_;
};

class CtcDecoder : public Decoder {
 public:
  CtcDecoder(std::string padding, std::string word_delimiter, bool cleanup)
      : padding_(std::move(padding)),
        word_delimiter_(std::move(word_delimiter)),
        cleanup_(cleanup) {}

  void push(std::string token, DecoderState& state, Tokens& out) const override {
    if (state.count++ > 0 && token == state.held) return;
    state.held = std::move(token);
    if (std::string text = bytes_of(state.held); !text.empty()) out.push_back(std::move(text));
  }

  std::string bytes_of(std::string token) const override {
    token = with_replaced(token, padding_, "");
    return cleanup_ ? with_replaced(cleaned_up(token), word_delimiter_, " ") : token;
  }

 private:
  std::string padding_;
  std::string word_delimiter_;
  bool cleanup_;
};

class StripTextDecoder : public Decoder {
 public:
  StripTextDecoder(std::string mark, std::size_t start, std::size_t stop)
      : mark_(std::move(mark)), start_(start), stop_(stop) {}

  void push(std::string token, DecoderState& state, Tokens& out) const override {
    token.insert(0, state.held);
    std::string_view rest = token;
    state.count += drop_leading(rest, mark_, start_ - state.count);
    if (!rest.empty()) state.count = start_;
    const std::string_view settled = without_trailing(rest, mark_, stop_);
    state.held = rest.substr(settled.size());
    out.emplace_back(settled);
  }

 private:
  std::string mark_;
  std::size_t start_;
  std::size_t stop_;
};

class WholeTextDecoder : public Decoder {
 public:
  explicit WholeTextDecoder(SharedDecoder inner) : inner_(std::move(inner)) {}

  void push(std::string token, DecoderState& state, Tokens& /*out*/) const override {
    state.held += token;
  }

  void flush(bool /*is_end*/, DecoderState& state, Tokens& out) const override {
    DecoderState inner_state;
    inner_->push(std::exchange(state.held, {}), inner_state, out);
    inner_->flush(true, inner_state, out);
  }

 private:
  SharedDecoder inner_;
};

}  // namespace

SharedDecoder byte_fallback_decoder() { return std::make_shared<ByteFallbackDecoder>(); }

SharedDecoder replace_decoder(Regex pattern, std::string content) {
  return tokenwise([replace = replace_normalizer(std::move(pattern), std::move(content))](
                       const std::string& token, bool /*is_first*/) {
    Passage passage{token};
    replace(passage);
    return passage.text;
  });
}

SharedDecoder metaspace_decoder(std::string mark, PrependScheme scheme) {
  return tokenwise([mark = std::move(mark), scheme](const std::string& token, bool is_first) {
    return with_replaced(token, mark, is_first && scheme != PrependScheme::never ? "" : " ");
  });
}

SharedDecoder word_piece_decoder(std::string prefix, bool cleanup) {
  return tokenwise([prefix = std::move(prefix), cleanup](std::string token, bool is_first) {
    if (!is_first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    return cleanup ? cleaned_up(token) : token;
  });
}

SharedDecoder word_suffix_decoder(std::string suffix) {
  return std::make_shared<WordSuffixDecoder>(std::move(suffix));
}

SharedDecoder ctc_decoder(std::string padding, std::string word_delimiter, bool cleanup) {
  return std::make_shared<CtcDecoder>(std::move(padding), std::move(word_delimiter), cleanup);
}

SharedDecoder spacing_decoder() {
  return tokenwise(
      [](const std::string& token, bool is_first) { return is_first ? token : " " + token; });
}

SharedDecoder strip_tokens_decoder(std::string mark, std::size_t start, std::size_t stop) {
  return tokenwise(
      [mark = std::move(mark), start, stop](std::string_view token, bool /*is_first*/) {
        drop_leading(token, mark, start);
        return std::string(without_trailing(token, mark, stop));
      });
}

SharedDecoder strip_text_decoder(std::string mark, std::size_t start, std::size_t stop) {
  return std::make_shared<StripTextDecoder>(std::move(mark), start, stop);
}

SharedDecoder whole_text_decoder(SharedDecoder decoder) {
  return std::make_shared<WholeTextDecoder>(std::move(decoder));
}

}  // namespace heddle::llm
