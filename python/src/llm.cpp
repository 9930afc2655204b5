// Language models and their engine.
#include <heddle/llm.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>

#include <set>

#include "llm_options.h"

namespace heddle::python {
namespace {

using llm::Generation;
using llm::Model;
using llm::Request;
using TokenIds = std::vector<std::int32_t>;

/// Defines `function(self, prompt_ids, options, last)`, with a keyword for each option. The first
/// of `extra` names the last argument.
template <class Self, class Result, class Last, class Class, class... Extra>
void def_generating(Class& type, const char* name,
                    Result (*function)(Self&, const TokenIds&, const llm::GenerateOptions&, Last),
                    const Extra&... extra) {
  using Number = std::optional<float>;
  using Stops = std::variant<std::string, std::vector<std::string>>;
  const auto call =
      [function](Self& self, const TokenIds& prompt_ids, std::int64_t max_tokens,
                 Number temperature, std::optional<std::int64_t> top_k, Number top_p, Number min_p,
                 Number repetition_penalty, float presence_penalty, float frequency_penalty,
                 const std::optional<std::map<std::int32_t, float>>& logit_bias,
                 std::optional<std::uint64_t> seed, bool ignore_eos,
                 const std::optional<TokenIds>& stop_ids, std::optional<int> logprobs,
                 const std::optional<Stops>& stop, const std::optional<llm::Grammar>& grammar,
                 bool skip_special_tokens, const std::optional<std::string>& adapter, Last last) {
        llm::GenerateOptions options{
            max_tokens,       temperature,      top_k, top_p, min_p, repetition_penalty,
            presence_penalty, frequency_penalty};
        if (logit_bias) options.logit_bias = *logit_bias;
        options.seed = seed;
        options.ignore_eos = ignore_eos;
        options.stop_ids = stop_ids.value_or(TokenIds());
        options.logprobs = logprobs;
        if (stop) options.stop = stop->index() == 0 ? std::vector{get<0>(*stop)} : get<1>(*stop);
        options.grammar = grammar;
        options.skip_special_tokens = skip_special_tokens;
        options.adapter = adapter;
        return function(self, prompt_ids, options, last);
      };
  type.def(name, call, "prompt_ids"_a, nb::kw_only(),
           "max_tokens"_a = llm::GenerateOptions().max_tokens, "temperature"_a = nb::none(),
           "top_k"_a = nb::none(), "top_p"_a = nb::none(), "min_p"_a = nb::none(),
           "repetition_penalty"_a = nb::none(), "presence_penalty"_a = 0.0F,
           "frequency_penalty"_a = 0.0F, "logit_bias"_a = nb::none(), "seed"_a = nb::none(),
           "ignore_eos"_a = false, "stop_ids"_a = nb::none(), "logprobs"_a = nb::none(),
           "stop"_a = nb::none(), "grammar"_a = nb::none(), "skip_special_tokens"_a = true,
           "adapter"_a = nb::none(), extra...);
}

Generation generate(Model& model, const TokenIds& prompt_ids, const llm::GenerateOptions& options,
                    const std::optional<nb::callable>& on_token) {
  const auto goes_on = [&](std::int32_t id) {
    return with_gil([&] {
      throw_signal();
      if (!on_token) return true;
      const nb::object verdict = (*on_token)(id);
      return verdict.is_none() || static_cast<bool>(nb::bool_(verdict));
    });
  };
  return without_gil([&] { return model.generate(prompt_ids, options, goes_on); });
}

using Folders = std::optional<std::map<std::string, nb::object>>;

std::map<std::string, std::string> to_paths(const Folders& folders) {
  std::map<std::string, std::string> paths;
  if (!folders) return paths;
  for (const auto& [name, folder] : *folders) paths[name] = to_path(folder);
  return paths;
}

/// An engine that ends without the GIL, which its thread may need, and before the interpreter does.
class OpenEngine {
 public:
  explicit OpenEngine(llm::Engine engine)
      : engine_(std::make_shared<llm::Engine>(std::move(engine))) {
    all().insert(this);
  }
  OpenEngine(const OpenEngine&) = delete;
  OpenEngine& operator=(const OpenEngine&) = delete;
  ~OpenEngine() { close(); }

  void close() {
    all().erase(this);
    auto engine = std::move(engine_);
    without_gil([&] { engine.reset(); });
  }
  static void close_all() {
    while (!all().empty()) (*all().begin())->close();
  }

  /// Calls `work(engine)` without the GIL.
  template <class Work>
  auto use(const Work& work) const {
    if (!engine_) throw ValueError("engine: it has been closed");
    auto engine = engine_;
    return without_gil([&] { return work(*std::exchange(engine, nullptr)); });
  }

 private:
  static std::set<OpenEngine*>& all() {
    static auto& engines = *new std::set<OpenEngine*>;
    return engines;
  }

  std::shared_ptr<llm::Engine> engine_;
};

Request submit(OpenEngine& self, const TokenIds& prompt_ids, const llm::GenerateOptions& options,
               const std::optional<std::vector<Tensor>>& images) {
  const llm::Prompt prompt{prompt_ids, images.value_or(std::vector<Tensor>())};
  return self.use([&](llm::Engine& engine) { return engine.submit(prompt, options); });
}

/// Ctrl-C ends the wait.
std::optional<llm::Token> next_token(Request& request) {
  const std::chrono::milliseconds interval(50);
  if (!request.wait_for_token({})) {
    while (!without_gil([&] { return request.wait_for_token(interval); })) throw_signal();
  }
  return request.next();
}

void bind_answers(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def_ro("token_ids", &Generation::token_ids)
      .def_ro("text", &Generation::text)
      .def_ro("logprobs", &Generation::logprobs)
      .def_prop_ro("finish_reason",
                   [](const Generation& self) { return llm::to_string(self.finish_reason); })
      .def_ro("prompt_tokens", &Generation::prompt_tokens)
      .def_ro("cached_tokens", &Generation::cached_tokens)
      .def_ro("prefill_seconds", &Generation::prefill_seconds)
      .def_ro("decode_seconds", &Generation::decode_seconds);
  nb::class_<llm::Alternative>(module, "Alternative")
      .def_ro("id", &llm::Alternative::id)
      .def_ro("logprob", &llm::Alternative::logprob);
  nb::class_<llm::Token>(module, "Token")
      .def_ro("id", &llm::Token::id)
      .def_ro("text", &llm::Token::text)
      .def_ro("logprob", &llm::Token::logprob)
      .def_prop_ro("alternatives", [](const llm::Token& self) { return self.alternatives; });
  nb::class_<Request>(module, "Request",
                      "Iterates over an answer's tokens. Dropping it cancels it.")
      .def(
          "__iter__", [](Request& self) -> Request& { return self; }, nb::rv_policy::none)
      .def("__next__",
           [](Request& self) {
             std::optional<llm::Token> token = next_token(self);
             if (!token) throw nb::stop_iteration();
             return std::move(*token);
           })
      .def(
          "wait_for_token",
          [](const Request& self, double seconds) {
            return self.wait_for_token(std::chrono::duration<double>(seconds));
          },
          "seconds"_a, ReleaseGil(), "Whether the next token, or the end, comes in that time.")
      .def(
          "result",
          [](const Request& self) {
            const std::chrono::milliseconds interval(50);
            while (!without_gil([&] { return self.wait_for_end(interval); })) throw_signal();
            return self.result();
          },
          "Waits for the end, and gives the whole answer.")
      .def(
          "wait_for_end",
          [](const Request& self, double seconds) {
            return self.wait_for_end(std::chrono::duration<double>(seconds));
          },
          "seconds"_a, ReleaseGil(), "Whether the answer ends in that time.")
      .def("cancel", &Request::cancel);
}

void bind_engine(nb::module_& module) {
  using llm::EngineStats;
  using llm::MemoryPlan;
  using Count = std::optional<std::int64_t>;
  nb::class_<MemoryPlan>(module, "MemoryPlan")
      .def_ro("weight_bytes", &MemoryPlan::weight_bytes)
      .def_ro("cache_bytes", &MemoryPlan::cache_bytes)
      .def_ro("working_bytes", &MemoryPlan::working_bytes)
      .def_ro("free_bytes", &MemoryPlan::free_bytes)
      .def_ro("cache_tokens", &MemoryPlan::cache_tokens)
      .def_ro("max_sequences", &MemoryPlan::max_sequences)
      .def_prop_ro("total_bytes", &MemoryPlan::total_bytes);
  nb::class_<EngineStats>(module, "EngineStats")
      .def_ro("waiting", &EngineStats::waiting)
      .def_ro("running", &EngineStats::running)
      .def_ro("page_tokens", &EngineStats::page_tokens)
      .def_ro("total_pages", &EngineStats::total_pages)
      .def_ro("free_pages", &EngineStats::free_pages)
      .def_ro("steps", &EngineStats::steps)
      .def_ro("prompt_tokens", &EngineStats::prompt_tokens)
      .def_ro("cached_tokens", &EngineStats::cached_tokens)
      .def_ro("generated_tokens", &EngineStats::generated_tokens)
      .def_ro("preemptions", &EngineStats::preemptions);

  // Calls `define` with the arguments, and then those of `EngineOptions`.
  const auto with_options = [](const auto& define, const auto&... first) {
    define(first..., nb::kw_only(), "max_sequences"_a = nb::none(),
           "max_step_tokens"_a = nb::none(), "cache_tokens"_a = nb::none(),
           "context_length"_a = nb::none(), "max_image_pixels"_a = nb::none(),
           "share_prefixes"_a = true, "adapters"_a = nb::none());
  };
  const auto from_files = [&](const auto& define, const char* name, auto function) {
    const auto call = [function](nb::handle model, const std::optional<DeviceName>& device,
                                 std::optional<DType> dtype,
                                 const std::optional<std::string>& quantize, Count sequences,
                                 Count step_tokens, Count cache_tokens, Count context, Count pixels,
                                 bool shares, const Folders& adapters) {
      const std::string path = to_path(model);
      return function(
          path, placement(device, dtype, quantize),
          {sequences, step_tokens, cache_tokens, context, pixels, shares, to_paths(adapters)});
    };
    with_options(define, name, call, "model"_a, "device"_a = nb::none(), "dtype"_a = nb::none(),
                 "quantize"_a = nb::none());
  };
  using Load = const llm::LoadOptions&;
  using Options = const llm::EngineOptions&;
  from_files([&](const auto&... all) { module.def(all...); }, "plan_memory",
             [](const std::string& path, Load load, Options options) {
               return without_gil([&] { return llm::plan_memory(path, load, options); });
             });

  nb::class_<OpenEngine> engine(module, "Engine",
                                "Answers many prompts at once, on its own thread.");
  from_files(
      [&](const auto&... all) { engine.def_static(all...); }, "load",
      [](const std::string& path, Load load, Options options) {
        return new OpenEngine(without_gil([&] { return llm::Engine::load(path, load, options); }));
      });
  with_options(
      [&](const auto&... all) { engine.def(all...); }, "__init__",
      [](OpenEngine* self, const std::shared_ptr<Model>& model,
         const std::optional<llm::Tokenizer>& tokenizer, Count sequences, Count step_tokens,
         Count cache_tokens, Count context, Count pixels, bool shares, const Folders& adapters) {
        const llm::EngineOptions options{sequences, step_tokens, cache_tokens,      context,
                                         pixels,    shares,      to_paths(adapters)};
        new (self) OpenEngine(without_gil([&] { return llm::Engine(model, tokenizer, options); }));
      },
      "model"_a, "tokenizer"_a = nb::none());
  def_generating(engine, "submit", submit, "images"_a = nb::none(), nb::keep_alive<0, 1>(),
                 "Queues a request.");
  engine
      .def("warm_up",
           [](const OpenEngine& self) { self.use([](llm::Engine& own) { own.warm_up(); }); })
      .def("stats",
           [](const OpenEngine& self) {
             return self.use([](llm::Engine& own) { return own.stats(); });
           })
      .def_prop_ro("model",
                   [](const OpenEngine& self) {
                     return std::const_pointer_cast<Model>(
                         self.use([](llm::Engine& own) { return own.shared_model(); }));
                   })
      .def_prop_ro("tokenizer",
                   [](const OpenEngine& self) {
                     return self.use([](llm::Engine& own) { return own.tokenizer(); });
                   })
      .def_prop_ro("context_length",
                   [](const OpenEngine& self) {
                     return self.use([](llm::Engine& own) { return own.context_length(); });
                   })
      .def_prop_ro("adapters",
                   [](const OpenEngine& self) {
                     return self.use([](llm::Engine& own) { return own.adapters(); });
                   })
      .def("close", &OpenEngine::close, "Cancels what is unfinished, and frees the cache.")
      .def(
          "__enter__", [](OpenEngine& self) -> OpenEngine& { return self; }, nb::rv_policy::none)
      .def("__exit__", [](OpenEngine& self, const nb::args& /*error*/) { self.close(); });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(OpenEngine::close_all));
}

}  // namespace

void bind_llm(nb::module_& module) {
  bind_answers(module);
  nb::class_<Model, nn::Module> model(module, "Model", nb::type_slots(module_slots()));
  model.def("forward", &Model::logits, "ids"_a, ReleaseGil())
      .def(
          "prompt_logits",
          [](const Model& self, const TokenIds& ids,
             const std::optional<std::vector<Tensor>>& images) {
            const llm::Prompt prompt{ids, images.value_or(std::vector<Tensor>())};
            return without_gil([&] { return self.prompt_logits(prompt); });
          },
          "prompt_ids"_a, nb::kw_only(), "images"_a = nb::none())
      .def_prop_ro("device", &Model::device)
      .def_prop_ro("dtype", &Model::dtype)
      .def_prop_ro("name", [](const Model& self) { return self.info().name; })
      .def_prop_ro("stop_ids", [](const Model& self) { return self.info().stop_ids; })
      .def_prop_ro("takes_images", [](const Model& self) { return self.info().takes_images; })
      .def_prop_ro("vocabulary_size", [](const Model& self) { return self.info().vocabulary_size; })
      .def_prop_ro("context_length", [](const Model& self) { return self.info().context_length; });
  def_generating(model, "generate", generate, "on_token"_a = nb::none(),
                 "Continues a prompt. on_token is given each id, and returns False to cancel.");
  module.def(
      "load_model",
      [](nb::handle name, const std::optional<DeviceName>& device, std::optional<DType> dtype,
         const std::optional<std::string>& quantize) {
        const std::string path = to_path(name);
        return without_gil([&] { return llm::load(path, placement(device, dtype, quantize)); });
      },
      "model"_a, "device"_a.none(), "dtype"_a.none(), "quantize"_a.none());
  module.def(
      "save_model",
      [](const Model& saved, nb::handle folder, std::optional<DType> dtype,
         std::int64_t shard_bytes) {
        const std::string path = to_path(folder);
        without_gil([&] { llm::save(saved, path, {dtype, shard_bytes}); });
      },
      "model"_a, "folder"_a, "dtype"_a.none(), "shard_bytes"_a);
  bind_engine(module);
}

}  // namespace heddle::python
