// Many answers at once from one model. docs/inference.md says how a step is filled.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <heddle/llm/model.h>
#include <heddle/llm/tokenizer.h>

namespace heddle::llm {

struct EngineOptions {
  /// The most sequences that run together; others wait. 128 on a GPU and 16 on a CPU, or fewer
  /// where memory is short.
  std::optional<std::int64_t> max_sequences = {};
  /// The most tokens in one step, so a longer prompt is read in chunks. 2,048 on a GPU and 512 on
  /// a CPU, or `max_sequences` if that is more.
  std::optional<std::int64_t> max_step_tokens = {};
  /// The positions that the cache may grow to, for all sequences together. Where it is left out,
  /// that is most of a GPU's free memory, up to a quarter of the host's, or 1 GiB if it is unknown.
  std::optional<std::int64_t> cache_tokens = {};
  /// The longest prompt and answer together, if that is to be less than the model's or the cache's.
  std::optional<std::int64_t> context_length = {};
  /// Shrinks images to at most this area, where the model would take larger ones.
  std::optional<std::int64_t> max_image_pixels = {};
  /// Whether prompts that start alike share the pages of that start.
  bool share_prefixes = true;
  /// Adapters as `load_adapter` takes them, by the names that requests choose them by. The model
  /// stays as it is, and must have no LoRA of its own.
  std::map<std::string, std::string> adapters = {};
};

/// The most that an engine takes of its device, in bytes.
struct MemoryPlan {
  /// With an upper estimate for any adapters.
  std::int64_t weight_bytes = 0;
  /// The pages of keys and values, and any recurrent states.
  std::int64_t cache_bytes = 0;
  /// An upper estimate of the largest step's activations and logits.
  std::int64_t working_bytes = 0;
  /// What the device had free, or `MemoryInfo::kUnknown` if it does not tell and has no budget.
  std::int64_t free_bytes = 0;
  /// The options that it would have.
  std::int64_t cache_tokens = 0;
  std::int64_t max_sequences = 0;

  std::int64_t total_bytes() const { return weight_bytes + cache_bytes + working_bytes; }
};

/// What `Engine::load` would take, from the model's settings and the headers of its files.
MemoryPlan plan_memory(const std::string& model, const LoadOptions& load = {},
                       const EngineOptions& options = {});

struct EngineStats {
  std::int64_t waiting = 0;
  std::int64_t running = 0;
  /// The positions in a page of the cache.
  std::int64_t page_tokens = 0;
  std::int64_t total_pages = 0;
  /// No sequence holds these, though some may keep a prefix until their room is wanted.
  std::int64_t free_pages = 0;

  // Totals since the engine was made.
  std::int64_t steps = 0;
  std::int64_t prompt_tokens = 0;
  /// Those of `prompt_tokens` that were found in the cache.
  std::int64_t cached_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t preemptions = 0;
};

/// One answer on its way. Dropping it cancels it. `cancel` is for any thread, and the rest for one
/// at a time.
class Request {
 public:
  Request(Request&&) noexcept;
  Request& operator=(Request&&) noexcept;
  ~Request();

  /// Waits for the next token, and gives nothing after the last. Throws what made the answer fail.
  std::optional<Token> next();
  /// Waits until `next` would not, and gives false if the time runs out first.
  bool wait_for_token(std::chrono::duration<double> time) const;
  /// The same until `result` would not.
  bool wait_for_end(std::chrono::duration<double> time) const;
  /// Waits for the end, and gives the whole answer, with the tokens that `next` has given.
  Generation result() const;
  /// Stops the work and frees its pages after the step in hand. It does not wait for that.
  void cancel() const;

 private:
  friend class Engine;
  struct State;
  explicit Request(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

/// Runs requests on a thread of its own, each joining and leaving the batch as it comes and ends.
/// Any thread may call it. Once the model's tensors have changed, as in training, `submit` throws
/// `ValueError`. Do not change them while a request runs.
class Engine {
 public:
  /// Loads a hub name, a folder or a GGUF file, with its tokenizer. Throws as `llm::load` does,
  /// and `OutOfMemoryError` before reading any weight if the `MemoryPlan` does not fit.
  static Engine load(const std::string& model, const LoadOptions& load = {},
                     const EngineOptions& options = {});

  /// Without a tokenizer, answers have ids and no text. Throws for an adapter as `load_adapter`
  /// does.
  explicit Engine(std::shared_ptr<const Model> model, std::optional<Tokenizer> tokenizer = {},
                  const EngineOptions& options = {});
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  /// Cancels what is unfinished.
  ~Engine();

  /// Queues a request. Throws `ValueError` for a prompt or an option that is wrong, such as a
  /// prompt that leaves no room in `context_length()`.
  Request submit(const Prompt& prompt, const GenerateOptions& options = {});
  /// Queues all or none of several answers to one prompt, whose images are encoded only once.
  std::vector<Request> submit_several(const Prompt& prompt,
                                      const std::vector<GenerateOptions>& options);

  /// Takes the whole cache, and compiles the kernels that most requests need, so that none waits
  /// for those.
  void warm_up();

  const Model& model() const;
  std::shared_ptr<const Model> shared_model() const;
  const std::optional<Tokenizer>& tokenizer() const;
  std::int64_t context_length() const;
  /// The names of `EngineOptions::adapters`, in order.
  const std::vector<std::string>& adapters() const;
  EngineStats stats() const;

 private:
  class Worker;
  std::unique_ptr<Worker> worker_;
};

}  // namespace heddle::llm
