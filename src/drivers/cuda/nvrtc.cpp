#include "drivers/cuda/nvrtc.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/settings.h"
#include "drivers/cuda/library.h"

namespace heddle::drivers::nvrtc {
namespace {

constexpr int kOldestMajor = 12;

struct Api {
#define HEDDLE_DECLARE(name, theirs, ...) int (*name)(__VA_ARGS__);
  HEDDLE_NVRTC_FUNCTIONS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE
  int major;
  int minor;
};

/// In the order of search; the empty one stands for the loader's own path.
std::vector<std::string> folders() {
  std::vector<std::string> found;
  for (const char* variable : {"CUDA_PATH", "CUDA_HOME"}) {
    if (const auto root = setting(variable)) {
      found.insert(found.end(), {*root + "/lib64/", *root + "/lib/"});
    }
  }
  found.insert(found.end(), {"", "/usr/local/cuda/lib64/", "/usr/local/cuda/lib/"});
  return found;
}

std::optional<Api> load(int major) {
  for (const std::string& folder : folders()) {
    const std::string path = fmt::format("{}libnvrtc.so.{}", folder, major);
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) continue;
    Api api{};
#define HEDDLE_RESOLVE(name, theirs, ...) cuda::resolve(library, "NVRTC", #theirs, api.name);
    HEDDLE_NVRTC_FUNCTIONS(HEDDLE_RESOLVE)
#undef HEDDLE_RESOLVE
    api.version(&api.major, &api.minor);
    // NVRTC opens this by its bare name, which works off the loader's path only once it is loaded.
    dlopen(fmt::format("{}libnvrtc-builtins.so.{}.{}", folder, api.major, api.minor).c_str(),
           RTLD_LAZY | RTLD_LOCAL);
    return api;
  }
  return std::nullopt;
}

const Api* find(int newest_major) {
  if (newest_major >= kNewestMajor) {
    static const auto newest = load(kNewestMajor);
    if (newest) return &*newest;
  }
  static const auto oldest = load(kOldestMajor);
  return oldest ? &*oldest : nullptr;
}

const Api& require(int newest_major) {
  if (const Api* api = find(newest_major)) return *api;
  fail<DeviceError>("cuda: no NVRTC found; set CUDA_PATH to the folder that holds its lib folder");
}

std::vector<std::string> options(const Api& api, const std::string& architecture) {
  std::vector<std::string> all{"--gpu-architecture=" + architecture, "--std=c++17",
                               "--ptxas-options=-v"};
  // NVRTC's own cache repeats ours, starts the driver, and leaves the log empty on a hit.
  if (std::pair(api.major, api.minor) >= std::pair(12, 9)) all.emplace_back("--no-cache");
  return all;
}

std::vector<std::string_view> lines(std::string_view text) {
  std::vector<std::string_view> all;
  while (!text.empty()) {
    all.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size(), all.back().size() + 1));
  }
  return all;
}

bool has(std::string_view line, std::string_view part) {
  return line.find(part) != std::string_view::npos;
}

std::string_view first_error(std::string_view log) {
  const auto all = lines(log);
  for (const std::string_view line : all) {
    if (has(line, "error") || has(line, "fatal")) return line;
  }
  return all.empty() ? "it gave no reason" : all.front();
}

/// The number that ends where `unit` starts, or 0.
int number_before(std::string_view line, std::string_view unit) {
  const std::size_t end = line.find(unit);
  if (end == std::string_view::npos) return 0;
  const std::size_t first = line.substr(0, end).find_last_not_of("0123456789") + 1;
  int number = 0;
  std::from_chars(line.data() + first, line.data() + end, number);
  return number;
}

}  // namespace

bool available() { return find(kNewestMajor) != nullptr; }

std::optional<int> release(int newest_major) {
  const Api* api = find(newest_major);
  return api == nullptr ? std::nullopt : std::optional(1000 * api->major + 10 * api->minor);
}

bool knows(const std::string& architecture, int newest_major) {
  const Api& api = require(newest_major);
  int count = 0;
  api.architecture_count(&count);
  std::vector<int> capabilities(count);
  api.architectures(capabilities.data());
  return std::ranges::count(capabilities, std::stoi(architecture.substr(3))) > 0;
}

std::string toolchain(const std::string& architecture, int newest_major) {
  const Api& api = require(newest_major);
  // The version leaves out the patch level, which the library's size stands in for.
  Dl_info library{};
  std::error_code ignored;
  const bool found = dladdr(reinterpret_cast<void*>(api.version), &library) != 0;
  return fmt::format("nvrtc {}.{} ({} bytes) {}", api.major, api.minor,
                     found ? std::filesystem::file_size(library.dli_fname, ignored) : 0,
                     fmt::join(options(api, architecture), " "));
}

Output compile(const std::string& source, const std::string& architecture, int newest_major) {
  const Api& api = require(newest_major);
  const auto check = [](int result) {
    if (result != 0) fail<DeviceError>("cuda: NVRTC failed with error {}", result);
  };
  ProgramHandle program = nullptr;
  check(api.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<ProgramHandle, int (*)(ProgramHandle*)> owner(&program, api.destroy);
  const auto fetch = [&](auto get_size, auto get_bytes) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program, bytes.data()));
    return bytes;
  };

  const std::vector<std::string> words = options(api, architecture);
  std::vector<const char*> pointers(words.size());
  std::ranges::transform(words, pointers.begin(), [](const auto& word) { return word.c_str(); });
  const int result = api.compile(program, static_cast<int>(pointers.size()), pointers.data());
  Output output;
  output.log = fetch(api.log_size, api.log);
  std::erase(output.log, '\0');
  if (result != 0) {
    fail<DeviceError>("cuda: NVRTC could not compile for {}: {} (HEDDLE_DUMP_DIR keeps the source)",
                      architecture, first_error(output.log));
  }
  output.cubin = fetch(api.cubin_size, api.cubin);
  return output;
}

Report parse_log(std::string_view log) {
  Report report;
  for (const std::string_view line : lines(log)) {
    if (has(line, "Used ")) {
      report.registers = std::max(report.registers, number_before(line, " registers"));
    }
    report.spill_bytes = std::max({report.spill_bytes, number_before(line, " bytes spill stores"),
                                   number_before(line, " bytes spill loads")});
    report.stack_frame_bytes =
        std::max(report.stack_frame_bytes, number_before(line, " bytes stack frame"));
    // ptxas has a code for each cause, of which C7510 is the commonest.
    if (has(line, "C7510") || (has(line, "wgmma") && has(line, "serialized"))) {
      report.serialized_wgmma = true;
    }
    if (has(line, "setmaxnreg") && has(line, " ignored")) report.ignored_setmaxnreg = true;
  }
  return report;
}

}  // namespace heddle::drivers::nvrtc
