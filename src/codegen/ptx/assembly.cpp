#include "codegen/ptx/assembly.h"

#include <fmt/ranges.h>

#include <ranges>
#include <string_view>
#include <unordered_set>

namespace heddle::codegen::ptx {
namespace {

constexpr std::array kPrefixes{"%p", "%h", "%r", "%rd"};

void note_registers(std::string_view text, std::unordered_set<std::string_view>& registers) {
  for (std::size_t at = text.find('%'); at != std::string_view::npos; at = text.find('%', at + 1))
    registers.insert(text.substr(at, text.find_first_of(" ,;+]}", at) - at));
}

}  // namespace

const char* suffix(Width width) {
  return std::array{"pred", "b16", "b32", "b64"}.at(static_cast<std::size_t>(width));
}

Operand braced(const Operands& operands) {
  return fmt::format("{{{}}}", fmt::join(operands, ", "));
}

Operand Assembly::fresh(Width width) {
  const auto kind = static_cast<std::size_t>(width);
  return fmt::format("{}{}", kPrefixes.at(kind), registers_.at(kind)++);
}

Operand Assembly::compute(Width width, const std::string& opcode, const Operands& inputs) {
  const std::string list = fmt::format("{}", fmt::join(inputs, ", "));
  const std::string key = opcode + " " + list;
  for (const auto& scope : scopes_) {
    if (const auto known = scope.find(key); known != scope.end()) return known->second;
  }
  Operand result = fresh(width);
  add_line(fmt::format("{} {}, {};", opcode, result, list), result);
  scopes_.back().emplace(key, result);
  return result;
}

void Assembly::emit(const std::string& opcode, const Operands& operands, const Operand& guard) {
  add_line(fmt::format("{}{} {};", guard.empty() ? "" : "@" + guard + " ", opcode,
                       fmt::join(operands, ", ")));
}

void Assembly::emit_text(const std::string& text) { add_line(text); }

void Assembly::move(Width width, const Operand& to, const Operand& from) {
  if (to != from) emit(fmt::format("mov.{}", suffix(width)), {to, from});
}

std::string Assembly::new_label() { return fmt::format("$L{}", labels_++); }

void Assembly::place(const std::string& label) { add_line(label + ":"); }

void Assembly::scope(const std::function<void()>& write) {
  scopes_.emplace_back();
  write();
  scopes_.pop_back();
}

void Assembly::add_line(const std::string& text, const Operand& result) {
  lines_.push_back({std::string(2 * scopes_.size(), ' ') + text + "\n", result});
}

std::string Assembly::text() const {
  std::unordered_set<std::string_view> used;
  std::vector<std::string_view> kept;
  for (const Line& line : lines_ | std::views::reverse) {
    if (!line.result.empty() && !used.contains(line.result)) continue;
    note_registers(line.text, used);
    kept.push_back(line.text);
  }
  std::string text;
  for (std::size_t kind = 0; kind < registers_.size(); ++kind) {
    if (registers_[kind] == 0) continue;
    text += fmt::format("  .reg .{} {}<{}>;\n", suffix(static_cast<Width>(kind)), kPrefixes[kind],
                        registers_[kind]);
  }
  for (const std::string_view line : kept | std::views::reverse) text += line;
  return text;
}

}  // namespace heddle::codegen::ptx
