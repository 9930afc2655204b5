#include <heddle/data/images.h>
#include <heddle/llm.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/messages.h"
#include "cli/model.h"
#include "cli/stop_signals.h"
#include "llm/reply/constraints.h"
#include "llm/unicode.h"

namespace heddle::cli {
namespace {

constexpr const char* kChatHelp =
    "/clear forgets the conversation, /image FILE adds a picture to your next message, and /exit "
    "leaves. End a line with \\ to go on; start a message with // for a slash.";

/// The whole of it is the prompt of each turn, and the engine finds its start in the cache.
class Chat {
 public:
  Chat(llm::Engine engine, llm::ChatTemplate chat, const ChatArguments& arguments)
      : engine_(std::move(engine)),
        template_(std::move(chat)),
        options_(generate_options(arguments.sampling)),
        system_(arguments.system) {
    if (!arguments.sampling.max_tokens) options_.max_tokens = engine_.context_length();
    if (arguments.adapter) options_.adapter = engine_.adapters().at(0);
    clear();
  }

  void clear() {
    messages_ = new_conversation(system_);
    images_.clear();
    attached_.clear();
  }

  void attach(Tensor image) {
    HEDDLE_REQUIRE(engine_.model().info().takes_images, "chat: this model takes no images");
    attached_.push_back(std::move(image));
  }

  /// A turn that fails leaves the conversation as it was before.
  void answer(const std::string& text) {
    io::OrderedJson messages = messages_;
    messages.push_back(user_message(text, attached_.size()));
    llm::Prompt prompt{.images = images_};
    std::ranges::move(std::exchange(attached_, {}), std::back_inserter(prompt.images));
    ChatPrompt rendered = chat_prompt(messages, template_, engine_.tokenizer().value());
    prompt.ids = std::move(rendered.ids);

    const std::string content = stream(prompt, rendered.text);
    messages.push_back({{"role", "assistant"}, {"content", content}});
    messages_ = std::move(messages);
    images_ = std::move(prompt.images);
  }

 private:
  /// Shows the answer as it comes, with its reasoning on standard error, and gives its content.
  std::string stream(const llm::Prompt& prompt, const std::string& rendered) {
    const auto format = llm::reply::Format::detect(template_.source(), rendered);
    llm::GenerateOptions options = options_;
    options.skip_special_tokens = !format.has_special_markers(*engine_.tokenizer(), false);
    options.grammar = llm::reply::answer_grammar(format, {.content = options.grammar});
    llm::ReplyParser parser(template_.source(), rendered);

    std::string content;
    bool is_reasoning = false;
    const auto show = [&](const llm::Reply& piece, bool is_last) {
      std::cerr << piece.reasoning;
      is_reasoning |= !piece.reasoning.empty();
      if ((is_last || !piece.content.empty()) && std::exchange(is_reasoning, false))
        std::cerr << "\n\n";
      print(piece.content + (is_last ? "\n" : ""));
      content += piece.content;
    };
    const StopSignals interrupt({SIGINT});
    llm::Request request = engine_.submit(prompt, options);
    while (!interrupt.caught()) {
      if (!request.wait_for_token(std::chrono::milliseconds(50))) continue;
      const std::optional<llm::Token> token = request.next();
      if (!token) break;
      show(parser.push(token->text), false);
    }
    request.cancel();
    show(parser.finish(), true);
    const llm::Generation done = request.result();
    report(fmt::format("[read {} tokens, {} of them cached, and wrote {} in {:.2f} s ({})]",
                       done.prompt_tokens, done.cached_tokens, done.token_ids.size(),
                       done.prefill_seconds + done.decode_seconds,
                       llm::to_string(done.finish_reason)));
    return content;
  }

  llm::Engine engine_;
  llm::ChatTemplate template_;
  llm::GenerateOptions options_;
  std::optional<std::string> system_;
  io::OrderedJson messages_;
  std::vector<Tensor> images_;
  /// For the next message.
  std::vector<Tensor> attached_;
};

/// A line, with those that a backslash joins to it. Nothing at the end of the input.
std::optional<std::string> read_message(bool is_terminal) {
  std::optional<std::string> message;
  while (true) {
    if (is_terminal) std::cerr << (message ? ". " : "> ");
    std::string line;
    if (!std::getline(std::cin, line)) return message;
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    message = message.value_or("") + line;
    if (!line.ends_with('\\')) return message;
    message->back() = '\n';
  }
}

/// False to leave.
bool obey(Chat& chat, const std::string& message) {
  const std::string_view words = llm::reply::trim(message);
  if (words == "/exit") return false;
  if (words == "/clear") {
    chat.clear();
  } else if (words == "/help") {
    report(kChatHelp);
  } else if (words.starts_with("/image ")) {
    chat.attach(data::read_image(std::string(llm::reply::trim(words.substr(words.find(' '))))));
  } else if (message.starts_with("//")) {
    chat.answer(message.substr(1));
  } else if (!words.empty()) {
    HEDDLE_REQUIRE(!message.starts_with('/'), "chat: that is no command. {}", kChatHelp);
    chat.answer(message);
  }
  return true;
}

}  // namespace

void chat(const ChatArguments& arguments) {
  if (arguments.system) llm::require_utf8(*arguments.system, "--system");
  std::vector<Tensor> images;
  images.reserve(arguments.images.size());
  for (const std::string& file : arguments.images) images.push_back(data::read_image(file));
  const auto [path, placement] =
      find_model(arguments.model, arguments.device, arguments.dtype, arguments.quantize);
  std::optional<llm::ChatTemplate> format = llm::ChatTemplate::from_model(path);
  HEDDLE_REQUIRE(format, "chat: this model has no chat template; try `heddle generate`");
  llm::EngineOptions settings{.max_sequences = 1, .max_image_pixels = arguments.shrink_images_to};
  if (arguments.adapter) settings.adapters["only"] = *arguments.adapter;
  llm::Engine engine = llm::Engine::load(path, placement, settings);
  HEDDLE_REQUIRE(engine.tokenizer(), "chat: this model has no tokenizer");
  Chat conversation(std::move(engine), std::move(*format), arguments);
  for (const Tensor& image : images) conversation.attach(image);

  const bool is_terminal = isatty(STDIN_FILENO) != 0;
  if (is_terminal) report(kChatHelp);
  while (const std::optional<std::string> message = read_message(is_terminal)) {
    try {
      if (!obey(conversation, *message)) return;
    } catch (const Error& error) {
      // A person can try again, but a script's later lines would be wrongly answered.
      if (!is_terminal) throw;
      report(std::string("heddle: ") + error.what());
    }
  }
  if (is_terminal) report("");
}

}  // namespace heddle::cli
