// Branches and loops on the device. Their bodies are traced once.
#pragma once

#include <heddle/kernel/value.h>

namespace heddle::kernel {

namespace detail {

void open_if(const Input& condition);
void open_else();
void open_while(Location where);
void open_while_body(const Input& condition);
Handle open_for(const Input& begin, const Input& end, const Input& step, std::optional<Type> type,
                int unroll);
/// Throws if the open branch has done nothing.
void require_work(Location where);
void close_region();
/// Notes that C++ left a region without closing it; tracing throws at its next step.
void abandon_region(Location where) noexcept;

template <class Body>
void trace_branch(Body& body, Location where) {
  body();
  // A body that neither captures nor traces anything is most likely `[&] { return; }`.
  if constexpr (std::is_empty_v<Body>) require_work(where);
}

}  // namespace detail

template <class Then>
void if_(const Operand<>& condition, Then&& then) {
  detail::open_if(condition);
  detail::trace_branch(then, condition.where);
  detail::close_region();
}

template <class Then, class Else>
void if_(const Operand<>& condition, Then&& then, Else&& otherwise) {
  detail::open_if(condition);
  detail::trace_branch(then, condition.where);
  detail::open_else();
  detail::trace_branch(otherwise, condition.where);
  detail::close_region();
}

/// Runs `body` while `test()`, which returns a traced bool, holds.
template <class Test, class Body>
void while_(Test&& test, Body&& body, Location where = {}) {
  detail::open_while(where);
  detail::open_while_body(Operand<>(test(), where));
  body();
  detail::close_region();
}

/// Where the condition holds, these leave the innermost device loop, go on to its next trip, or end
/// the thread. A native loop is no device loop. Threads that leave reach no later barrier, so all
/// must agree where one follows.
void break_if(const Operand<>& condition);
void continue_if(const Operand<>& condition);
void return_if(const Operand<>& condition);

/// A counted loop on the device, for `for (auto i : range(...))`. A native `break` or `return`
/// inside it is an error.
template <class T>
class Range {
 public:
  Range(const Operand<T>& begin, const Operand<T>& end, const Operand<T>& step, int unroll = 0)
      : begin_(begin), end_(end), step_(step), unroll_(unroll) {}

  /// Asks the compiler to unroll by `factor`; 1 forbids it. It has no effect on a loop that
  /// `break_if` or `return_if` can leave.
  Range unroll(int factor) const { return {begin_, end_, step_, factor}; }

  class Iterator {
   public:
    Iterator(detail::Handle counter, Location where) : counter_(counter), where_(where) {}
    Iterator(const Iterator&) = delete;
    Iterator& operator=(const Iterator&) = delete;
    ~Iterator() {
      if (open_) detail::abandon_region(where_);
    }
    Val<T> operator*() const { return Val<T>(counter_); }
    void operator++() {
      open_ = false;
      detail::close_region();
    }
    bool operator!=(std::nullptr_t) const { return open_; }

   private:
    detail::Handle counter_;
    Location where_;
    bool open_ = true;
  };

  Iterator begin() const {
    return {detail::open_for(begin_, end_, step_, detail::Traits<T>::type, unroll_), end_.where};
  }
  std::nullptr_t end() const { return nullptr; }

 private:
  Operand<T> begin_;
  Operand<T> end_;
  Operand<T> step_;
  int unroll_;
};

/// Counts in signed integers from `begin` while below `end`. The step must be positive, and
/// `end + step` must fit the type.
template <class A, class B, class C = int>
  requires(Traced<C> || Element<C>)
auto range(const A& begin, const B& end, const C& step = 1, Location at = {}) {
  using Given = detail::Common<A, B, C>;
  constexpr bool host_size = !(Traced<A> || Traced<B> || Traced<C>) && std::is_unsigned_v<Given>;
  using T = std::conditional_t<host_size, std::int64_t, Given>;
  return Range<T>({begin, at}, {end, at}, {step, at});
}
template <class B>
auto range(const B& end, Location at = {}) {
  return range(0, end, 1, at);
}

}  // namespace heddle::kernel
