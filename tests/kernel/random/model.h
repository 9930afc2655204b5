// A kernel that exists twice: traced in the kernel language, and as steps that the host runs for
// all threads in lockstep. The host's side never sees the IR, so it judges the passes too.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <heddle/kernel.h>

#include "ir/operations.h"

namespace heddle::test {

/// The bits of each lane of a value, or of each element of an array.
using Bits = std::vector<std::uint64_t>;
/// Threads of the whole launch, by number.
using Threads = std::vector<int>;
/// Runs in the active threads, and removes those that leave.
using Step = std::function<void(Threads& active)>;

struct Twin {
  kernel::Value traced;
  std::vector<Bits> host;  ///< For each thread.
  bool uniform;  ///< The same in all threads of a block, in a way that a compiler can see.
  std::string_view origin;
};
using Term = std::shared_ptr<Twin>;

struct Array {
  kernel::InOut<kernel::Dynamic> traced;
  std::shared_ptr<Bits> host;
  /// Consecutive threads that share one copy of it: 1, a block's, or 0 for all.
  int sharers = 0;
  std::int64_t size = 0;  ///< Of one copy.

  std::uint64_t& at(int thread, std::uint64_t index) const {
    return host->at((sharers == 0 ? 0 : thread / sharers * size) + index);
  }
};

/// Each function traces an operation and adds the step that does the same.
class Model {
 public:
  explicit Model(int threads) : threads_(threads) {}

  /// Runs the steps so far.
  void run() const;
  void add(Step step) { steps_.push_back(std::move(step)); }
  /// What `body` adds, as one step that is not itself added.
  Step collect(const std::function<void()>& body);

  /// A value that no step computes; `uniform` is false.
  Term slot(const kernel::Value& traced, std::string_view origin) const;
  Term compute(const kernel::Value& traced, std::string_view origin, bool uniform,
               std::function<Bits(int thread)> host);

  Term constant(Type type, std::uint64_t bits);
  Term number(Type type, double value);
  /// A lane-by-lane operation other than a cast.
  Term apply(ir::Op op, const std::vector<Term>& operands);
  Term apply(ir::Op op, const Term& a, double b) {
    return apply(op, {a, number(a->traced.type(), b)});
  }
  Term cast(const Term& x, DType dtype);
  Term bitcast(const Term& x, Type type);
  Term pick(const Term& x, const std::vector<int>& lanes);
  Term concatenate(const Term& a, const Term& b);
  Term reduce(const Term& x, kernel::Combine how);

  /// A null mask is none. A load's `uniform` is false.
  Term load(const Array& array, const Term& index, int lanes, const Term& mask = nullptr);
  void store(const Array& array, const Term& index, const Term& value, const Term& mask = nullptr);

 private:
  int threads_;
  std::vector<Step> steps_;
};

std::uint64_t combine(kernel::Combine how, DType dtype, std::uint64_t a, std::uint64_t b);

}  // namespace heddle::test
