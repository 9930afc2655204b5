#include "libs/schedule.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/fail.h"

namespace heddle {

std::string_view to_string(Schedule schedule) {
  constexpr std::array<std::string_view, 4> kNames{"automatic", "hopper", "general", "plain"};
  const auto index = static_cast<std::size_t>(schedule);
  HEDDLE_REQUIRE(index < kNames.size(), "there is no schedule number {}", index);
  return kNames[index];
}

namespace libs {
namespace {

std::optional<Feature> missing_feature(const Target& target, Schedule schedule) {
  const auto first_absent = [&](std::initializer_list<Feature> needed) {
    const auto* absent = std::ranges::find_if(needed, [&](Feature f) { return !target.has(f); });
    return absent == needed.end() ? std::nullopt : std::optional(*absent);
  };
  if (schedule == Schedule::hopper)
    return first_absent({Feature::warpgroup_matrix, Feature::tensor_copy});
  if (schedule == Schedule::general)
    return first_absent({Feature::subgroup_matrix, Feature::async_copy});
  return std::nullopt;
}

}  // namespace

bool has_schedule(const Target& target, Schedule schedule) {
  return !missing_feature(target, schedule);
}

Schedule choose_schedule(std::string_view operation, const Target& target, Schedule asked,
                         const Objection& objection) {
  if (asked == Schedule::automatic) {
    for (const Schedule schedule : {Schedule::hopper, Schedule::general}) {
      if (has_schedule(target, schedule) && objection(schedule).empty()) return schedule;
    }
    return Schedule::plain;
  }
  const std::string_view name = to_string(asked);
  if (const auto missing = missing_feature(target, asked)) {
    fail<UnsupportedError>("{}: the {} schedule needs {}, which {} ({}) lacks; leave it automatic",
                           operation, name, to_string(*missing), target.backend,
                           target.architecture);
  }
  const std::string cause = asked == Schedule::plain ? "" : objection(asked);
  if (!cause.empty())
    fail<UnsupportedError>("{}: the {} schedule {}; leave it automatic", operation, name, cause);
  return asked;
}

}  // namespace libs
}  // namespace heddle
