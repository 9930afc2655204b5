// The scheduler's thread, and the handles that callers have to it.
#include <heddle/llm/engine.h>

#include <future>
#include <ranges>
#include <thread>

#include "base/fail.h"
#include "llm/engine/scheduler.h"
#include "llm/weight_watch.h"

namespace heddle::llm {

struct Request::State : Answer {};

Request::Request(std::shared_ptr<State> state) : state_(std::move(state)) {}
Request::Request(Request&&) noexcept = default;

Request& Request::operator=(Request&& other) noexcept {
  if (this != &other) cancel();
  state_ = std::exchange(other.state_, nullptr);
  return *this;
}

Request::~Request() { cancel(); }

std::optional<Token> Request::next() { return state_->next(); }
bool Request::wait_for_token(std::chrono::duration<double> time) const {
  return state_->wait_for_token(time);
}
bool Request::wait_for_end(std::chrono::duration<double> time) const {
  return state_->wait_for_end(time);
}
Generation Request::result() const { return state_->result(); }

void Request::cancel() const {
  if (state_) state_->cancel();
}

class Engine::Worker {
 public:
  Worker(std::shared_ptr<const Model> given, std::optional<Tokenizer> text,
         const EngineOptions& options)
      : model(std::move(given)),
        tokenizer(std::move(text)),
        limits(
            size_engine(causal().geometry(), model->device(), model->dtype(), 0, options).limits),
        adapters(names_of(options.adapters)),
        scheduler_(causal(), limits) {
    if (tokenizer) lexicon_.emplace(*tokenizer);
    stats_.total_pages = stats_.free_pages = limits.pages;
    scheduler_.report_to([this](const EngineStats& stats) {
      const std::scoped_lock lock(mutex_);
      stats_ = stats;
    });
    thread_ = std::thread([this] { work(); });
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    post([&] { is_closing_ = true; });
    thread_.join();
  }

  std::vector<Request> submit(const Prompt& prompt, std::span<const GenerateOptions> options) {
    HEDDLE_REQUIRE(!weights_.sees_write() && !weights_.sees_replacement(),
                   "generate: the model's tensors have changed since the engine was made; make a "
                   "new one, or use the model's own generate");
    const Input input = causal().read("generate", prompt, limits);
    std::vector<Request> requests;
    std::vector<std::shared_ptr<Sequence>> sequences;
    for (const GenerateOptions& own : options) {
      const auto answer = std::make_shared<Request::State>();
      requests.push_back(Request(answer));
      sequences.push_back(std::make_shared<Sequence>(causal(), limits.context_length,
                                                     lexicon_ ? &*lexicon_ : nullptr, input, own,
                                                     answer, adapters));
    }
    post([&] { arrived_.insert(arrived_.end(), sequences.begin(), sequences.end()); });
    return requests;
  }

  void warm_up() {
    std::packaged_task<void()> job([this] { scheduler_.warm_up(); });
    std::future<void> done = job.get_future();
    post([&] { jobs_.push_back(std::move(job)); });
    done.get();
  }

  EngineStats stats() const {
    const std::scoped_lock lock(mutex_);
    EngineStats stats = stats_;
    stats.page_tokens = kPageSize;
    stats.waiting += std::ssize(arrived_);
    return stats;
  }

  const std::shared_ptr<const Model> model;
  const std::optional<Tokenizer> tokenizer;
  const Limits limits;
  const std::vector<std::string> adapters;

 private:
  const CausalModel& causal() const { return CausalModel::of(*model); }

  static std::vector<std::string> names_of(const std::map<std::string, std::string>& named) {
    const auto names = std::views::keys(named);
    return {names.begin(), names.end()};
  }

  void post(const std::function<void()>& change) {
    {
      const std::scoped_lock lock(mutex_);
      change();
    }
    posted_.notify_one();
  }

  void work() {
    while (true) {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] {
        return is_closing_ || !arrived_.empty() || !jobs_.empty() || !scheduler_.is_idle();
      });
      stats_.waiting += std::ssize(arrived_);
      auto arrived = std::exchange(arrived_, {});
      auto jobs = std::exchange(jobs_, {});
      const bool closes = is_closing_;
      lock.unlock();

      for (auto& sequence : arrived) scheduler_.add(std::move(sequence));
      if (closes) return scheduler_.cancel_all();
      for (auto& job : jobs) job();
      scheduler_.step();
    }
  }

  std::optional<Lexicon> lexicon_;
  Scheduler scheduler_;
  const WeightWatch weights_{*model};

  mutable std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<std::shared_ptr<Sequence>> arrived_;
  std::vector<std::packaged_task<void()>> jobs_;
  bool is_closing_ = false;
  EngineStats stats_;
  std::thread thread_;
};

Engine::Engine(std::shared_ptr<const Model> model, std::optional<Tokenizer> tokenizer,
               const EngineOptions& options) {
  HEDDLE_REQUIRE(model != nullptr, "engine: the model is null");
  worker_ = std::make_unique<Worker>(std::move(model), std::move(tokenizer), options);
}

Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

Request Engine::submit(const Prompt& prompt, const GenerateOptions& options) {
  return std::move(worker_->submit(prompt, {&options, 1}).front());
}

std::vector<Request> Engine::submit_several(const Prompt& prompt,
                                            const std::vector<GenerateOptions>& options) {
  return worker_->submit(prompt, options);
}

void Engine::warm_up() { worker_->warm_up(); }
const Model& Engine::model() const { return *worker_->model; }
std::shared_ptr<const Model> Engine::shared_model() const { return worker_->model; }
const std::optional<Tokenizer>& Engine::tokenizer() const { return worker_->tokenizer; }
std::int64_t Engine::context_length() const { return worker_->limits.context_length; }
const std::vector<std::string>& Engine::adapters() const { return worker_->adapters; }
EngineStats Engine::stats() const { return worker_->stats(); }

}  // namespace heddle::llm
