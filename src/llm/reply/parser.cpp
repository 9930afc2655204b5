#include <heddle/llm/reply.h>

#include <optional>
#include <random>
#include <utility>

#include "llm/reply/calls.h"

namespace heddle::llm {

Reply& Reply::operator+=(const Reply& more) {
  reasoning += more.reasoning;
  content += more.content;
  const std::size_t count = more.tool_calls.size();  // `more` may be this one.
  for (std::size_t i = 0; i < count; ++i) tool_calls.push_back(more.tool_calls[i]);
  return *this;
}

/// Takes one byte at a time, so where the text is cut cannot matter.
class ReplyParser::Reader {
 public:
  Reader(const reply::Format& format, reply::ToolSchemas tools)
      : format_(format), tools_(std::make_shared<const reply::ToolSchemas>(std::move(tools))) {
    if (format.reasoning == reply::Reasoning::open) enter(Part::reasoning);
    if (format.reasoning == reply::Reasoning::possible) part_ = Part::opening;
  }

  void push(char c) {
    if (call_) {
      if (call_->push(c)) end_call(call_->read(*tools_));
    } else if (part_ == Part::opening) {
      push_opening(c);
    } else if (part_ == Part::reasoning) {
      if (completes(reply::kThinkClose, c)) enter(Part::content);
    } else if (tools_->empty()) {
      write(c);
    } else {
      push_content(c);
    }
  }

  void finish() {
    if (part_ == Part::opening) leave_opening();
    if (call_) end_call({});
    release_marker();
    if (part_ == Part::content && !after_call_) settled_.content += gap_;
    gap_.clear();
  }

  Reply take() { return std::exchange(settled_, {}); }

 private:
  enum class Part : std::uint8_t { opening, reasoning, content };

  void enter(Part part) {
    part_ = part;
    drops_blanks_ = true;
    at_start_ = true;
    marker_.clear();
    gap_.clear();
  }

  /// Reasoning can start only at the start.
  void push_opening(char c) {
    if (marker_.empty() && reply::is_blank(c)) {
      gap_ += c;
      return;
    }
    marker_ += c;
    if (marker_ == reply::kThinkOpen) {
      enter(Part::reasoning);
    } else if (!reply::kThinkOpen.starts_with(marker_)) {
      leave_opening();
    }
  }

  void leave_opening() {
    part_ = Part::content;
    const std::string held = std::exchange(gap_, {}) + std::exchange(marker_, {});
    for (const char c : held) push(c);
  }

  void push_content(char c) {
    const bool may_be_bare =
        format_.calls == reply::CallFormat::llama && marker_.empty() && (at_start_ || after_call_);
    if (may_be_bare && after_call_ && c == ';') {
      gap_ += c;
    } else if (may_be_bare && c == '{') {
      call_.emplace(format_.calls).push(c);
    } else if (completes(format_.opener(), c)) {
      call_.emplace(format_.calls);
    }
  }

  /// Holds back what may be the start of `marker`, whose first byte occurs in it only once.
  bool completes(std::string_view marker, char c) {
    if (c != marker[marker_.size()]) release_marker();
    if (c != marker[marker_.size()]) {
      write(c);
      return false;
    }
    marker_ += c;
    return marker_.size() == marker.size();
  }

  void release_marker() {
    for (const char c : std::exchange(marker_, {})) write(c);
  }

  void write(char c) {
    const bool is_blank = reply::is_blank(c);
    if (is_blank && drops_blanks_) return;
    gap_ += c;
    if (is_blank && (part_ == Part::reasoning || !tools_->empty())) return;
    (part_ == Part::reasoning ? settled_.reasoning : settled_.content) += gap_;
    gap_.clear();
    drops_blanks_ = at_start_ = after_call_ = false;
  }

  void end_call(std::vector<ToolCall> calls) {
    if (calls.empty()) settled_.content += gap_ + marker_ + call_->text();
    after_call_ = !calls.empty();
    drops_blanks_ = at_start_ = false;
    for (ToolCall& call : calls) {
      std::random_device random;
      call.id = format_.call_id(std::uniform_int_distribution<std::uint64_t>()(random));
      settled_.tool_calls.push_back(std::move(call));
    }
    gap_.clear();
    marker_.clear();
    call_.reset();
  }

  reply::Format format_;
  std::shared_ptr<const reply::ToolSchemas> tools_;
  Reply settled_;
  Part part_ = Part::content;

  // What is held back, in this order: white space, a marker or its start, and the call after it.
  std::string gap_;
  std::string marker_;
  std::optional<reply::CallText> call_;

  bool drops_blanks_ = false;
  /// Nothing but white space has come since the start of the content, or since the last call.
  bool at_start_ = true;
  bool after_call_ = false;
};

ReplyParser::ReplyParser(std::string_view template_source, std::string_view prompt,
                         std::string_view tools_json) {
  reply::ToolSchemas tools = io::reading("ReplyParser", [&] {
    return reply::read_tools(io::parse_ordered_json(tools_json.empty() ? "[]" : tools_json));
  });
  reader_ =
      std::make_unique<Reader>(reply::Format::detect(template_source, prompt), std::move(tools));
}

ReplyParser::ReplyParser(const ReplyParser& other)
    : reader_(std::make_unique<Reader>(*other.reader_)) {}

ReplyParser& ReplyParser::operator=(const ReplyParser& other) {
  if (this != &other) *reader_ = *other.reader_;
  return *this;
}

ReplyParser::~ReplyParser() = default;

Reply ReplyParser::push(std::string_view text) {
  for (const char c : text) reader_->push(c);
  return reader_->take();
}

Reply ReplyParser::finish() {
  reader_->finish();
  return reader_->take();
}

}  // namespace heddle::llm
