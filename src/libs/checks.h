// Checks of a library call's arguments.
#pragma once

#include <initializer_list>
#include <string_view>

#include <heddle/runtime.h>

namespace heddle::libs {

/// In a shape that is asked for: any size.
inline constexpr std::int64_t kAny = -1;

/// Each check throws `ValueError` with the operation's and the argument's names.
class Checks {
 public:
  Checks(std::string_view operation, const Stream& stream)
      : operation_(operation), device_(stream.device()) {}

  void array(std::string_view name, const View& view, const Shape& shape,
             std::initializer_list<DType> dtypes) const;
  /// An array of f32, f16 or bf16.
  void floats(std::string_view name, const View& view, const Shape& shape) const {
    array(name, view, shape, {DType::f32, DType::f16, DType::bf16});
  }
  /// The same, or of f64.
  void any_floats(std::string_view name, const View& view, const Shape& shape) const {
    array(name, view, shape, {DType::f32, DType::f16, DType::bf16, DType::f64});
  }
  /// An array of i32 or i64.
  void indices(std::string_view name, const View& view, const Shape& shape) const {
    array(name, view, shape, {DType::i32, DType::i64});
  }
  /// An array of any dtype that is neither complex nor fp8.
  void numbers(std::string_view name, const View& view, const Shape& shape) const;
  /// The axis, counted from the front. Throws `IndexError`.
  int axis(const View& view, int axis) const;
  /// An array of any shape that is not complex.
  void reals(std::string_view name, const View& view) const;
  /// No two elements of `out` are one, and it shares no memory with `inputs`, or with `in_place`
  /// unless it is that very view. Undefined views are passed over.
  void writable(std::string_view name, const View& out, std::initializer_list<const View*> inputs,
                const View& in_place = {}) const;

 private:
  void present(std::string_view name, const View& view) const;

  std::string_view operation_;
  Device device_;
};

}  // namespace heddle::libs
