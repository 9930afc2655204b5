// The program's commands, apart from the parsing of their arguments. Each throws on failure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace heddle::cli {

/// What is left out is as the model's `generation_config.json` says.
struct SamplingArguments {
  std::optional<std::int64_t> max_tokens;
  std::optional<float> temperature;
  std::optional<std::int64_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<std::uint64_t> seed;
  std::vector<std::string> stop;
  std::optional<std::string> schema_file;
  bool ignore_eos = false;
};

struct GenerateArguments {
  std::string model;
  std::string prompt;
  std::optional<std::string> system;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::string> quantize;
  std::optional<std::string> adapter;
  std::optional<std::string> profile;
  std::vector<std::string> images;
  SamplingArguments sampling;
  bool raw = false;
  bool json = false;
};

void generate(const GenerateArguments& arguments);

struct ChatArguments {
  std::string model;
  std::optional<std::string> system;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::string> quantize;
  std::optional<std::string> adapter;
  std::vector<std::string> images;
  std::optional<std::int64_t> shrink_images_to;
  SamplingArguments sampling;
};

void chat(const ChatArguments& arguments);

struct ServeArguments {
  std::string model;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::string> quantize;
  std::optional<std::string> name;
  /// Each is NAME=DIR.
  std::vector<std::string> adapters;
  std::optional<std::string> host;
  std::optional<int> port;
  std::optional<std::string> api_key;
  std::optional<std::int64_t> max_sequences;
  std::optional<std::int64_t> max_step_tokens;
  std::optional<std::int64_t> cache_tokens;
  std::optional<std::int64_t> context_length;
  std::optional<std::int64_t> shrink_images_to;
  std::optional<std::int64_t> max_queue;
  std::optional<std::int64_t> max_body_bytes;
  std::optional<std::int64_t> max_decoded_pixels;
  std::optional<int> drain_seconds;
  bool no_prefix_sharing = false;
  bool no_warm_up = false;
};

/// Serves until SIGINT or SIGTERM, and then finishes the answers in hand.
void serve(const ServeArguments& arguments);

/// What is left out is as in `llm::FinetuneOptions`.
struct FinetuneArguments {
  std::string model;
  std::string data;
  std::string out;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::string> quantize;
  std::optional<std::string> system;
  std::optional<std::string> schedule;
  std::optional<std::string> eval_data;
  std::vector<std::string> targets;
  std::optional<std::int64_t> max_length;
  std::optional<std::int64_t> rank;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> warmup_steps;
  std::optional<std::int64_t> micro_batch_tokens;
  std::optional<std::int64_t> eval_every;
  std::optional<std::int64_t> save_every;
  std::optional<std::uint64_t> seed;
  std::optional<double> epochs;
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  std::optional<double> max_grad_norm;
  std::optional<double> eval_fraction;
  bool raw = false;
  bool truncate = false;
  bool rslora = false;
  bool full = false;
  bool checkpoint_activations = false;
};

/// SIGINT and SIGTERM make it save, and then throw.
void finetune(const FinetuneArguments& arguments);

struct TuneArguments {
  std::string model;
  std::optional<std::string> out;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::int64_t> prompt_tokens;
  std::optional<std::int64_t> max_tokens;
  std::optional<int> pairs;
  std::optional<double> budget;
};

void tune(const TuneArguments& arguments);

struct InspectArguments {
  std::string file;
  bool json = false;
};

void inspect(const InspectArguments& arguments);

struct ConvertArguments {
  std::string input;
  std::string output;
  std::optional<std::string> dtype;
  std::optional<std::string> quantize;
  std::optional<std::string> adapter;
  std::optional<std::string> base_quantize;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> rename;
  bool drop_metadata = false;
};

void convert(const ConvertArguments& arguments);
/// The part of that which writes a GGUF file, or merges an adapter.
void convert_model(const ConvertArguments& arguments);

struct WorkerArguments {
  std::optional<std::string> host;
  std::optional<int> port;
  std::vector<std::string> devices;
  std::string token_file;
  std::string certificate;
  std::string key;
  std::optional<std::int64_t> client_memory;  ///< In MiB.
  std::optional<int> max_clients;
  std::optional<int> timeout;
};

/// Serves until a signal ends the process.
void run_worker(const WorkerArguments& arguments);

void list_devices();

void show_cache();
void show_decisions();
void clear_cache();
void clear_decisions();
void export_cache(const std::string& path);

}  // namespace heddle::cli
