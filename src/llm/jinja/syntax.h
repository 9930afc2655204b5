// The syntax tree. Beside each kind is what a node of that kind holds.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "llm/jinja/value.h"

namespace heddle::llm::jinja {

enum class NodeKind {
  literal,      ///< value
  variable,     ///< name
  list,         ///< items...
  tuple,        ///< items...
  dict,         ///< key, value, key, value...
  attribute,    ///< name; object
  item,         ///< object, key
  slice,        ///< object, start, stop, step
  call,         ///< function, arguments...
  filter,       ///< name; subject, arguments...
  test,         ///< name; subject, arguments...
  keyword,      ///< name; the argument's value, which a macro's parameter may lack
  arithmetic,   ///< name (the operator); left, right
  sign,         ///< name (+ or -); operand
  comparison,   ///< first operand, then a keyword (the operator and its right side) for each link
  logical_not,  ///< operand
  logical_and,  ///< left, right
  logical_or,   ///< left, right
  conditional,  ///< condition, if true, if false
  capture,      ///< a block, whose output is the value

  block,   ///< statements...
  output,  ///< expression
  branch,  ///< condition, block, condition, block...
  loop,    ///< target, sequence, condition, block, else block
  assign,  ///< target, value
  macro,   ///< name; a keyword for each parameter, then the block
  stop_loop,
  skip_iteration,
};

struct Node {
  NodeKind kind = NodeKind::block;
  int line = 0;
  std::string name;
  Value value;
  std::vector<Node> children;
  int height = 1;

  /// Appends a child. Throws `ValueError` where the tree would pass the limit on depth.
  Node& add(Node child);
};

/// In Jinja, a name that a scope sets before it reads it hides the context's from the scope's very
/// start, for inner loops and macros too. This opens the scope by setting such names to undefined.
void declare_variables(Node& root);

/// The template as a block. Throws `ValueError` or `UnsupportedError`, naming the line.
Node parse(std::string_view source);

}  // namespace heddle::llm::jinja
