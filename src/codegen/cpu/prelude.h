#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/cpu.h"

namespace heddle::codegen::cpu {

/// The typedefs and helper functions that a kernel's C needs, each written at its first use.
///
/// Helpers are templates over a type T, in which `$` and a letter name a type with T's lanes:
///
///   $T  T itself    $E  its element     $I, $U  signed and unsigned integers of that size
///   $B  i32 (a mask: -1 or 0)   $W  u32   $H  u16   $C  u8   $L  i64   $F  f32   $D  f64
///
/// `$N` is the number of lanes and `$S` the element's size. `@name` is that helper for T, and
/// `@name.B` that for `$B`.
class Prelude {
 public:
  explicit Prelude(InstructionSet set) : set_(set) {}

  /// A bool vector is a mask, and floats narrower than f32 are their bits.
  std::string type_name(Type type);
  std::string helper(std::string_view name, Type type);
  /// Spells out a template's text for `type`.
  std::string expand(std::string_view text, Type type);

  const std::string& text() const { return text_; }

 private:
  InstructionSet set_;
  std::set<std::string> written_;
  std::string text_;
};

/// A function that any compiler can build for any processor.
struct Helper {
  std::string_view name;
  std::string_view result;
  std::string_view parameters;
  std::string_view body;
};

/// The helper of that name, or null.
const Helper* find_helper(std::string_view name);

/// A faster body for a helper: `prefix __builtin_ia32_builtin(arguments);`.
struct Builtin {
  std::string prefix;
  std::string builtin;
  std::string arguments;
};

/// The bodies that `set` offers. Compilers differ in their builtins, so the first known one counts.
std::vector<Builtin> find_builtins(std::string_view name, Type type, InstructionSet set);

}  // namespace heddle::codegen::cpu
