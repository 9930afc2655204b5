#include <queue>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/tokenizer/stages.h"
#include "llm/unicode.h"

namespace heddle::llm {
namespace {

constexpr TokenId kMergedAway = -1;

class Bpe {
 public:
  Bpe(SharedVocabulary vocabulary, const std::vector<BpeMerge>& merges, const BpeOptions& options)
      : vocabulary_(std::move(vocabulary)), options_(options) {
    const auto id_of = [&](std::string_view token) {
      const auto id = vocabulary_->id_of(token);
      HEDDLE_REQUIRE(id, "a merge needs the token {}, which the vocabulary lacks",
                     io::quote(token));
      return *id;
    };
    merges_.reserve(merges.size());
    std::string joined;
    for (const auto& [left, right, rank] : merges) {
      joined.assign(left).append(right.substr(std::min(options.prefix.size(), right.size())));
      merges_[key(id_of(left), id_of(right))] = {rank, id_of(joined)};
    }
  }

  void operator()(std::string_view word, std::vector<TokenId>& ids) const {
    if (const auto id = options_.ignore_merges ? vocabulary_->id_of(word) : std::nullopt) {
      ids.push_back(*id);
      return;
    }
    const std::size_t first = ids.size();
    append_characters(word, ids);
    std::vector<Symbol> symbols(ids.size() - first);
    for (std::ptrdiff_t i = 0; i < std::ssize(symbols); ++i)
      symbols[i] = {ids[first + i], i - 1, i + 1};
    ids.resize(first);
    merge_all(symbols);
    for (const Symbol& symbol : symbols) {
      if (symbol.id != kMergedAway) ids.push_back(symbol.id);
    }
  }

 private:
  struct Merge {
    int rank;
    TokenId result;
  };

  /// A node of a list that is linked by position.
  struct Symbol {
    TokenId id;
    std::ptrdiff_t previous;
    std::ptrdiff_t next;
  };

  static std::uint64_t key(TokenId left, TokenId right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }

  void append_characters(std::string_view word, std::vector<TokenId>& ids) const {
    // As in the tokenizers library, an unknown token waits for the next character that is known.
    bool owes_unknown = false;
    const auto settle = [&] {
      if (owes_unknown) ids.push_back(vocabulary_->unknown_id(options_.fallback.unknown));
      owes_unknown = false;
    };
    std::string token;
    for (std::size_t start = 0, end = 0; start < word.size(); start = end) {
      next_character(word, end);
      token.clear();
      if (start > 0) token += options_.prefix;
      token += word.substr(start, end - start);
      if (end == word.size()) token += options_.suffix;
      if (const auto id = vocabulary_->id_of(token)) {
        settle();
        ids.push_back(*id);
      } else if (!options_.fallback.bytes || !vocabulary_->append_byte_tokens(token, ids)) {
        if (!options_.fuse_unknown) settle();
        owes_unknown = options_.fallback.unknown.has_value();
      }
    }
    settle();
  }

  const Merge* merge_at(const std::vector<Symbol>& symbols, std::ptrdiff_t left) const {
    if (left < 0 || symbols[left].next >= std::ssize(symbols)) return nullptr;
    const auto found = merges_.find(key(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  }

  // A heap gives the best rank, leftmost first, in n log n time overall.
  void merge_all(std::vector<Symbol>& symbols) const {
    using Candidate = std::pair<int, std::ptrdiff_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto consider = [&](std::ptrdiff_t left) {
      if (const Merge* merge = merge_at(symbols, left)) candidates.emplace(merge->rank, left);
    };
    for (std::ptrdiff_t left = 0; left < std::ssize(symbols); ++left) consider(left);
    while (!candidates.empty()) {
      const auto [rank, left] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(symbols, left);
      // An earlier merge may have taken one of the pair.
      if (merge == nullptr || merge->rank != rank) continue;
      Symbol& symbol = symbols[left];
      Symbol& right = symbols[symbol.next];
      symbol.id = merge->result;
      symbol.next = right.next;
      right.id = kMergedAway;
      if (symbol.next < std::ssize(symbols)) symbols[symbol.next].previous = left;
      consider(symbol.previous);
      consider(left);
    }
  }

  SharedVocabulary vocabulary_;
  BpeOptions options_;
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace

TokenModel bpe_model(SharedVocabulary vocabulary, const std::vector<BpeMerge>& merges,
                     const BpeOptions& options) {
  return Bpe(std::move(vocabulary), merges, options);
}

}  // namespace heddle::llm
