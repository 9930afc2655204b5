#include <sys/resource.h>

#include <thread>

#include "base/fail.h"
#include "base/settings.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/model.h"
#include "cli/stop_signals.h"
#include "io/quote.h"
#include "llm/unicode.h"
#include "server/server.h"

namespace heddle::cli {
namespace {

constexpr int kDrainSeconds = 30;

server::ServerOptions server_options(const ServeArguments& arguments) {
  server::ServerOptions options{
      .name = arguments.name.value_or(arguments.model),
      .api_key = arguments.api_key ? arguments.api_key : setting("HEDDLE_API_KEY"),
      .log = [](const std::string& line) { report("heddle serve: " + line); }};
  options.host = arguments.host.value_or(options.host);
  options.port = arguments.port.value_or(options.port);
  options.max_queue = arguments.max_queue.value_or(options.max_queue);
  options.max_body_bytes = arguments.max_body_bytes.value_or(options.max_body_bytes);
  options.max_decoded_pixels = arguments.max_decoded_pixels.value_or(options.max_decoded_pixels);
  server::check(options);
  return options;
}

/// Each adapter's folder, by its name.
std::map<std::string, std::string> read_adapters(const ServeArguments& arguments,
                                                 const std::string& model_name) {
  std::map<std::string, std::string> adapters;
  for (const std::string& given : arguments.adapters) {
    const std::size_t sign = given.find('=');
    HEDDLE_REQUIRE(sign != given.npos && sign > 0 && sign + 1 < given.size(),
                   "serve: --adapter takes NAME=DIR, not {}", io::quote(given));
    const std::string name = given.substr(0, sign);
    llm::require_utf8(name, "--adapter");
    HEDDLE_REQUIRE(name != model_name, "serve: {} names both the model and an adapter",
                   io::quote(name));
    HEDDLE_REQUIRE(adapters.emplace(name, given.substr(sign + 1)).second,
                   "serve: two adapters are named {}", io::quote(name));
  }
  return adapters;
}

std::string describe_plan(const llm::MemoryPlan& plan, const Device& device) {
  const auto size = [](std::int64_t bytes) {
    const auto mebibytes = static_cast<double>(bytes) / (1 << 20);
    return mebibytes < 1024 ? fmt::format("{:.0f} MiB", mebibytes)
                            : fmt::format("{:.1f} GiB", mebibytes / 1024);
  };
  const std::string free =
      plan.free_bytes == MemoryInfo::kUnknown ? "" : " of the " + size(plan.free_bytes) + " free";
  return fmt::format("needs {}{} on {}: weights {}, cache {} ({} tokens), work {}",
                     size(plan.total_bytes()), free, device.name(), size(plan.weight_bytes),
                     size(plan.cache_bytes), plan.cache_tokens, size(plan.working_bytes));
}

/// The usual soft limit of 1,024 files is fewer than the connections that the server takes.
void allow_all_files() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

void serve(const ServeArguments& arguments) {
  const server::ServerOptions options = server_options(arguments);
  const auto adapters = read_adapters(arguments, options.name);
  const auto [path, placement] =
      find_model(arguments.model, arguments.device, arguments.dtype, arguments.quantize);
  std::optional<llm::ChatTemplate> chat = llm::ChatTemplate::from_model(path);
  const llm::EngineOptions limits{.max_sequences = arguments.max_sequences,
                                  .max_step_tokens = arguments.max_step_tokens,
                                  .cache_tokens = arguments.cache_tokens,
                                  .context_length = arguments.context_length,
                                  .max_image_pixels = arguments.shrink_images_to,
                                  .share_prefixes = !arguments.no_prefix_sharing,
                                  .adapters = adapters};
  report("heddle serve: " +
         describe_plan(llm::plan_memory(path, placement, limits), *placement.device));
  llm::Engine engine = llm::Engine::load(path, placement, limits);
  if (!arguments.no_warm_up) engine.warm_up();

  allow_all_files();
  std::signal(SIGPIPE, SIG_IGN);  // Clients' work outlives whoever was reading the log.
  const StopSignals signals({SIGINT, SIGTERM});
  server::Server server(engine, std::move(chat), options);
  print(fmt::format("Serving {} at {}/v1\n", options.name, server.address()));
  while (!signals.caught()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  report("heddle serve: finishing the answers in hand");
  server.drain(std::chrono::seconds(arguments.drain_seconds.value_or(kDrainSeconds)));
}

}  // namespace heddle::cli
