// What samples and batches are made of.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle::data {

/// What JSON can hold, or a tensor. Copies are independent, but share their tensors.
///
///   Sample sample{{"image", pixels}, {"label", 3}, {"tags", Value::List{"cat", "indoors"}}};
///   sample.set("label", sample["label"].integer() + 1);
class Value {
 public:
  enum class Kind : std::uint8_t { null, boolean, integer, real, text, tensor, list, record };
  using List = std::vector<Value>;
  /// A record's, in order. Each has a name of its own.
  using Fields = std::vector<std::pair<std::string, Value>>;

  /// Null, which stands for a missing value.
  Value() = default;
  /// Throws `ValueError` for an integer past i64.
  template <Element T>
  Value(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      held_ = number;
    } else if constexpr (std::is_integral_v<T>) {
      held_ = std::is_signed_v<T> ? static_cast<std::int64_t>(+number) : narrow(number);
    } else {
      held_ = static_cast<double>(number);
    }
  }
  Value(std::string text) : held_(std::move(text)) {}
  Value(const char* text) : held_(std::string(text)) {}
  /// Throws `ValueError` if it is undefined.
  Value(Tensor tensor);
  Value(List list) : held_(std::move(list)) {}
  Value(Fields fields) : held_(std::move(fields)) {}
  Value(std::initializer_list<std::pair<std::string, Value>> fields);

  Kind kind() const { return static_cast<Kind>(held_.index()); }
  bool is_null() const { return kind() == Kind::null; }

  // Each throws `ValueError` for another kind.

  bool boolean() const;
  std::int64_t integer() const;
  /// Takes an integer too.
  double real() const;
  const std::string& text() const;
  const Tensor& tensor() const;
  const List& list() const;
  const Fields& fields() const;

  /// A record's field. Throws `ValueError`, with the names that there are, where it is absent.
  const Value& operator[](std::string_view name) const;
  /// A list's item. Throws `IndexError` past its end.
  const Value& operator[](std::int64_t index) const;
  bool contains(std::string_view name) const;
  /// Replaces a record's field, or adds it at the end. Null becomes a record.
  void set(std::string_view name, Value value);

 private:
  friend struct Access;
  static std::int64_t narrow(std::uint64_t number);
  template <Kind Wanted>
  const auto& as() const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, Tensor, List, Fields> held_;
  std::shared_ptr<const void> binding_;
};

/// One item of a dataset, which by custom is a record.
using Sample = Value;
/// Samples that have been collated: a record with their fields, each for all of them.
using Batch = Value;

}  // namespace heddle::data
