// A model behind OpenAI's API. docs/serving.md has the routes, the fields and the limits.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <heddle/llm/chat_template.h>
#include <heddle/llm/engine.h>

namespace heddle::server {

struct ServerOptions {
  /// What requests call the model. They call the engine's adapters by their own names.
  std::string name;
  std::string host = "127.0.0.1";
  /// 0 takes any that is free.
  int port = 8000;
  /// What every route but /health then wants as a bearer token.
  std::optional<std::string> api_key = {};
  /// The most answers in hand, running or waiting.
  std::int64_t max_queue = 1024;
  std::int64_t max_body_bytes = 32 << 20;
  /// Of all the images of a request.
  std::int64_t max_decoded_pixels = 50'000'000;
  /// Is told of the server's own failures, from any thread.
  std::function<void(const std::string&)> log = {};
};

/// Throws `ValueError` for options that are out of range.
void check(const ServerOptions& options);

class Server {
 public:
  /// Listens at once. The engine must have a tokenizer, and outlive this. Throws `IoError`.
  Server(llm::Engine& engine, std::optional<llm::ChatTemplate> chat, ServerOptions options);
  /// Ends unfinished answers with an error.
  ~Server();

  /// Such as "http://127.0.0.1:8000".
  std::string address() const;
  /// Refuses new work from now on, and waits until what is in hand has ended or the time is up.
  void drain(std::chrono::duration<double> time);

 private:
  class Routes;
  std::unique_ptr<Routes> routes_;
};

}  // namespace heddle::server
