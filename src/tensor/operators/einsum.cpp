// Reads an equation into labels. A letter's is its code, and the axes of `...` count back from -1,
// so that they line up as in broadcasting and sort before the letters.
#include <heddle/tensor.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/contraction.h"

namespace heddle {

using namespace tensors;

namespace {

/// The letters of one operand or of the output.
struct Subscripts {
  explicit Subscripts(std::string_view text) {
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        letters.push_back(c);
      } else if (text.substr(i).starts_with("...") && !ellipsis) {
        ellipsis = letters.size();
        i += 2;
      } else {
        HEDDLE_REQUIRE(c == ' ', "einsum: '{}' may hold only letters and one ...", text);
      }
    }
  }

  Labels labels(int ellipsis_axes) const {
    Labels all = letters;
    for (int label = -1; ellipsis && label >= -ellipsis_axes; --label)
      all.insert(all.begin() + *ellipsis, label);
    return all;
  }

  Labels letters;
  std::optional<std::size_t> ellipsis;  ///< How many letters come before it.
};

std::string spelling_of(int label) {
  return label < 0 ? "an axis of ..." : std::string(1, static_cast<char>(label));
}

Term read_term(std::string_view text, const Tensor& tensor) {
  const Subscripts subscripts(text);
  const int spare = tensor.dim() - static_cast<int>(subscripts.letters.size());
  HEDDLE_REQUIRE(spare == 0 || (spare > 0 && subscripts.ellipsis),
                 "einsum: '{}' does not name the axes of the shape {}", text,
                 to_string(tensor.shape()));
  return {tensor, subscripts.labels(spare)};
}

std::vector<Term> read_terms(std::string_view text, const std::vector<Tensor>& operands) {
  const std::ptrdiff_t count = std::ranges::count(text, ',') + 1;
  HEDDLE_REQUIRE(count == std::ssize(operands), "einsum: '{}' names {} operands, and {} are given",
                 text, count, operands.size());
  std::vector<Term> terms;
  for (const Tensor& operand : operands) {
    const std::size_t comma = text.find(',');
    terms.push_back(read_term(text.substr(0, comma), operand));
    if (comma != text.npos) text.remove_prefix(comma + 1);
  }
  return terms;
}

/// How often each label occurs. Throws where its sizes do not broadcast.
std::map<int, int> count_labels(const std::vector<Term>& terms) {
  std::map<int, int> counts;
  std::map<int, std::int64_t> sizes;
  for (const auto& [tensor, labels] : terms) {
    for (int axis = 0; axis < tensor.dim(); ++axis) {
      ++counts[labels[axis]];
      if (tensor.size(axis) == 1) continue;
      const std::int64_t size = sizes.try_emplace(labels[axis], tensor.size(axis)).first->second;
      HEDDLE_REQUIRE(size == tensor.size(axis), "einsum: {} has the sizes {} and {}",
                     spelling_of(labels[axis]), size, tensor.size(axis));
    }
  }
  return counts;
}

Labels implicit_output(const std::map<int, int>& counts) {
  Labels output;
  for (const auto& [label, count] : counts) {
    if (label < 0 || count == 1) output.push_back(label);
  }
  return output;
}

Labels read_output(std::string_view text, const std::map<int, int>& counts) {
  const Labels output = Subscripts(text).labels(counts.empty() ? 0 : -counts.begin()->first);
  for (const int label : output) {
    HEDDLE_REQUIRE(counts.contains(label), "einsum: the output has {}, and no operand has",
                   spelling_of(label));
    HEDDLE_REQUIRE(std::ranges::count(output, label) == 1, "einsum: the output has {} twice",
                   spelling_of(label));
  }
  return output;
}

void take_diagonals(Term& term) {
  auto& [tensor, labels] = term;
  for (int second = tensor.dim() - 1; second > 0; --second) {
    const auto first = static_cast<int>(std::ranges::find(labels, labels[second]) - labels.begin());
    if (first == second) continue;
    HEDDLE_REQUIRE(tensor.size(first) == tensor.size(second),
                   "einsum: {} has the sizes {} and {} in one operand", spelling_of(labels[first]),
                   tensor.size(first), tensor.size(second));
    tensor = tensor.diagonal(0, first, second).movedim({-1}, {first});
    labels.erase(labels.begin() + second);
  }
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  const char* name = "einsum";
  const std::size_t arrow = equation.find("->");
  const std::vector<Tensor> cast =
      autocast(operands.size() == 1 ? "einsum_of_one" : name, operands);
  const Composition call(name, std::vector<TensorOrScalar>(cast.begin(), cast.end()));
  std::vector<Term> terms = read_terms(equation.substr(0, arrow), cast);
  const std::map<int, int> counts = count_labels(terms);
  const Labels output = arrow == equation.npos ? implicit_output(counts)
                                               : read_output(equation.substr(arrow + 2), counts);
  for (Term& term : terms) take_diagonals(term);
  return call.result(contract(name, std::move(terms), output));
}

}  // namespace heddle
