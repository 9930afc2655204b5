// Statements.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/jinja/expression_parser.h"
#include "llm/jinja/limits.h"
#include "llm/unicode.h"

namespace heddle::llm::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Reads statements up to a tag that opens with one of `closers`, and stops before that word.
  Node block(const std::vector<std::string_view>& closers) {
    const Nesting nesting(*this);
    Node result = node(NodeKind::block);
    while (peek().kind != TokenKind::end) {
      const Token& token = next();
      if (token.kind == TokenKind::text) {
        result.add(output(literal(Value(token.text))));
        continue;
      }
      if (token.kind == TokenKind::output_start) {
        result.add(output(tuple()));
      } else if (std::ranges::any_of(closers, [&](std::string_view word) { return sees(word); })) {
        return result;
      } else {
        result.add(statement());
      }
      end_tag();
    }
    if (!closers.empty()) fail_expecting(io::quote(closers.back()));
    return result;
  }

 private:
  void end_tag() { expect(TokenKind::tag_end, "the end of the tag"); }
  const std::string& name() { return expect(TokenKind::name, "a name").text; }

  Node output(Node value) const {
    Node result{NodeKind::output, value.line};
    result.add(std::move(value));
    return result;
  }

  Node body(const std::vector<std::string_view>& closers) {
    accept(":");
    end_tag();
    return block(closers);
  }

  /// A body that `break` and `continue` cannot leave, with its closing word.
  Node closed_body(std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node result = body({closer});
    in_loop_ = was_in_loop;
    next();
    return result;
  }

  Node capture(std::string_view closer) {
    Node result = node(NodeKind::capture);
    result.add(closed_body(closer));
    return result;
  }

  Node statement() {
    if (accept("if")) return branch();
    if (accept("for")) return loop();
    if (accept("set")) return assignment();
    if (accept("macro")) return macro();
    if (accept("filter")) return output(filtered_capture("endfilter"));
    // transformers marks the assistant's words with this; the text is unchanged.
    if (accept("generation")) return output(capture("endgeneration"));
    if (in_loop_ && accept("break")) return node(NodeKind::stop_loop);
    if (in_loop_ && accept("continue")) return node(NodeKind::skip_iteration);
    for (const char* tag :
         {"call", "with", "include", "import", "from", "extends", "block", "autoescape", "print"}) {
      if (sees(tag)) refuse(fmt::format("line {}: the tag '{}'", peek().line, tag));
    }
    fail_expecting("a tag that is valid here");
  }

  Node branch() {
    Node result = node(NodeKind::branch);
    do {
      result.add(tuple(false));
      result.add(body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) result.add(literal(Value(true))).add(body({"endif"}));
    next();
    return result;
  }

  Node target() {
    const Nesting nesting(*this);
    Node names = node(NodeKind::tuple);
    bool has_comma = false;
    do {
      if (accept("(")) {
        names.add(target());
        expect(")");
      } else {
        names.add(node(NodeKind::variable, name()));
      }
      has_comma = has_comma || sees(",");
    } while (accept(",") && !sees(")"));
    return std::move(has_comma ? names : names.children[0]);
  }

  Node loop() {
    Node result = node(NodeKind::loop);
    result.add(target());
    expect("in");
    result.add(tuple(false));
    result.add(accept("if") ? expression() : literal(Value(true)));
    if (sees("recursive")) refuse(fmt::format("line {}: a recursive loop", peek().line));
    const bool was_in_loop = std::exchange(in_loop_, true);
    result.add(body({"else", "endfor"}));
    in_loop_ = was_in_loop;
    result.add(accept("else") ? body({"endfor"}) : node(NodeKind::block));
    next();
    return result;
  }

  Node assignment() {
    Node result = node(NodeKind::assign);
    Node destination = target();
    if (destination.kind == NodeKind::variable && accept(".")) {
      Node attribute = node(NodeKind::attribute, name());
      attribute.add(std::move(destination));
      destination = std::move(attribute);
    }
    result.add(std::move(destination));
    result.add(accept("=")   ? tuple()
               : accept("|") ? filtered_capture("endset")
                             : capture("endset"));
    return result;
  }

  // The filters are written before the text that they apply to.
  Node filtered_capture(std::string_view closer) {
    Node chain = filters(literal(Value()));
    return with_subject(std::move(chain), capture(closer));
  }

  static Node with_subject(Node chain, Node subject) {
    if (chain.kind != NodeKind::filter) return subject;
    Node result{NodeKind::filter, chain.line, chain.name};
    result.add(with_subject(std::move(chain.children[0]), std::move(subject)));
    for (std::size_t i = 1; i < chain.children.size(); ++i)
      result.add(std::move(chain.children[i]));
    return result;
  }

  Node macro() {
    Node result = node(NodeKind::macro, name());
    expect("(");
    while (!accept(")")) {
      Node parameter = node(NodeKind::keyword, name());
      if (accept("=")) parameter.add(expression());
      result.add(std::move(parameter));
      if (!sees(")")) expect(",");
    }
    result.add(closed_body("endmacro"));
    return result;
  }

  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) {
  HEDDLE_REQUIRE(source.size() <= kMaxSourceBytes, "the source has {} bytes, and the limit is {}",
                 source.size(), kMaxSourceBytes);
  require_utf8(source, "the source");
  Node root = StatementParser(tokenize(source)).block({});
  declare_variables(root);
  return root;
}

}  // namespace heddle::llm::jinja
