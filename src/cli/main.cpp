// The command line. CLI11 is slow to compile, so it appears nowhere else.
#include <CLI/CLI.hpp>
#include <charconv>

#include "cli/commands.h"
#include "cli/console.h"

namespace heddle::cli {
namespace {

/// Reads decimal only, where CLI11 would take "010" for 8 and let "-1" wrap.
template <class Number>
CLI::Option* add_number(CLI::App& command, const std::string& name, std::optional<Number>& number,
                        const std::string& help) {
  const auto parse = [&number, name](const std::string& text) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, number.emplace());
    if (error != std::errc() || stop != end || text.starts_with('-')) {
      throw CLI::ValidationError(
          name, "'" + text +
                    (std::is_integral_v<Number> ? "' is not a whole number of 0 or more"
                                                : "' is not a number of 0 or more"));
    }
  };
  return command.add_option_function<std::string>(name, parse, help);
}

/// Left alone, CLI11 would take what follows for more values, and split "[a,b]" as a list.
void add_repeated(CLI::App& command, const char* name, std::vector<std::string>& values,
                  const char* type, const char* help) {
  const auto add = [&values](const std::string& value) { values.push_back(value); };
  command.add_option_function<std::string>(name, add, help)->trigger_on_parse()->type_name(type);
}

void add_sampling(CLI::App& command, SamplingArguments& arguments) {
  add_number(command, "--max-tokens", arguments.max_tokens, "The longest answer (default: 512)")
      ->type_name("N");
  add_number(command, "--temperature", arguments.temperature,
             "0 takes the likeliest token (default for this and the next four: the model's)")
      ->type_name("T");
  add_number(command, "--top-k", arguments.top_k,
             "Keep that many of the likeliest tokens; 0 for all")
      ->type_name("K");
  add_number(command, "--top-p", arguments.top_p, "Keep the likeliest up to this probability")
      ->type_name("P");
  add_number(command, "--min-p", arguments.min_p,
             "Keep those at least this share as likely as the best")
      ->type_name("P");
  add_number(command, "--repetition-penalty", arguments.repetition_penalty,
             "Divides the logits of tokens that have come")
      ->type_name("R");
  add_number(command, "--presence-penalty", arguments.presence_penalty,
             "Is taken from the logits of the answer's tokens")
      ->type_name("R");
  add_number(command, "--frequency-penalty", arguments.frequency_penalty,
             "The same, for each time that they have come")
      ->type_name("R");
  add_number(command, "--seed", arguments.seed, "Makes sampling repeatable")->type_name("N");
  add_repeated(command, "--stop", arguments.stop, "TEXT", "End the answer before this; may repeat");
  command.add_option("--schema", arguments.schema_file, "Answer in JSON that fits this schema")
      ->type_name("FILE");
  command.add_flag("--ignore-eos", arguments.ignore_eos, "Go on past the model's stop tokens");
}

template <class Arguments>
void add_model(CLI::App& command, Arguments& arguments) {
  command
      .add_option("MODEL", arguments.model, "A hub name such as org/name, a folder or a GGUF file")
      ->required();
  command.add_option("--dtype", arguments.dtype, "Default: the checkpoint's")
      ->check(CLI::IsMember({"f32", "f16", "bf16"}));
  command.add_option("--device", arguments.device,
                     "Such as cpu or cuda:0 (default: the best present)");
  if constexpr (requires { arguments.quantize; }) {
    command.add_option("--quantize", arguments.quantize, "Round the linear layers to four bits")
        ->check(CLI::IsMember({"nf4"}));
  }
}

void add_tune(CLI::App& app, TuneArguments& arguments) {
  CLI::App& command = *app.add_subcommand("tune", "Find the quickest kernels for a model");
  add_model(command, arguments);
  command.add_option("--out", arguments.out, "Write them here too, for HEDDLE_TUNING_FILE to name")
      ->type_name("FILE");
  add_number(command, "--prompt-tokens", arguments.prompt_tokens,
             "The longest prompt to tune for (default: any)")
      ->type_name("N");
  add_number(command, "--max-tokens", arguments.max_tokens,
             "The length of the answers that must not change (default: 16)")
      ->type_name("N");
  add_number(command, "--pairs", arguments.pairs, "Timings of each candidate (default: 9)")
      ->type_name("N");
  add_number(command, "--budget", arguments.budget, "The time for each decision (default: 60)")
      ->type_name("SECONDS");
  command.callback([&] { tune(arguments); });
}

/// Bound to an optional, an empty folder would count as none.
CLI::Option* add_adapter(CLI::App& command, std::optional<std::string>& adapter) {
  const auto set = [&adapter](const std::string& folder) { adapter = folder; };
  return command
      .add_option_function<std::string>("--adapter", set, "A LoRA adapter in PEFT's format")
      ->type_name("DIR");
}

void add_generate(CLI::App& app, GenerateArguments& arguments) {
  CLI::App& command = *app.add_subcommand("generate", "Answer a prompt with a language model");
  add_model(command, arguments);
  add_adapter(command, arguments.adapter);
  command.add_option("--prompt", arguments.prompt, "The user's message")->required();
  CLI::Option* system =
      command.add_option("--system", arguments.system, "A system message to put before it");
  command.add_flag("--raw", arguments.raw, "Continue the prompt, with no chat template")
      ->excludes(system);
  add_repeated(command, "--image", arguments.images, "FILE",
               "A JPEG or PNG file to put before the message; may repeat");
  add_sampling(command, arguments.sampling);
  command.add_flag("--json", arguments.json, "Print one JSON object in place of the text");
  command
      .add_option("--profile", arguments.profile,
                  "List the kernels' times, and write a trace that Perfetto opens")
      ->type_name("FILE");
  command.callback([&] { generate(arguments); });
}

void add_shrinking(CLI::App& command, std::optional<std::int64_t>& pixels) {
  add_number(command, "--shrink-images-to", pixels,
             "Shrink each larger image to this area (default: the model's)")
      ->type_name("PIXELS");
}

void add_chat(CLI::App& app, ChatArguments& arguments) {
  CLI::App& command = *app.add_subcommand("chat", "Talk with a language model");
  add_model(command, arguments);
  add_adapter(command, arguments.adapter);
  command.add_option("--system", arguments.system, "A system message to start with");
  add_repeated(command, "--image", arguments.images, "FILE",
               "A JPEG or PNG file to put before the first message; may repeat");
  add_shrinking(command, arguments.shrink_images_to);
  add_sampling(command, arguments.sampling);
  command.get_option("--max-tokens")->description("The longest answer (default: any that fits)");
  command.callback([&] { chat(arguments); });
}

void add_serve(CLI::App& app, ServeArguments& arguments) {
  CLI::App& command = *app.add_subcommand("serve", "Serve a language model through OpenAI's API");
  add_model(command, arguments);
  const auto add_count = [&](const char* name, auto& number, const char* help) {
    add_number(command, name, number, help)->type_name("N");
  };
  command.add_option("--name", arguments.name, "What requests call it (default: MODEL)");
  add_repeated(command, "--adapter", arguments.adapters, "NAME=DIR",
               "A LoRA adapter, for requests whose model is NAME; may repeat");
  command.add_option("--host", arguments.host, "Default: 127.0.0.1");
  add_count("--port", arguments.port, "0 takes any that is free (default: 8000)");
  // Bound to an optional, an empty key would count as none.
  command.add_option_function<std::string>(
      "--api-key", [&](const std::string& key) { arguments.api_key = key; },
      "What clients must send (default: HEDDLE_API_KEY, which other users cannot see)");
  add_count("--max-sequences", arguments.max_sequences, "The most answers that run together");
  add_count("--max-step-tokens", arguments.max_step_tokens, "The most tokens in one step");
  add_count("--cache-tokens", arguments.cache_tokens, "The cache's room, for all answers together");
  add_count("--context-length", arguments.context_length, "The longest prompt with its answer");
  add_shrinking(command, arguments.shrink_images_to);
  command.add_flag("--no-prefix-sharing", arguments.no_prefix_sharing,
                   "Never reuse the cache of another prompt");
  add_count("--max-queue", arguments.max_queue,
            "The most answers in hand, running or waiting (default: 1024)");
  add_count("--max-body-bytes", arguments.max_body_bytes, "Of a request (default: 32 MiB)");
  add_count("--max-decoded-pixels", arguments.max_decoded_pixels,
            "Refuse a request whose images have more together (default: 50 million)");
  add_count("--drain-seconds", arguments.drain_seconds,
            "How long answers may go on after SIGTERM or SIGINT (default: 30)");
  command.add_flag("--no-warm-up", arguments.no_warm_up, "Listen before compiling the kernels");
  command.callback([&] { serve(arguments); });
}

void add_finetune(CLI::App& app, FinetuneArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("finetune", "Train an adapter, or a whole language model, on examples");
  add_model(command, arguments);
  const auto add = [&](const char* name, auto& number, const char* help) {
    const bool is_count = std::is_integral_v<std::remove_reference_t<decltype(*number)>>;
    add_number(command, name, number, help)->type_name(is_count ? "N" : "R");
  };
  command
      .add_option(
          "--data", arguments.data,
          "JSON Lines, JSON or CSV with messages, prompt and completion, text, or input_ids")
      ->type_name("FILE")
      ->required();
  command.add_option("--out", arguments.out, "A new folder, or that of a run to resume")
      ->type_name("DIR")
      ->required();
  add("--steps", arguments.steps, "How long to train (default: by --epochs)");
  add("--epochs", arguments.epochs, "Passes over the data (default: 3)");
  command.add_flag("--full", arguments.full, "Train every weight, and no adapter");

  command.option_defaults()->group("Data");
  command.add_flag("--raw", arguments.raw, "Prompts are plain text, with no chat template");
  command.add_option("--system", arguments.system, "A system message for rows that have none");
  add("--max-length", arguments.max_length, "The most tokens of a row (default: the model's)");
  command.add_flag("--truncate", arguments.truncate, "Cut longer rows, and do not refuse them");
  command.add_option("--eval-data", arguments.eval_data, "Rows to evaluate on")->type_name("FILE");
  add("--eval-fraction", arguments.eval_fraction, "Hold this share of the rows out instead");
  add("--eval-every", arguments.eval_every, "In steps (default: a tenth of the run)");

  command.option_defaults()->group("Adapter");
  add("--lora-rank", arguments.rank, "Default: 16");
  add("--lora-alpha", arguments.alpha, "Default: twice the rank");
  add("--lora-dropout", arguments.dropout, "Of the adapter's inputs (default: 0)");
  command.add_flag("--rslora", arguments.rslora, "Divide alpha by the rank's square root");
  add_repeated(command, "--targets", arguments.targets, "NAMES",
               "Such as q_proj,v_proj (default: every linear layer but the output)");

  command.option_defaults()->group("Training");
  add("--batch-size", arguments.batch_size, "Examples in a step (default: 8)");
  add("--learning-rate,--lr", arguments.learning_rate, "Default: 3e-4, or 2e-5 with --full");
  command.add_option("--schedule", arguments.schedule, "cosine (the default), linear or constant");
  add("--warmup-steps", arguments.warmup_steps, "Default: a twentieth of the run");
  add("--weight-decay", arguments.weight_decay, "Default: 0");
  add("--max-grad-norm", arguments.max_grad_norm, "0 turns clipping off (default: 1)");
  add("--seed", arguments.seed, "Default: 0");
  add("--micro-batch-tokens", arguments.micro_batch_tokens,
      "The most tokens in one pass; fewer need less memory (default: 4096)");
  command.add_flag("--checkpoint-activations", arguments.checkpoint_activations,
                   "Save memory by running each layer twice");
  add("--save-every", arguments.save_every, "In steps (default: about every minute)");
  command.callback([&] { finetune(arguments); });
}

constexpr const char* kTensorFileHelp =
    "A safetensors, NumPy, GGUF or PyTorch file, a shard index, or a model folder";

void add_inspect(CLI::App& app, InspectArguments& arguments) {
  CLI::App& command = *app.add_subcommand("inspect", "List a file's metadata and tensors");
  command.add_option("FILE", arguments.file, kTensorFileHelp)->required();
  command.add_flag("--json", arguments.json, "Print one JSON object, with nothing cut short");
  command.callback([&] { inspect(arguments); });
}

void add_convert(CLI::App& app, ConvertArguments& arguments) {
  CLI::App& command = *app.add_subcommand("convert", "Write a file's tensors to another");
  command.add_option("IN", arguments.input, kTensorFileHelp)->required();
  command
      .add_option("OUT", arguments.output,
                  "Ends in .safetensors, .npz or .npy; or in .gguf, for a whole model; or with "
                  "--adapter is a folder")
      ->required();
  CLI::Option* adapter = add_adapter(command, arguments.adapter)
                             ->description("A LoRA adapter to merge into the model IN");
  command
      .add_option("--base-quantize", arguments.base_quantize,
                  "Merge into the values that `finetune --quantize` trained on")
      ->check(CLI::IsMember({"nf4"}))
      ->needs(adapter);
  command.add_option("--quantize", arguments.quantize, "The type of a GGUF file's matrices")
      ->check(CLI::IsMember({"q8_0", "q4_0"}, CLI::ignore_case));
  command.add_option("--dtype", arguments.dtype, "For floating tensors (default: each one's own)")
      ->check(CLI::IsMember({"f64", "f32", "f16", "bf16"}));
  add_repeated(command, "--include", arguments.include, "PATTERN",
               "Keep only these names, with * for any text; may repeat");
  add_repeated(command, "--exclude", arguments.exclude, "PATTERN",
               "Leave these names out; may repeat");
  add_repeated(command, "--rename", arguments.rename, "OLD=NEW",
               "Such as 'module.*=*'; may repeat, and each sees the last one's result");
  command.add_flag("--drop-metadata", arguments.drop_metadata, "Do not copy the metadata");
  command.callback([&] { convert(arguments); });
}

void add_cache(CLI::App& app, std::string& bundle) {
  CLI::App& command =
      *app.add_subcommand("cache", "Show, clear or export what has been compiled and tuned");
  command.require_subcommand(0, 1);
  CLI::App& show =
      *command.add_subcommand("show", "Print the folder, its size and its limit (the default)");
  show.add_flag("--tuning")->description("Print this build's tuning decisions instead");
  show.callback([&] { show.count("--tuning") > 0 ? show_decisions() : show_cache(); });
  CLI::App& clear = *command.add_subcommand("clear", "Remove every compiled kernel");
  clear.add_flag("--tuning")->description("Remove every tuning decision instead");
  clear.callback([&] { clear.count("--tuning") > 0 ? clear_decisions() : clear_cache(); });
  command.add_subcommand("export", "Write a bundle, for HEDDLE_KERNEL_BUNDLE to name")
      ->callback([&] { export_cache(bundle); })
      ->add_option("FILE", bundle, "The bundle to write")
      ->required();
  command.callback([&] {
    if (command.get_subcommands().empty()) show_cache();
  });
}

void add_worker(CLI::App& app, WorkerArguments& arguments) {
  CLI::App& command = *app.add_subcommand(
      "worker", "Serve devices to clients that have the token, who can then run any code here");
  // An unset shell variable must not turn TLS off, or choose another token.
  const auto named = [](const std::string& path) -> std::string {
    return path.empty() ? "the path is empty" : "";
  };
  command.add_option("--host", arguments.host, "Default: 127.0.0.1. Any but loopback needs TLS");
  add_number(command, "--port", arguments.port, "Default: any that is free")->type_name("N");
  command.add_option("--device", arguments.devices, "Serve this one; may repeat (default: all)");
  command
      .add_option("--token-file", arguments.token_file,
                  "Default: HEDDLE_REMOTE_TOKEN_FILE, or the token in HEDDLE_REMOTE_TOKEN")
      ->type_name("FILE")
      ->check(named);
  // CLI11 would repeat an unknown flag's value in its message.
  const auto refuse_token = [](const std::string&) {
    throw CLI::ValidationError("--token", "others can see a command line, so use --token-file");
  };
  command.add_option_function<std::string>("--token", refuse_token)->group("");
  command.add_option("--certificate", arguments.certificate, "For TLS, as PEM")
      ->type_name("FILE")
      ->check(named);
  command.add_option("--key", arguments.key, "The certificate's key, as PEM")
      ->type_name("FILE")
      ->check(named);
  add_number(command, "--client-memory", arguments.client_memory,
             "The most that one client may hold (default: the device's)")
      ->type_name("MIB");
  add_number(command, "--max-clients", arguments.max_clients, "Default: 16")->type_name("N");
  add_number(command, "--timeout", arguments.timeout, "Drop a client this silent (default: 300)")
      ->type_name("SECONDS");
  command.callback([&] { run_worker(arguments); });
}

int run(int argc, char** argv) {
  constexpr int kUsageError = 2;
  CLI::App app("Runs language models on a GPU or a CPU.", "heddle");
  app.set_version_flag("--version", "heddle " HEDDLE_VERSION);
  app.require_subcommand(0, 1);
  GenerateArguments arguments;
  add_generate(app, arguments);
  ChatArguments chatting;
  add_chat(app, chatting);
  ServeArguments hosting;
  add_serve(app, hosting);
  FinetuneArguments training;
  add_finetune(app, training);
  TuneArguments tuning;
  add_tune(app, tuning);
  InspectArguments inspecting;
  add_inspect(app, inspecting);
  ConvertArguments converting;
  add_convert(app, converting);
  app.add_subcommand("devices", "List the devices, and say why other back ends have none")
      ->callback(list_devices);
  std::string bundle;
  add_cache(app, bundle);
  WorkerArguments serving;
  add_worker(app, serving);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    report(std::string("heddle: ") + error.what() + "; see --help");
    return kUsageError;
  }
  return 0;
}

}  // namespace
}  // namespace heddle::cli

int main(int argc, char** argv) {
  try {
    return heddle::cli::run(argc, argv);
  } catch (const std::exception& error) {
    heddle::cli::report(std::string("heddle: ") + error.what());
    return 1;
  }
}
