#pragma once

#include "llm/jinja/lexer.h"
#include "llm/jinja/syntax.h"

namespace heddle::llm::jinja {

/// A cursor over tokens that parses expressions, by recursive descent.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(std::size_t ahead = 0) const;
  const Token& next();
  /// Whether a name or a symbol is spelled `text`.
  bool sees(std::string_view text, std::size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const Token& expect(TokenKind kind, std::string_view description);
  [[noreturn]] void fail_expecting(std::string_view description) const;

  Node node(NodeKind kind, std::string name = "") const;
  Node literal(Value value) const;

  Node expression();
  /// One expression, or several with commas. `for` and `if` leave the word "if" alone.
  Node tuple(bool allow_conditional = true);
  /// Applies `name(arguments) | name...` to `subject`.
  Node filters(Node subject);

  /// Counts one level of the parser's own recursion while it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

 private:
  Node wrap(NodeKind kind, Node child, std::string name = "") const;
  Node disjunction();
  Node conjunction();
  Node negation();
  Node comparison();
  Node binary(std::size_t level);
  Node unary(bool with_filters);
  Node primary();
  Node number();
  Node collection(NodeKind kind, std::string_view closer);
  Node postfix(Node subject);
  Node subscript(Node subject);
  Node test(Node subject);
  /// Adds the arguments that follow an opening bracket.
  Node with_arguments(Node callee);

  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace heddle::llm::jinja
