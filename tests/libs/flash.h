// Runs flash attention, and compares it and its gradients with loops in f64.
#pragma once

#include <numeric>

#include "libs/harness.h"

namespace heddle::test {

/// It has two heads of queries, which share one of keys.
struct FlashCase {
  DType dtype;
  std::int64_t queries, keys, size;
  dnn::AttentionOptions attention = {};
  /// A bias, which hides every key from query 1.
  bool biased = false;
  bool backward = true;
};

template <class Base>
class FlashTest : public Base {
 protected:
  void attend(FlashCase c) {
    SCOPED_TRACE(std::string(to_string(c.dtype)) + to_string(Shape{c.queries, c.keys, c.size}) +
                 std::string(to_string(c.attention.schedule)));
    const Shape by_queries{1, 2, c.queries, c.size};
    const Shape by_keys{1, 1, c.keys, c.size};
    const Array q = this->random(c.dtype, by_queries, Layout::dense, 2);
    const Array k = this->random(c.dtype, by_keys);
    const Array v = this->random(c.dtype, by_keys);
    const Array slope = this->random(c.dtype, by_queries);
    std::vector<double> bias(2 * c.queries * c.keys);
    if (c.biased) {
      bias = this->random(c.dtype, {std::ssize(bias)}).values;
      std::fill_n(bias.begin() + c.keys, c.keys, -INFINITY);
      c.attention.mask = this->make(c.dtype, {1, 2, c.queries, c.keys}, bias).view;
    }
    const View out = this->poisoned(c.dtype, by_queries);
    const View log_totals = this->poisoned(DType::f32, {1, 2, c.queries, 2});
    const dnn::AttentionInputs inputs{q.view, k.view, v.view};
    const dnn::AttentionInputs gradients{this->poisoned(c.dtype, by_queries),
                                         this->poisoned(c.dtype, by_keys),
                                         this->poisoned(c.dtype, by_keys)};
    dnn::attention(this->stream(), out, log_totals, inputs, c.attention);
    if (c.backward)
      dnn::attention_backward(this->stream(), gradients, slope.view, out, log_totals, inputs,
                              c.attention);
    if (!this->runs()) return;

    const Expected expected =
        compute(c, q.values, k.values, v.values, slope.values, bias, this->read(out));
    // The weights are rounded too; backward, so are their gradients.
    this->expect_close(out, expected.out, 3, true);
    if (!c.backward) return;
    this->expect_close(gradients.queries, expected.dq, 6, true);
    this->expect_close(gradients.keys, expected.dk, 6, true);
    this->expect_close(gradients.values, expected.dv, 6, true);
  }

 private:
  using Values = std::vector<double>;
  struct Expected {
    Values out, dq, dk, dv;
  };

  static Expected compute(const FlashCase& c, const Values& q, const Values& k, const Values& v,
                          const Values& slope, const Values& bias, const Values& given_out) {
    Expected all{Values(q.size()), Values(q.size()), Values(k.size()), Values(k.size())};
    const double scale = 1 / std::sqrt(c.size);
    const auto dot = [&](const Values& a, std::int64_t i, const Values& b, std::int64_t j) {
      return std::inner_product(&a[i * c.size], &a[i * c.size] + c.size, &b[j * c.size], 0.0);
    };
    const auto add = [&](Values& to, std::int64_t i, double factor, const Values& from,
                         std::int64_t j) {
      double* sums = &to[i * c.size];
      const double* terms = &from[j * c.size];
      for (std::int64_t d = 0; d < c.size; ++d) sums[d] += factor * terms[d];
    };
    for (std::int64_t i = 0; i < 2 * c.queries; ++i) {
      Values weights(c.keys);
      for (std::int64_t j = 0; j < c.keys; ++j) {
        const std::int64_t ahead = j - i % c.queries;
        if ((ahead <= 0 || !c.attention.causal) &&
            std::abs(ahead) < c.attention.window.value_or(1 << 30))
          weights[j] = std::exp(dot(q, i, k, j) * scale + bias[i * c.keys + j]);
      }
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      if (total == 0) continue;
      for (std::int64_t j = 0; j < c.keys; ++j) add(all.out, i, weights[j] / total, v, j);
      const double mean = dot(slope, i, given_out, i);
      for (std::int64_t j = 0; j < c.keys; ++j) {
        const double score_slope = weights[j] / total * (dot(slope, i, v, j) - mean) * scale;
        add(all.dq, i, score_slope, k, j);
        add(all.dk, j, score_slope, q, i);
        add(all.dv, j, weights[j] / total, slope, i);
      }
    }
    return all;
  }
};

}  // namespace heddle::test
