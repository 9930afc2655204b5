// Finds devices by name, and opens each once.
#include <algorithm>
#include <bit>
#include <charconv>
#include <map>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/device_state.h"
#include "runtime/program.h"

namespace heddle {
namespace {

using runtime::Backend;
using runtime::DeviceState;

struct Registry {
  const std::vector<Backend> backends = runtime::builtin_drivers();
  std::recursive_mutex mutex;
  std::vector<Backend> registered;  ///< Users' own.
  std::vector<std::unique_ptr<DeviceState>> devices;
  std::map<std::string, Device> by_name;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: see `DeviceState`.
  return *instance;
}

std::vector<Backend> all_backends() {
  Registry& known = registry();
  const std::lock_guard lock(known.mutex);
  std::vector<Backend> all = known.backends;
  all.insert(all.end(), known.registered.begin(), known.registered.end());
  return all;
}

Device open(const Backend& backend, int ordinal) {
  // A host has one set of cores, which needs no number.
  const std::string name =
      backend.name == "cpu" && ordinal == 0 ? "cpu" : fmt::format("{}:{}", backend.name, ordinal);
  Registry& known = registry();
  const std::lock_guard lock(known.mutex);
  if (const auto found = known.by_name.find(name); found != known.by_name.end()) {
    return found->second;
  }
  if (const int count = backend.count(); ordinal >= count) {
    fail<DeviceError>("{}: no such device, as {} has {}; run `heddle devices` to list them", name,
                      backend.name, count);
  }
  const Device device = runtime::open_device(name, backend.open(ordinal));
  known.by_name.emplace(name, device);
  return device;
}

Device open(std::string_view name) {
  const std::size_t colon = name.find(':');
  const std::vector<Backend> backends = all_backends();
  const auto backend = std::ranges::find(backends, name.substr(0, colon), &Backend::name);
  // Control characters would break the message's one line.
  std::string shown(name.substr(0, 80));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
  if (backend == backends.end()) {
    fail<DeviceError>("device: '{}' is unknown; use cpu, cuda:0 or check, or run `heddle devices`",
                      shown);
  }
  if (backend->connect) return backend->connect(name);
  int ordinal = 0;
  if (colon != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, ordinal);
    if (error != std::errc() || stop != end || ordinal < 0) {
      backend->count();  // That the whole back end is absent is the more useful thing to hear.
      fail<DeviceError>("device: '{}' has no valid ordinal; write it as in {}:0", shown,
                        backend->name);
    }
  }
  return open(*backend, ordinal);
}

/// Schedules divide by these.
void require_sound(const std::string& name, const Target& target) {
  const auto require = [&](bool sound, const char* field, std::int64_t value) {
    if (!sound)
      fail<DeviceError>("{}: its driver's Target cannot have a {} of {}", name, field, value);
  };
  const auto is_power_up_to = [](int value, int most) {
    return value <= most && value > 0 && std::has_single_bit(static_cast<unsigned>(value));
  };
  require(target.processors > 0, "count of processors", target.processors);
  require(is_power_up_to(target.subgroup_size, 64), "subgroup_size", target.subgroup_size);
  require(target.max_block_threads > 0, "max_block_threads", target.max_block_threads);
  require(target.shared_bytes >= 0, "shared_bytes", target.shared_bytes);
  require(is_power_up_to(target.vector_bytes, 256), "vector_bytes", target.vector_bytes);
  require(target.max_buffers >= 0, "max_buffers", target.max_buffers);
  require(target.max_buffer_bytes >= 0, "max_buffer_bytes", target.max_buffer_bytes);
}

}  // namespace

Device::Device(std::string_view name) : Device(open(name)) {}

Device Device::best() {
  if (const auto name = setting("HEDDLE_DEVICE")) return Device(*name);
  // Remembered, as looking for an absent driver costs a search of the disk.
  static const Device fastest = [] {
    // Else the cpu's, which is the one that every machine should have.
    std::string problem = "device: this build has no cpu; name a device, as in HEDDLE_DEVICE";
    for (const Backend& backend : registry().backends) {
      if (backend.name != "cuda" && backend.name != "cpu") continue;
      try {
        return open(backend, 0);
      } catch (const DeviceError& error) {
        if (backend.name == "cpu") problem = error.what();
      }
    }
    throw DeviceError(problem);
  }();
  return fastest;
}

std::vector<BackendReport> find_devices() {
  std::vector<BackendReport> reports;
  for (const Backend& backend : all_backends()) {
    BackendReport& report = reports.emplace_back(BackendReport{backend.name});
    try {
      if (!backend.count) fail<DeviceError>("{}: name a device by its address", backend.name);
      const int count = backend.count();
      if (count == 0) report.problem = backend.name + ": no device found";
      for (int ordinal = 0; ordinal < count; ++ordinal) {
        report.devices.push_back(open(backend, ordinal));
      }
    } catch (const ValueError&) {
      throw;  // A bad setting, which is no fault of the back end's.
    } catch (const std::exception& error) {
      report.problem = error.what();
    }
  }
  return reports;
}

void runtime::register_backend(Backend backend) {
  const std::string& name = backend.name;
  constexpr std::string_view kCharacters = "abcdefghijklmnopqrstuvwxyz0123456789_";
  HEDDLE_REQUIRE(name.find_first_not_of(kCharacters) == std::string::npos && name[0] >= 'a',
                 "register_backend: {:?} is no name for one; start with a letter, and use only "
                 "lower-case letters, digits and underscores",
                 name);
  HEDDLE_REQUIRE(
      (backend.count && backend.open) || (backend.connect && !backend.count && !backend.open),
      "register_backend: {} needs both count and open, or else connect alone", name);
  Registry& known = registry();
  const std::lock_guard lock(known.mutex);
  HEDDLE_REQUIRE(std::ranges::count(all_backends(), name, &Backend::name) == 0,
                 "register_backend: there is a back end named {} already", name);
  known.registered.push_back(std::move(backend));
}

Device runtime::open_device(std::string name, std::unique_ptr<Driver> driver) {
  return open_device(std::move(name), std::move(driver),
                     setting("HEDDLE_DISABLE_FEATURES").value_or(""));
}

Device runtime::open_device(std::string name, std::unique_ptr<Driver> driver,
                            std::string_view disabled) {
  if (!driver) fail<DeviceError>("{}: its back end gave no driver", name);
  require_sound(name, driver->target());
  auto state = std::make_unique<DeviceState>(std::move(name), std::move(driver), disabled);
  Registry& known = registry();
  const std::lock_guard lock(known.mutex);
  return Access::device(*known.devices.emplace_back(std::move(state)));
}

}  // namespace heddle
