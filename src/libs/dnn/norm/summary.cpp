#include "libs/dnn/norm/summary.h"

#include <limits>
#include <numbers>

namespace heddle::dnn {

using namespace kernel;

Summary Summary::of_nothing(Statistic statistic, DType dtype) {
  const Value zero = constant(dtype, 0);
  if (statistic != Statistic::exponentials) return {zero, zero, zero};
  const double lowest = dtype == DType::f64 ? std::numeric_limits<double>::lowest()
                                            : std::numeric_limits<float>::lowest();
  return {constant(dtype, lowest), zero, zero};
}

Summary Summary::around(const Value& guess, const Value& drift, const Value& squares,
                        const Value& count) {
  const Value shift = fast::divide(drift, max(count, 1));
  const Value spread = squares - drift * shift;
  return {guess + shift, select(spread < 0, 0, spread), count};
}

Value exp_from(const Value& x, const Value& centre) {
  return x.dtype() == DType::f64 ? exp(x - centre) : fast::exp2((x - centre) * std::numbers::log2e);
}

Summary merge(Statistic statistic, const std::vector<Summary>& parts, const Across& across) {
  const auto total = [&](const std::function<Value(const Summary&)>& term,
                         Combine how = Combine::add) {
    Variable own = term(parts[0]);
    for (std::size_t i = 1; i < parts.size(); ++i)
      own = how == Combine::max ? max(own, term(parts[i])) : own + term(parts[i]);
    return across ? across(own, how) : Value(own);
  };
  if (statistic == Statistic::sums)
    return {total(&Summary::centre), total(&Summary::spread), parts[0].count};
  if (statistic == Statistic::exponentials) {
    const Value largest = total(&Summary::centre, Combine::max);
    return {largest, total([&](const Summary& part) {
              return part.spread * exp_from(part.centre, largest);
            }),
            parts[0].count};
  }
  const Value count = total(&Summary::count);
  const Value guess = fast::divide(
      total([](const Summary& part) { return part.count * part.centre; }), max(count, 1));
  const Value drift =
      total([&](const Summary& part) { return part.count * (part.centre - guess); });
  const Value squares = total([&](const Summary& part) {
    return part.spread + part.count * (part.centre - guess) * (part.centre - guess);
  });
  return Summary::around(guess, drift, squares, count);
}

void RunningSummary::add(const Summary& part) {
  const Summary both = merge(statistic_, {get(), part});
  centre_ = both.centre;
  spread_ = both.spread;
  count_ = both.count;
}

}  // namespace heddle::dnn
