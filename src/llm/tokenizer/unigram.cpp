#include "llm/tokenizer/stages.h"
#include "llm/tokenizer/trie.h"

namespace heddle::llm {
namespace {

/// How far an unknown character scores below the rarest token, as in SentencePiece.
constexpr double kUnknownPenalty = 10;

class Unigram {
 public:
  Unigram(SharedVocabulary vocabulary, std::vector<double> scores, Fallback fallback)
      : vocabulary_(std::move(vocabulary)),
        scores_(std::move(scores)),
        fallback_(std::move(fallback)) {
    for (TokenId id = 0; id < std::ssize(scores_); ++id)
      tokens_.add(*vocabulary_->token_of(id), id);
    if (!scores_.empty()) unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  }

  void operator()(std::string_view word, std::vector<TokenId>& ids) const {
    const std::vector<Ending> best = best_endings(word);
    std::vector<std::string_view> pieces;
    for (std::size_t end = word.size(); end > 0;) {
      std::size_t start = best[end].start;
      // Unknown characters that touch are one piece.
      while (best[end].is_unknown && start > 0 && best[start].is_unknown) start = best[start].start;
      pieces.push_back(word.substr(start, end - start));
      end = start;
    }
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
      if (const auto id = vocabulary_->id_of(*piece)) {
        ids.push_back(*id);
      } else if (!fallback_.bytes || !vocabulary_->append_byte_tokens(*piece, ids)) {
        ids.push_back(vocabulary_->unknown_id(fallback_.unknown));
      }
    }
  }

 private:
  /// The last token of the likeliest way to reach a position.
  struct Ending {
    std::size_t start = std::string_view::npos;
    double score = 0;
    bool is_unknown = false;
  };

  // Viterbi's algorithm.
  std::vector<Ending> best_endings(std::string_view word) const {
    std::vector<Ending> best(word.size() + 1);
    for (std::size_t next = 0; next < word.size();) {
      const std::size_t start = next;
      next_character(word, next);
      const auto offer = [&](std::size_t end, double score, bool is_unknown) {
        score += best[start].score;
        if (best[end].start == word.npos || score > best[end].score) {
          best[end] = {start, score, is_unknown};
        }
      };
      bool is_known = false;
      tokens_.for_each_prefix(word.substr(start), [&](TokenId id, std::size_t length) {
        offer(start + length, scores_[id], fallback_.unknown == word.substr(start, length));
        is_known = is_known || start + length == next;
      });
      if (!is_known) offer(next, unknown_score_, true);
    }
    return best;
  }

  SharedVocabulary vocabulary_;
  std::vector<double> scores_;
  Fallback fallback_;
  Trie<TokenId> tokens_;
  double unknown_score_ = 0;
};

}  // namespace

TokenModel unigram_model(SharedVocabulary vocabulary, std::vector<double> scores,
                         Fallback fallback) {
  return Unigram(std::move(vocabulary), std::move(scores), std::move(fallback));
}

}  // namespace heddle::llm
