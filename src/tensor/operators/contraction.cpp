// Terms are multiplied two at a time, each pair as one batch of matrix products.
#include "tensor/operators/contraction.h"

#include <heddle/tensor.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

bool has_label(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels chain_labels(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// The term's tensor with its axes in that order, and size 1 for the labels that it lacks.
Tensor arranged(Term term, const Labels& order) {
  Dims dims;
  for (const int label : order) {
    if (!has_label(term.labels, label)) {
      term.tensor = term.tensor.unsqueeze(-1);
      term.labels.push_back(label);
    }
    dims.push_back(static_cast<int>(std::ranges::find(term.labels, label) - term.labels.begin()));
  }
  return term.tensor.permute(dims);
}

class Contraction {
 public:
  Contraction(const char* name, std::vector<Term> terms, Labels output)
      : name_(name), terms_(std::move(terms)), output_(std::move(output)) {
    for (const Term& term : terms_) {
      for (int axis = 0; axis < term.tensor.dim(); ++axis) {
        std::int64_t& size = sizes_.try_emplace(term.labels[axis], 1).first->second;
        if (size == 1) size = term.tensor.size(axis);
      }
    }
  }

  Tensor run() {
    for (Term& term : terms_) drop_broadcast_axes(term);
    for (std::size_t i = 0; i < terms_.size(); ++i) sum_own_axes(i);
    while (terms_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      terms_[first] = multiply_pair(first, second);
      terms_.erase(terms_.begin() + second);
    }
    return arranged(terms_[0], output_);
  }

 private:
  /// The labels of two terms, by their part in a batch of matrix products.
  struct Roles {
    Labels batch;
    Labels rows;
    Labels inner;
    Labels columns;
  };

  /// Whether the output has the label, or a term other than these.
  bool is_needed(int label, std::size_t first, std::size_t second) const {
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (i != first && i != second && has_label(terms_[i].labels, label)) return true;
    }
    return has_label(output_, label);
  }

  Shape sizes_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  /// Among several terms, an axis of size 1 that the output lacks needs no sum either.
  void drop_broadcast_axes(Term& term) const {
    for (int axis = term.tensor.dim() - 1; axis >= 0; --axis) {
      const int label = term.labels[axis];
      if (term.tensor.size(axis) != 1) continue;
      if (sizes_.at(label) == 1 && (terms_.size() == 1 || has_label(output_, label))) continue;
      term.tensor = term.tensor.squeeze(axis);
      term.labels.erase(term.labels.begin() + axis);
    }
  }

  void sum_own_axes(std::size_t i) {
    Term& term = terms_[i];
    Dims summed;
    Labels kept;
    for (int axis = 0; axis < term.tensor.dim(); ++axis) {
      const int label = term.labels[axis];
      is_needed(label, i, i) ? kept.push_back(label) : summed.push_back(axis);
    }
    if (!summed.empty()) term = {sum(term.tensor, summed), kept};
  }

  Roles roles_of(std::size_t first, std::size_t second) const {
    Roles roles;
    for (const int label : terms_[first].labels) {
      const bool shared = has_label(terms_[second].labels, label);
      (!shared                           ? roles.rows
       : is_needed(label, first, second) ? roles.batch
                                         : roles.inner)
          .push_back(label);
    }
    for (const int label : terms_[second].labels) {
      if (!has_label(terms_[first].labels, label)) roles.columns.push_back(label);
    }
    return roles;
  }

  /// Greedy: the pair whose product frees the most memory, or takes the least.
  std::pair<std::size_t, std::size_t> cheapest_pair() const {
    std::multimap<double, std::pair<std::size_t, std::size_t>> by_growth;
    for (std::size_t second = 1; second < terms_.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        const Roles roles = roles_of(first, second);
        const Shape shape = sizes_of(chain_labels({roles.batch, roles.rows, roles.columns}));
        const double count = std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
        by_growth.emplace(count - terms_[first].tensor.numel() - terms_[second].tensor.numel(),
                          std::pair(first, second));
      }
    }
    return by_growth.begin()->second;
  }

  Term multiply_pair(std::size_t first, std::size_t second) const {
    const Roles roles = roles_of(first, second);
    const Labels result = chain_labels({roles.batch, roles.rows, roles.columns});
    if (roles.inner.empty())
      return {arranged(terms_[first], result) * arranged(terms_[second], result), result};
    // A sum over a term's own axes has made its integers i64.
    const bool has_i64 =
        terms_[first].tensor.dtype() == DType::i64 || terms_[second].tensor.dtype() == DType::i64;
    const auto matrices = [&](const Term& term, const Labels& rows, const Labels& columns) {
      const Shape sides{element_count(sizes_of(rows)), element_count(sizes_of(columns))};
      return arranged(term, chain_labels({roles.batch, rows, columns}))
          .reshape(joined(sizes_of(roles.batch), sides))
          .to(has_i64 && !is_continuous(term.tensor.dtype()) ? DType::i64 : term.tensor.dtype());
    };
    const Tensor product = multiply(name_, matrices(terms_[first], roles.rows, roles.inner),
                                    matrices(terms_[second], roles.inner, roles.columns));
    return {product.reshape(sizes_of(result)), result};
  }

  const char* name_;
  std::vector<Term> terms_;
  Labels output_;
  std::map<int, std::int64_t> sizes_;
};

}  // namespace

Tensor tensors::contract(const char* name, std::vector<Term> terms, const Labels& output) {
  for (const Term& term : terms) require_same_device(name, terms[0].tensor, term.tensor);
  return Contraction(name, std::move(terms), output).run();
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_dims, const Dims& b_dims) {
  const char* name = "tensordot";
  HEDDLE_REQUIRE(a_dims.size() == b_dims.size(), "tensordot: {} axes cannot be paired with {}",
                 a_dims.size(), b_dims.size());
  const std::vector<Tensor> cast = autocast(name, {a, b});
  const Composition call(name, {cast[0], cast[1]});
  require_factors(name, cast[0], cast[1]);
  Labels output(a.dim() + b.dim());
  std::iota(output.begin(), output.end(), 0);
  const Term left{cast[0], {output.begin(), output.begin() + a.dim()}};
  Term right{cast[1], {output.begin() + a.dim(), output.end()}};
  for (std::size_t pair = 0; pair < a_dims.size(); ++pair) {
    const int i = existing_axis(name, a, a_dims[pair]);
    const int j = existing_axis(name, b, b_dims[pair]);
    HEDDLE_REQUIRE(a.size(i) == b.size(j) || a.size(i) == 1 || b.size(j) == 1,
                   "tensordot: axis {} of {} and axis {} of {} differ in size", i,
                   to_string(a.shape()), j, to_string(b.shape()));
    const std::size_t fresh = std::erase(output, i) + std::erase(output, a.dim() + j);
    HEDDLE_REQUIRE(fresh == 2, "tensordot: an axis of the pair ({}, {}) is given twice", i, j);
    right.labels[j] = i;
  }
  return call.result(contract(name, {left, right}, output));
}

Tensor tensordot(const Tensor& a, const Tensor& b, int count) {
  HEDDLE_REQUIRE(count >= 0 && count <= std::min(a.dim(), b.dim()),
                 "tensordot: the shapes {} and {} cannot be summed over {} axes",
                 to_string(a.shape()), to_string(b.shape()), count);
  Dims last(count);
  Dims first(count);
  std::iota(last.begin(), last.end(), -count);
  std::iota(first.begin(), first.end(), 0);
  return tensordot(a, b, last, first);
}

}  // namespace heddle
