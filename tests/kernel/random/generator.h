// Writes a random kernel that has no races, and whose results every device must give bit for bit.
#pragma once

#include <random>

#include "kernel/random/model.h"

namespace heddle::test {

/// What is settled before tracing.
struct Plan {
  static constexpr int kBlocks = 2;
  static constexpr int kWords = 2048;
  /// Rows of the log, each with a hash for every thread of the values seen at one place.
  static constexpr int kRows = 128;
  /// For each kind of atomic operation.
  static constexpr int kTotals = 4;

  explicit Plan(unsigned seed);
  int block_threads() const { return block[0] * block[1] * block[2]; }
  int threads() const { return kBlocks * block_threads(); }

  unsigned seed;
  std::array<int, 3> block;
  int owned;  ///< Elements of each array that one thread has to itself.
  bool uses_subgroups;
  DType scratch_dtype;
  DType totals_dtype;
  Bits words;  ///< Read-only u64s, from which values of every type are made.
};

/// The kernel's buffers. `alias` is `scratch` again, under another parameter.
struct Buffers {
  Array words;
  Array scratch;
  Array alias;
  Array totals;
  Array log;
};

class Generator {
 public:
  Generator(const Plan& plan, Buffers buffers, Model& model);

  /// Traces the kernel. Returns what made the value that each row of the log is about.
  std::vector<std::string_view> generate();

 private:
  using Op = ir::Op;

  /// Threads that have left a loop's body in this trip.
  struct Loop {
    bool together;
    Threads broken;
    Threads continued;
  };
  /// Where a statement stands.
  struct Place {
    int depth;
    bool together;  ///< Every thread of the block is here, so barriers may be too.
    bool last;      ///< No barrier comes later, so any thread may return.
    std::shared_ptr<Loop> loop;
  };
  struct Variable {
    std::shared_ptr<kernel::Variable> traced;
    std::shared_ptr<std::vector<Bits>> host;
  };

  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }
  template <class T>
  T any_of(const std::vector<T>& choices) {
    return choices[below(static_cast<int>(choices.size()))];
  }

  // values.cpp
  DType any_dtype();
  int any_lanes() { return any_of({1, 1, 1, 1, 2, 2, 4, 4, 8}); }
  kernel::Combine any_combiner(DType dtype);
  Term any_constant(Type type);
  Term fresh(Type type);
  Term operand(Type type);
  Term with_lanes(const Term& x, int lanes);
  Term convert(Term x, DType dtype);
  Term without_nan(const Term& x);
  /// An i32 from 0 to `limit - 1`.
  Term small(int limit, bool uniform = false);
  Term condition(bool uniform = false);
  Term integer_operation(const Term& a);
  Term float_operation(const Term& a);
  Term reshape(const Term& a);
  Term operation();
  void observe(const Term& x);

  // memory.cpp
  void make_arrays();
  Term first_owned(const Array& array, const Term& in_block);
  void access_own();
  void access_neighbours();
  void exchange();
  void atomic();
  void subgroup_operation();

  // control.cpp
  void locate_threads();
  Variable declare(const Term& initial);
  Term read(const Variable& variable);
  void write(const Variable& variable, const Term& value);
  void branch(const Place& place);
  void loop(const Place& place);
  void leave(const Place& place);
  void statement(const Place& place);
  void statements(const Place& place, int count);

  const Plan& plan_;
  const Buffers buffers_;
  Model& model_;
  std::mt19937_64 random_;
  Term in_block_;  // The thread's number.
  Term block_;
  std::vector<Array> arrays_;  // Of which each thread owns a part.
  std::vector<Term> visible_;
  std::vector<Variable> variables_;
  std::vector<std::string_view> rows_;
};

}  // namespace heddle::test
