#include "server/server.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <ctime>

#include "base/text.h"
#include "io/quote.h"
#include "server/admission.h"
#include "server/http.h"
#include "server/wire.h"

namespace heddle::server {
namespace {

constexpr std::string_view kChatRoute = "/v1/chat/completions";
constexpr std::string_view kCompletionRoute = "/v1/completions";
constexpr std::string_view kModelRoute = "/v1/models/";
constexpr std::array<std::string_view, 5> kFixedRoutes{kChatRoute, kCompletionRoute, "/v1/models",
                                                       "/health", "/metrics"};
/// Beyond one for each answer, so that /health and a 429 always have room.
constexpr std::int64_t kSpareConnections = 1024;
/// nginx's status for a client that has left. Only the metrics show it.
constexpr int kClientLeft = 499;

std::string_view route_of(std::string_view path) {
  if (path.starts_with(kModelRoute)) return kModelRoute;
  const auto* found = std::ranges::find(kFixedRoutes, path);
  return found != kFixedRoutes.end() ? *found : "other";
}

/// Compares digests, so that the time tells nothing of the key, not even its length.
bool is_same_secret(std::string_view a, std::string_view b) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(a).data(), digest(b).data(), SHA256_DIGEST_LENGTH) == 0;
}

Json parse_body(std::string_view body) {
  if (body.starts_with("\xEF\xBB\xBF")) body.remove_prefix(3);
  return io::reading("the body", [&] { return io::parse_ordered_json(body, kMaxRequestDepth); });
}

}  // namespace

class Server::Routes {
 public:
  explicit Routes(Setup setup)
      : setup_(std::move(setup)),
        admission_(setup_.options.max_queue),
        http_({setup_.options.host, setup_.options.port,
               static_cast<std::size_t>(setup_.options.max_body_bytes),
               static_cast<std::size_t>(setup_.options.max_queue + kSpareConnections)},
              [this](const HttpRequest& request) { return respond(request); }) {}

  ~Routes() { is_stopping_ = true; }

  std::string address() const {
    const std::string& host = setup_.options.host;
    return fmt::format("http://{}:{}", host.find(':') == host.npos ? host : "[" + host + "]",
                       http_.port());
  }

  void drain(std::chrono::duration<double> time) { admission_.close(time); }

 private:
  /// One request for answers, from its arrival to its last byte.
  struct Work {
    explicit Work(Admission& admission) : ticket(admission) {}

    Admission::Ticket ticket;
    Job job;
    std::optional<Answers> answers;
    RequireWanted require_wanted;
  };

  HttpResponse respond(const HttpRequest& request) {
    const std::string_view route = route_of(request.path);
    const char* method = route == kChatRoute || route == kCompletionRoute ? "POST" : "GET";
    HttpResponse response;
    try {
      if (route != "/health") authorize(request.authorization);
      if (route == "other")
        throw ApiError(404, "there is no route " + io::quote(request.path), "", "unknown_url");
      if (request.method != method)
        throw ApiError(405, fmt::format("{} takes only {}", route, method));
      response = request.method == "POST" ? generate(request) : inform(route, request.path);
    } catch (const std::exception& thrown) {
      const ApiError error = note(thrown);
      response = {error.status(), error.json()};
      if (error.status() == 401) response.headers["WWW-Authenticate"] = "Bearer";
      if (error.status() == 405) response.headers["Allow"] = method;
      if (error.status() == 429) response.headers["Retry-After"] = "1";
    }
    metrics_.count_response(route, response.status);
    return response;
  }

  ApiError note(const std::exception& thrown) const {
    const ApiError error = ApiError::from(thrown);
    if (error.status() == 500 && setup_.options.log) setup_.options.log(error.what());
    return error;
  }

  void authorize(std::string_view header) const {
    constexpr std::string_view kScheme = "bearer ";
    const std::optional<std::string>& key = setup_.options.api_key;
    if (!key || (lowered(header.substr(0, kScheme.size())) == kScheme &&
                 is_same_secret(header.substr(kScheme.size()), *key)))
      return;
    throw ApiError(401, "the API key is missing or wrong; send it as Authorization: Bearer KEY", "",
                   "invalid_api_key");
  }

  HttpResponse inform(std::string_view route, std::string_view path) const {
    if (route == "/health") {
      if (admission_.is_closed()) throw Admission::stopping();
      return {.body = R"({"status":"ok"})"};
    }
    if (route == "/metrics") {
      return {.body = metrics_.render(setup_.engine.stats(), admission_.length(),
                                      setup_.options.max_queue),
              .content_type = "text/plain; version=0.0.4; charset=utf-8"};
    }
    if (route == kModelRoute) {
      const auto adapter = find_model(path.substr(kModelRoute.size()), setup_);
      return {.body = dump(describe_model(adapter.value_or(setup_.options.name)))};
    }
    Json models = Json::array();
    for (const std::string& name : setup_.model_names()) models.push_back(describe_model(name));
    return {.body = dump({{"object", "list"}, {"data", models}})};
  }

  Json describe_model(const std::string& name) const {
    Json model{{"id", name},
               {"object", "model"},
               {"created", created_},
               {"owned_by", "heddle"},
               {"max_model_len", setup_.engine.context_length()}};
    if (name != setup_.options.name) model["parent"] = setup_.options.name;
    return model;
  }

  HttpResponse generate(const HttpRequest& request) {
    const Answers::Clock::time_point start = Answers::Clock::now();
    const std::string body = request.read_body();
    auto work = std::make_shared<Work>(admission_);
    // A full queue refuses the request before it costs any parsing or tokenizing.
    work->ticket.resize(1);
    const auto read = request.path == kChatRoute ? read_chat_request : read_completion_request;
    work->require_wanted = [this, client_left = request.client_left] {
      if (is_stopping_) throw Admission::stopping();
      if (client_left()) throw ApiError(kClientLeft, "the client has closed the connection");
    };
    work->job = read(Fields(parse_body(body), ""), setup_, work->require_wanted);
    work->ticket.resize(static_cast<std::int64_t>(work->job.answer_count()));
    work->answers.emplace(work->job, setup_.engine, metrics_, start, work->require_wanted);
    if (!work->job.streams) return {.body = gather(*work)};
    return {.content_type = "text/event-stream",
            .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
            .stream = [this, work](const HttpResponse::Send& send) { stream(*work, send); }};
  }

  static std::vector<Delta> poll(Work& work) {
    work.require_wanted();
    return work.answers->poll();
  }

  std::string gather(Work& work) const {
    std::vector<Delta> answers(work.job.answer_count());
    for (std::size_t i = 0; i < answers.size(); ++i) answers[i].index = i;
    while (!work.answers->is_done()) {
      for (Delta& delta : poll(work)) {
        Delta& whole = answers[delta.index];
        whole.append(std::move(delta));
      }
    }
    return Wire(work.job, setup_).whole(std::move(answers), work.answers->usage());
  }

  void stream(Work& work, const HttpResponse::Send& send) const {
    std::string events;
    try {
      Wire wire(work.job, setup_);
      events = wire.opening();
      while (!work.answers->is_done()) {
        send(events);
        events.clear();
        for (const Delta& delta : poll(work)) wire.append_events(delta, events);
      }
      events += wire.closing(work.answers->usage());
    } catch (const std::exception& thrown) {
      events += Wire::failure(note(thrown));
    }
    // A client that has seen the end must find its places free.
    work.answers.reset();
    work.ticket.resize(0);
    send(events);
  }

  Setup setup_;
  std::time_t created_ = std::time(nullptr);
  Admission admission_;
  Metrics metrics_;
  std::atomic<bool> is_stopping_ = false;
  /// Last, as its threads use all the rest.
  HttpServer http_;
};

void check(const ServerOptions& options) {
  HEDDLE_REQUIRE(!options.name.empty(), "serve: the model's name is empty");
  // An unset shell variable must not open the server to all.
  HEDDLE_REQUIRE(!options.host.empty(), "serve: the host is empty");
  HEDDLE_REQUIRE(options.api_key != "", "serve: the API key is empty");
  const auto require_within = [](const char* what, std::int64_t value, std::int64_t low,
                                 std::int64_t high) {
    HEDDLE_REQUIRE(value >= low && value <= high, "serve: {} must be from {} to {}, not {}", what,
                   low, high, value);
  };
  require_within("the port", options.port, 0, 65535);
  require_within("the queue's limit", options.max_queue, 1, 1 << 16);
  require_within("the limit on a body's bytes", options.max_body_bytes, 1, 1 << 30);
  require_within("the limit on pixels", options.max_decoded_pixels, 0, INT32_MAX);
}

Server::Server(llm::Engine& engine, std::optional<llm::ChatTemplate> chat, ServerOptions options) {
  check(options);
  HEDDLE_REQUIRE(engine.tokenizer(), "serve: the model has no tokenizer");
  routes_ = std::make_unique<Routes>(Setup{engine, std::move(chat), std::move(options)});
}

Server::~Server() = default;

std::string Server::address() const { return routes_->address(); }

void Server::drain(std::chrono::duration<double> time) { routes_->drain(time); }

}  // namespace heddle::server
