// Branches, loops and register arrays: all that writes a register more than once.
#include <algorithm>
#include <utility>

#include "codegen/ptx/printer.h"

namespace heddle::codegen::ptx {

using ir::Node;
using ir::Op;
using ir::ValueId;

/// The moves happen at once, so a source that one of them overwrites is copied first.
void Printer::carry(std::span<const ValueId> to, std::span<const ValueId> from) {
  struct Move {
    Width width;
    Operand to;
    Operand from;
  };
  std::vector<Move> moves;
  for (std::size_t i = 0; i < to.size(); ++i) {
    for (std::size_t word = 0; word < words_[to[i]].size(); ++word) {
      Move move{width(to[i]), words_[to[i]][word], words_[from[i]][word]};
      if (move.to != move.from) moves.push_back(std::move(move));
    }
  }
  for (auto move = moves.begin(); move != moves.end(); ++move) {
    if (std::ranges::find(moves.begin(), move, move->from, &Move::to) == move) continue;
    const Operand copy = out_.fresh(move->width);
    out_.move(move->width, copy, std::exchange(move->from, copy));
  }
  for (const Move& move : moves) out_.move(move.width, move.to, move.from);
}

/// The registers of each result hold the carried value all along.
void Printer::enter_loop(const Node& node) {
  const std::size_t count = node.results.size();
  for (std::size_t i = 0; i < count; ++i) {
    words_[node.results[i]] = fresh_words(type(node.results[i]));
    for (const ir::Region& region : node.regions)
      words_[std::span(region.arguments).last(count)[i]] = words_[node.results[i]];
  }
  carry(node.results, std::span(node.operands).last(count));
}

void Printer::print_if(const Node& node) {
  for (const ValueId result : node.results) words_[result] = fresh_words(type(result));
  const auto print_branch = [&](const ir::Region& region) {
    print_region(region);
    carry(node.results, region.yields);
  };
  const bool has_else = !node.regions[1].nodes.empty() || !node.results.empty();
  const std::string end = out_.new_label();
  const std::string otherwise = has_else ? out_.new_label() : end;
  out_.emit("bra", {otherwise}, "!" + scalar(node.operands[0]));
  out_.scope([&] {
    print_branch(node.regions[0]);
    if (has_else) out_.emit("bra.uni", {end});
  });
  if (has_else) {
    out_.place(otherwise);
    out_.scope([&] { print_branch(node.regions[1]); });
  }
  out_.place(end);
}

/// The test stands before the loop and at its foot, so that a trip takes one branch.
void Printer::print_for(const Node& node) {
  const ir::Region& body = node.regions[0];
  const ValueId counter = body.arguments[0];
  const DType dtype = type(counter).dtype;
  const auto is_inside = [&](const Operand& position) {
    return arithmetic(out_, Op::less, dtype, {position, scalar(node.operands[1])});
  };
  enter_loop(node);
  words_[counter] = fresh_words(dtype);
  carry({&counter, 1}, {node.operands.data(), 1});
  const std::string top = out_.new_label();
  const std::string end = out_.new_label();
  out_.emit("bra", {end}, "!" + is_inside(scalar(node.operands[0])));
  out_.place(top);
  out_.scope([&] {
    if (node.attributes[0] == 1) out_.emit(".pragma", {"\"nounroll\""});
    print_region(body);
    const Operand next =
        arithmetic(out_, Op::add, dtype, {scalar(counter), scalar(node.operands[2])});
    const Operand again = is_inside(next);
    carry(node.results, body.yields);
    out_.move(width(counter), scalar(counter), next);
    out_.emit("bra", {top}, again);
  });
  out_.place(end);
}

void Printer::print_while(const Node& node) {
  const ir::Region& test = node.regions[0];
  const ir::Region& body = node.regions[1];
  enter_loop(node);
  const std::string top = out_.new_label();
  const std::string end = out_.new_label();
  out_.place(top);
  out_.scope([&] {
    print_region(test);
    const Operand again = out_.fresh(Width::predicate);
    out_.move(Width::predicate, again, scalar(test.yields[0]));
    carry(node.results, std::span(test.yields).subspan(1));
    out_.emit("bra", {end}, "!" + again);
  });
  out_.scope([&] {
    print_region(body);
    carry(node.results, body.yields);
    out_.emit("bra.uni", {top});
  });
  out_.place(end);
}

/// An array's words are those of its elements, end to end.
void Printer::print_register_array(const Node& node) {
  if (node.op == Op::registers) {
    Operands& array = words_[node.result()] = {};
    const Operand zero = literal(out_, type(node.result()).dtype, 0);
    for (int i = 0; i < node.attributes[0]; ++i) {
      for (const Operand& word : fresh_words(type(node.result()))) {
        out_.move(width(node.result()), word, zero);
        array.push_back(word);
      }
    }
    return;
  }
  const bool reading = node.op == Op::read_register;
  const ValueId value = reading ? node.result() : node.operands[1];
  if (reading) words_[value] = fresh_words(type(value));
  const Operands& words = words_[value];
  for (std::size_t i = 0; i < words.size(); ++i) {
    const Operand& element = words_[node.operands[0]].at(node.attributes[0] * words.size() + i);
    out_.move(width(value), reading ? words[i] : element, reading ? element : words[i]);
  }
}

}  // namespace heddle::codegen::ptx
