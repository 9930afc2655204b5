// A function's body in PTX, as it is being written.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace heddle::codegen::ptx {

/// A register such as "%r7", or a literal.
using Operand = std::string;
using Operands = std::vector<Operand>;

inline bool is_register(const Operand& operand) { return operand.starts_with('%'); }

/// The kinds of register. They hold bits: each instruction says what those mean.
enum class Width : std::uint8_t { predicate, b16, b32, b64 };

/// "pred", "b32" and so on.
const char* suffix(Width width);

class Assembly {
 public:
  /// A register that nothing has written.
  Operand fresh(Width width);

  /// The result of an instruction that has no effect, on operands that keep their values for the
  /// rest of the scope. It is written once in a scope, and dropped if nothing uses it.
  Operand compute(Width width, const std::string& opcode, const Operands& inputs);

  /// An instruction that stays as and where it is. A guard is a predicate, with "!" to negate it.
  void emit(const std::string& opcode, const Operands& operands, const Operand& guard = "");
  void emit_text(const std::string& text);
  void move(Width width, const Operand& to, const Operand& from);

  std::string new_label();
  void place(const std::string& label);

  /// Runs `write` for code that may be skipped or repeated, so that later code reuses none of it.
  void scope(const std::function<void()>& write);

  /// The registers' declarations, then the instructions.
  std::string text() const;

 private:
  struct Line {
    std::string text;
    Operand result;  // Set where that is all that the line is for.
  };

  void add_line(const std::string& text, const Operand& result = "");

  std::array<int, 4> registers_{};  // For each `Width`.
  int labels_ = 0;
  std::vector<Line> lines_;
  std::vector<std::map<std::string, Operand>> scopes_{1};
};

/// "{a, b}"
Operand braced(const Operands& operands);

}  // namespace heddle::codegen::ptx
