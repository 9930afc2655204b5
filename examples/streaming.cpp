// Streams a chat model's answer, and cancels it at the end of its first sentence.
//
//     example_streaming HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
#include <heddle/llm.h>

#include <iostream>

using namespace heddle::llm;

int main(int count, char** arguments) try {
  if (count != 3) throw heddle::ValueError("usage: example_streaming MODEL QUESTION");
  const std::string model = arguments[1];
  std::cerr << "up to " << (plan_memory(model).total_bytes() >> 20) << " MiB\n";

  Engine engine = Engine::load(model);
  const auto chat = ChatTemplate::from_model(model);
  const std::string text = chat ? chat->render({{"user", arguments[2]}}) : arguments[2];
  // A chat template writes the special tokens itself.
  const Prompt prompt{engine.tokenizer().value().encode(text, /*add_special_tokens=*/!chat)};

  Request request = engine.submit(prompt, {.max_tokens = 1000, .temperature = 0});
  while (const std::optional<Token> token = request.next()) {
    std::cout << token->text << std::flush;
    if (token->text.ends_with('.')) break;
  }
  request.cancel();
  std::cout << '\n' << to_string(request.result().finish_reason) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
