// Starts and stops a device's timeline, and sums it up.
#include <heddle/runtime/profiler.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "runtime/stream_state.h"

namespace heddle {
namespace {

Profile summarize(const runtime::DeviceState& device,
                  const std::vector<runtime::Timeline::Span>& spans) {
  std::map<int, Profile::Kernel> by_label;
  for (const auto& span : spans) {
    Profile::Kernel& kernel = by_label[span.label];
    kernel.least_seconds =
        kernel.calls++ == 0 ? span.seconds : std::min(kernel.least_seconds, span.seconds);
    kernel.most_seconds = std::max(kernel.most_seconds, span.seconds);
    kernel.seconds += span.seconds;
  }
  std::vector<std::pair<int, Profile::Kernel>> ranked(by_label.begin(), by_label.end());
  std::ranges::sort(ranked, {},
                    [](const auto& k) { return std::pair(-k.second.seconds, k.first); });

  Profile profile{device.name};
  std::map<int, std::size_t> places;
  for (auto& [label, kernel] : ranked) {
    places[label] = profile.kernels.size();
    kernel.name = device.labels.name(label);
    profile.kernels.push_back(std::move(kernel));
  }
  for (const auto& span : spans)
    profile.spans.push_back({places[span.label], span.stream, span.start, span.seconds});
  std::stable_sort(profile.spans.begin(), profile.spans.end(),
                   [](const auto& a, const auto& b) { return a.start < b.start; });
  return profile;
}

}  // namespace

struct Profiler::State : runtime::Resource {
  explicit State(runtime::DeviceState& device) : device(device) {}
  ~State() override {
    if (running) device.stop_timeline();
  }

  runtime::DeviceState& device;
  std::atomic<bool> running = false;
};

Profiler::Profiler(const Device& device)
    : state_(std::make_shared<State>(runtime::Access::state(device))) {
  runtime::DeviceState& state = state_->device;
  state.require_no_capture("profiler");
  device.synchronize();  // Earlier calls that a stream still holds back are no part of the profile.
  auto origin = runtime::Access::state(device.stream()).mark();
  state.naming_faults([&] { state.driver->synchronize(*origin); });
  state.start_timeline(std::make_shared<runtime::Timeline>(*state.driver, std::move(origin)));
  state_->running = true;
}

Profile Profiler::stop() const {
  runtime::DeviceState& device = state_->device;
  device.require_no_capture("stop");
  HEDDLE_REQUIRE(state_->running.exchange(false), "stop: the profiler has been stopped already");
  try {
    runtime::Access::device(device).synchronize();
  } catch (...) {
    device.stop_timeline();
    throw;
  }
  const auto timeline = device.stop_timeline();
  return summarize(device, device.naming_faults([&] { return timeline->finish(); }));
}

}  // namespace heddle
