#include "llm/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/jinja/limits.h"

namespace heddle::llm::jinja {

Node& Node::add(Node child) {
  HEDDLE_REQUIRE(child.height < kMaxDepth, "line {}: an expression is more than {} deep", line,
                 kMaxDepth);
  height = std::max(height, child.height + 1);
  children.push_back(std::move(child));
  return *this;
}

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  HEDDLE_REQUIRE(++depth_ <= kMaxNesting, "line {}: the template is nested more than {} deep",
                 parser.peek().line, kMaxNesting);
}

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool ExpressionParser::sees(std::string_view text, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::name || token.kind == TokenKind::symbol) && token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(io::quote(text));
}

const Token& ExpressionParser::expect(TokenKind kind, std::string_view description) {
  if (peek().kind != kind) fail_expecting(description);
  return next();
}

void ExpressionParser::fail_expecting(std::string_view description) const {
  fail("line {}: expected {}, not {}", peek().line, description,
       peek().kind == TokenKind::end ? "the end of the template" : io::quote(peek().text));
}

Node ExpressionParser::node(NodeKind kind, std::string name) const {
  return {kind, peek().line, std::move(name)};
}

Node ExpressionParser::literal(Value value) const {
  return {NodeKind::literal, peek().line, "", std::move(value)};
}

Node ExpressionParser::wrap(NodeKind kind, Node child, std::string name) const {
  Node parent = node(kind, std::move(name));
  parent.add(std::move(child));
  return parent;
}

Node ExpressionParser::tuple(bool allow_conditional) {
  const auto item = [&] { return allow_conditional ? expression() : disjunction(); };
  Node result = item();
  if (sees(",")) result = wrap(NodeKind::tuple, std::move(result));
  while (accept(",") && peek().kind != TokenKind::tag_end && !sees(")")) result.add(item());
  return result;
}

Node ExpressionParser::expression() {
  const Nesting nesting(*this);
  Node result = disjunction();
  while (accept("if")) {
    Node choice = wrap(NodeKind::conditional, disjunction());
    choice.add(std::move(result));
    choice.add(accept("else") ? expression() : literal(Value::undefined("an `if` has no `else`")));
    result = std::move(choice);
  }
  return result;
}

Node ExpressionParser::disjunction() {
  Node result = conjunction();
  while (accept("or")) {
    result = wrap(NodeKind::logical_or, std::move(result));
    result.add(conjunction());
  }
  return result;
}

Node ExpressionParser::conjunction() {
  Node result = negation();
  while (accept("and")) {
    result = wrap(NodeKind::logical_and, std::move(result));
    result.add(negation());
  }
  return result;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(*this);
  return wrap(NodeKind::logical_not, negation());
}

Node ExpressionParser::comparison() {
  Node chain = wrap(NodeKind::comparison, binary(0));
  while (sees("==") || sees("!=") || sees("<") || sees("<=") || sees(">") || sees(">=") ||
         sees("in") || (sees("not") && sees("in", 1))) {
    std::string op = accept("not") ? "not " : "";
    op += next().text;
    chain.add(wrap(NodeKind::keyword, binary(0), op));
  }
  return std::move(chain.children.size() == 1 ? chain.children[0] : chain);
}

Node ExpressionParser::binary(std::size_t level) {
  // From the loosest to the tightest. In Jinja, all of them group to the left.
  static const std::vector<std::vector<std::string_view>> kLevels{
      {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == kLevels.size()) return unary(true);
  Node result = binary(level + 1);
  while (std::ranges::any_of(kLevels[level], [&](std::string_view op) { return sees(op); })) {
    result = wrap(NodeKind::arithmetic, std::move(result), next().text);
    result.add(binary(level + 1));
  }
  return result;
}

Node ExpressionParser::unary(bool with_filters) {
  Node result{};
  if (sees("-") || sees("+")) {
    const Nesting nesting(*this);
    result = node(NodeKind::sign, next().text);
    result.add(unary(false));
  } else {
    result = postfix(primary());
  }
  while (with_filters) {
    if (accept("|")) {
      result = filters(std::move(result));
    } else if (accept("is")) {
      result = test(std::move(result));
    } else if (accept("(")) {
      result = with_arguments(wrap(NodeKind::call, std::move(result)));
    } else {
      break;
    }
  }
  return result;
}

Node ExpressionParser::primary() {
  if (accept("true") || accept("True")) return literal(Value(true));
  if (accept("false") || accept("False")) return literal(Value(false));
  if (accept("none") || accept("None")) return literal(Value());
  if (peek().kind == TokenKind::name) return node(NodeKind::variable, next().text);
  if (peek().kind == TokenKind::number) return number();
  if (peek().kind == TokenKind::string) {
    std::string text;
    while (peek().kind == TokenKind::string) text += next().text;
    return literal(Value(std::move(text)));
  }
  if (accept("[")) return collection(NodeKind::list, "]");
  if (accept("{")) return collection(NodeKind::dict, "}");
  if (!accept("(")) fail_expecting("an expression");
  Node result = sees(")") ? node(NodeKind::tuple) : tuple();
  expect(")");
  return result;
}

Node ExpressionParser::number() {
  const std::string& text = expect(TokenKind::number, "a number").text;
  const auto convert = [&](auto value) {
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      refuse(fmt::format("line {}: a number as large as {}", peek().line, io::quote(text)));
    }
    return literal(Value(value));
  };
  return text.find_first_of(".eE") == text.npos ? convert(std::int64_t{0}) : convert(0.0);
}

Node ExpressionParser::collection(NodeKind kind, std::string_view closer) {
  Node result = node(kind);
  while (!accept(closer)) {
    result.add(expression());
    if (kind == NodeKind::dict) {
      expect(":");
      result.add(expression());
    }
    if (!sees(closer)) expect(",");
  }
  return result;
}

Node ExpressionParser::postfix(Node subject) {
  while (true) {
    if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (accept("(")) {
      subject = with_arguments(wrap(NodeKind::call, std::move(subject)));
    } else if (!accept(".")) {
      return subject;
    } else if (peek().kind == TokenKind::number) {
      subject = wrap(NodeKind::item, std::move(subject));
      subject.add(number());
    } else {
      subject =
          wrap(NodeKind::attribute, std::move(subject), expect(TokenKind::name, "a name").text);
    }
  }
}

Node ExpressionParser::subscript(Node subject) {
  const auto part = [&] { return sees(":") || sees("]") ? literal(Value()) : expression(); };
  Node result = wrap(NodeKind::item, std::move(subject));
  result.add(sees(":") ? part() : expression());
  if (accept(":")) {
    result.kind = NodeKind::slice;
    result.add(part());
    result.add(accept(":") ? part() : literal(Value()));
  }
  expect("]");
  return result;
}

Node ExpressionParser::filters(Node subject) {
  do {
    subject = wrap(NodeKind::filter, std::move(subject), expect(TokenKind::name, "a filter").text);
    if (accept("(")) subject = with_arguments(std::move(subject));
  } while (accept("|"));
  return subject;
}

Node ExpressionParser::test(Node subject) {
  const bool negated = accept("not");
  Node result = wrap(NodeKind::test, std::move(subject), expect(TokenKind::name, "a test").text);
  const TokenKind kind = peek().kind;
  const bool has_operand =
      kind == TokenKind::string || kind == TokenKind::number || sees("[") || sees("{") ||
      (kind == TokenKind::name && !sees("else") && !sees("or") && !sees("and"));
  if (accept("(")) {
    result = with_arguments(std::move(result));
  } else if (has_operand) {
    result.add(postfix(primary()));
  }
  if (negated) return wrap(NodeKind::logical_not, std::move(result));
  return result;
}

Node ExpressionParser::with_arguments(Node callee) {
  while (!accept(")")) {
    if (sees("*") || sees("**")) refuse(fmt::format("line {}: unpacking arguments", peek().line));
    if (peek().kind == TokenKind::name && sees("=", 1)) {
      const std::string& name = next().text;
      next();
      callee.add(wrap(NodeKind::keyword, expression(), name));
    } else {
      callee.add(expression());
    }
    if (!sees(")")) expect(",");
  }
  return callee;
}

}  // namespace heddle::llm::jinja
